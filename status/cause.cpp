#include "status/cause.h"

#include <algorithm>
#include <array>
#include <csignal>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "batch/scheduler.h"
#include "status/attendance.h"
#include "status/evidence.h"
#include "status/failure.h"
#include "status/submission.h"
#include "status/summary.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv {
namespace {

using Ending = batch::JobEnd::Cause;

/// How long after its limit the end of a job may be noticed.
constexpr std::int64_t overtime_ms = 120'000;

struct EndingNames {
    Ending ending;
    const char* kind;
    const char* words;
};

constexpr std::array ending_names{
    EndingNames{Ending::time_limit, "time_limit", "reached its time limit"},
    EndingNames{Ending::preempted, "preempted", "was preempted"},
    EndingNames{Ending::node_failure, "node_failure", "was ended because a host failed"},
    EndingNames{Ending::requeued, "requeued", "was requeued"},
    EndingNames{Ending::out_of_memory, "out_of_memory", "ran out of memory"},
    EndingNames{Ending::job_cancelled, "job_cancelled", "was cancelled in the scheduler"},
};

bool is_from_outside(const v1::Failure& failure) {
    const int signal = failure.signal() != 0 ? failure.signal() : failure.status() - status_after_signal;
    return failure.kind() == v1::Failure::INTERRUPTED || failure.kind() == v1::Failure::MEMBER_LOST ||
           signal == SIGTERM || signal == SIGKILL || signal == SIGXCPU;
}

bool is_crash(const v1::Failure& failure) {
    const int signal = failure.signal();
    return signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL;
}

/// The job where the failure was seen.
const v1::Member* job_of(const v1::GroupStatus& group, const v1::Failure& failure, const v1::StepStatus* step,
                         std::int64_t failed_ms) {
    if (const auto* job = failure.has_rank() ? job_of_rank(group, step, failure.rank()) : nullptr) {
        return job;
    }
    auto jobs = all_members(group);
    std::erase_if(jobs, [&](const v1::Member* job) { return job->client().host() != failure.host(); });
    const auto nearest =
        std::ranges::min_element(jobs, {}, [&](const v1::Member* job) { return std::abs(job->left_ms() - failed_ms); });
    return nearest == jobs.end() ? nullptr : *nearest;
}

/// Those of the step's jobs that had been told to end by `until_ms`, earliest first.
std::vector<const v1::Member*> interrupted_jobs(const v1::GroupStatus& group, const v1::StepStatus& step,
                                                std::int64_t until_ms) {
    std::vector<std::uint32_t> numbers;
    std::ranges::transform(step.parts(), std::back_inserter(numbers), &v1::PartStatus::member);
    std::ranges::sort(numbers);
    auto jobs = all_members(group);
    std::erase_if(jobs, [&](const v1::Member* job) {
        return job->interrupted_by() == 0 || job->interrupted_ms() < step.started_ms() ||
               job->interrupted_ms() > until_ms ||
               (!numbers.empty() && !std::ranges::binary_search(numbers, job->number()));
    });
    std::ranges::stable_sort(jobs, {}, &v1::Member::interrupted_ms);
    return jobs;
}

/// "rank 0 on node1 printed: ...", for the first error shortly before the failure.
std::optional<std::string> first_error_of(const v1::StepStatus* step) {
    if (step == nullptr || step->evidence().errors().empty()) {
        return std::nullopt;
    }
    const auto& error = step->evidence().errors(0);
    if (error.lines().empty() || error.time_ms() < step->failed_ms() - evidence::recent_ms) {
        return std::nullopt;
    }
    const bool is_heading = trim(error.lines(0)).ends_with(':') && error.lines_size() > 1;
    return printable(fmt::format("rank {} on {} printed: {}", error.rank(), error.host(),
                                 in_one_line(error.lines(0) + (is_heading ? " " + error.lines(1) : ""))));
}

std::string hosts_of(const std::vector<const v1::Member*>& jobs) {
    constexpr std::size_t most_hosts = 8;
    std::vector<std::string> hosts;
    for (std::size_t i = 0; i < std::min(jobs.size(), most_hosts); ++i) {
        hosts.push_back(printable(jobs[i]->client().host()));
    }
    return fmt::format("{}{}", fmt::join(hosts, ", "),
                       jobs.size() > most_hosts ? fmt::format(" and {} more", jobs.size() - most_hosts) : "");
}

} // namespace

batch::JobEnd end_of(const v1::Member& job, std::int64_t time_ms, const AskAboutJob& ask) {
    if (job.notice() == early_end_notice) {
        return {.cause = Ending::time_limit};
    }
    const bool has_notice = !job.notice().empty();
    auto end = has_notice ? batch::scheduler_named(job.job().scheduler()).read_notice(job.notice())
               : ask      ? ask(job)
                          : batch::JobEnd{};
    // What the scheduler did to the job after that time cannot be the cause, and a bare failure explains nothing.
    if ((!has_notice && end.time_ms > time_ms + signal_slack_ms) || end.cause == Ending::failure) {
        end.cause = Ending::unknown;
    }
    if (end.cause == Ending::unknown && job.deadline_ms() != 0 && time_ms >= job.deadline_ms() - signal_slack_ms &&
        time_ms <= job.deadline_ms() + overtime_ms) {
        end.cause = Ending::time_limit;
    }
    return end;
}

Cause ending_of(const v1::Member& job, std::int64_t time_ms, const AskAboutJob& ask) {
    const auto job_end = end_of(job, time_ms, ask);
    Cause cause{.job = &job, .scheduler_says = job_end.text};
    if (const auto* names = std::ranges::find(ending_names, job_end.cause, &EndingNames::ending);
        names != ending_names.end()) {
        cause.kind = names->kind;
        cause.lines.push_back(fmt::format("{} {}", title_of(job), names->words));
    } else if (job.interrupted_by() != 0) {
        cause.kind = name_of(v1::Failure::INTERRUPTED);
        cause.lines.push_back(
            fmt::format("{} was told to end by {}", title_of(job), signal_name(job.interrupted_by())));
    }
    return cause;
}

Cause cause_of(const v1::GroupStatus& group, const v1::Failure& failure, const v1::StepStatus* step,
               const AskAboutJob& ask) {
    Cause cause{.kind = name_of(failure.kind()), .lines = {describe(failure)}};
    if (step != nullptr && is_handover(group, *step)) {
        cause.kind = "handover";
    }
    // rdv has ended these itself, so nothing lies behind them.
    if (failure.kind() == v1::Failure::CANCELLED || failure.kind() == v1::Failure::OUT_OF_TIME ||
        failure.kind() == v1::Failure::STALLED || failure.kind() == v1::Failure::NOT_DONE) {
        return cause;
    }
    const auto failed_ms = step != nullptr && step->failed_ms() != 0 ? step->failed_ms() : group.ended_ms();
    cause.job = job_of(group, failure, step, failed_ms);
    const auto interrupted =
        step == nullptr ? std::vector<const v1::Member*>{}
                        : interrupted_jobs(group, *step, failed_ms + (is_crash(failure) ? 0 : signal_slack_ms));
    const auto silent = std::ranges::find(group.members(), v1::Member::UNREACHABLE, &v1::Member::state);

    Cause root_cause;
    if (!interrupted.empty()) {
        root_cause = ending_of(*interrupted.front(), interrupted.front()->interrupted_ms(), ask);
    } else if (failure.out_of_contact() != 0) {
        root_cause = silent == group.members().end() ? Cause{} : ending_of(*silent, failed_ms, ask);
        if (root_cause.lines.empty()) {
            root_cause.kind = "out_of_contact";
            root_cause.lines = {printable(failure.first_out_of_contact()) +
                                " was out of contact, as when its host crashes or is cut off"};
        }
    } else if (is_from_outside(failure) && cause.job != nullptr) {
        root_cause = ending_of(*cause.job, failed_ms, ask);
    } else if (const auto error = first_error_of(step);
               error && !is_crash(failure) && failure.has_rank() && failure.kind() != v1::Failure::CANNOT_START) {
        root_cause = {.kind = "printed_error",
                      .lines = {*error},
                      .job = job_of_rank(group, step, step->evidence().errors(0).rank())};
    }

    cause.scheduler_says = root_cause.scheduler_says;
    if (!root_cause.lines.empty()) {
        cause.kind = root_cause.kind;
        cause.job = root_cause.job != nullptr ? root_cause.job : cause.job;
        cause.lines = {root_cause.lines.front(), "then " + cause.lines.front()};
        // The line about the interruption would only repeat the root cause.
        if (failure.kind() == v1::Failure::INTERRUPTED && failure.advice().empty()) {
            cause.lines.pop_back();
        }
    } else if (failure.kind() == v1::Failure::RANK_KILLED && failure.signal() == SIGKILL) {
        cause.lines.emplace_back("unless somebody sent that signal, its host or its job ran out of memory");
    }
    if (!cause.scheduler_says.empty()) {
        cause.lines.insert(cause.lines.begin() + 1, "the scheduler says: " + cause.scheduler_says);
    }
    if (interrupted.size() > 1) {
        cause.lines.push_back(
            fmt::format("{} were told to end: {}", counted(interrupted.size(), "job"), hosts_of(interrupted)));
    }
    return cause;
}

bool failed_with(const v1::GroupStatus& group, const v1::StepStatus* step) {
    const auto facts = [](const v1::Failure& one) { return std::tuple(one.kind(), one.rank(), one.host()); };
    return step != nullptr && group.has_cause() && facts(step->failure()) == facts(group.cause());
}

const v1::StepStatus* failed_step_of(const v1::GroupStatus& group) {
    const auto order = [&group](const v1::StepStatus& step) {
        // A step and those that it has spawned fail together, and only one of them has the rank.
        const bool has_the_rank = (step.parent() == 0) == step.failure().spawned().empty();
        const bool has_its_lines = !step.failure().spawned().empty() &&
                                   std::ranges::any_of(step.evidence().last_lines(), [&](const v1::Excerpt& lines) {
                                       return lines.rank() == step.failure().rank() &&
                                              lines.host() == step.failure().host() &&
                                              step.program() == step.failure().spawned();
                                   });
        return std::tuple(step.has_failure(), failed_with(group, &step), has_the_rank, step.failed_ms(), has_its_lines,
                          step.number());
    };
    const auto last = std::ranges::max_element(group.steps(), {}, order);
    const auto* step = last != group.steps().end() && last->has_failure() ? &*last : nullptr;
    const auto script = std::ranges::max_element(group.scripts(), {}, &v1::StepStatus::failed_ms);
    if (script == group.scripts().end() || !script->has_failure()) {
        return step;
    }
    // A step's own lines say more than the script's. Ranks of an MPI's own mpirun print only through the script.
    const bool has_own_lines = step != nullptr && step->kind() != v1::SHELL &&
                               (step->failure().has_rank() || !step->evidence().stacks().empty()) &&
                               step->started_ms() >= script->started_ms() && &*last == &*group.steps().rbegin();
    return has_own_lines ? step : &*script;
}

const v1::Member* job_of_rank(const v1::GroupStatus& group, const v1::StepStatus* step, std::uint32_t rank) {
    if (step == nullptr) {
        return nullptr;
    }
    const auto part = std::ranges::find_if(step->parts(), [rank](const v1::PartStatus& one) {
        return rank >= one.first_rank() && rank - one.first_rank() < one.rank_count();
    });
    const auto jobs = all_members(group);
    const auto job =
        part == step->parts().end() ? jobs.end() : std::ranges::find(jobs, part->member(), &v1::Member::number);
    return job == jobs.end() ? nullptr : *job;
}

std::vector<std::string> troubles_of_jobs(const v1::GroupStatus& group) {
    std::vector<std::string> troubles;
    const auto name_those = [&](const char* what, const auto& is_one) {
        std::vector<const v1::Member*> jobs(group.members().pointer_begin(), group.members().pointer_end());
        std::erase_if(jobs, std::not_fn(is_one));
        if (!jobs.empty()) {
            troubles.push_back(fmt::format("{} {} {}: {}", counted(jobs.size(), "job"), jobs.size() == 1 ? "is" : "are",
                                           what, hosts_of(jobs)));
        }
    };
    name_those("out of contact", [](const v1::Member* job) { return job->state() == v1::Member::UNREACHABLE; });
    name_those("being ended by a signal",
               [](const v1::Member* job) { return job->state() == v1::Member::RUNNING && job->interrupted_by() != 0; });
    name_those("lost and not yet replaced",
               [](const v1::Member* job) { return job->state() == v1::Member::FAILED && !job->gave_way(); });
    return troubles;
}

std::vector<std::string> troubles_of(const v1::GroupStatus& group) {
    const auto* step = failed_step_of(group);
    if (group.state() == v1::GroupStatus::FAILED) {
        return cause_of(group, group.cause(), failed_with(group, step) ? step : nullptr).lines;
    }
    if (group.state() != v1::GroupStatus::RUNNING) {
        return {};
    }
    auto troubles = troubles_of_jobs(group);
    if (step != nullptr && !group.policy().held() && step->restarts() == group.restarts() &&
        !is_handover(group, *step) &&
        std::ranges::count(group.steps(), v1::StepStatus::RUNNING, &v1::StepStatus::state) == 0) {
        troubles.push_back(
            fmt::format("{} failed: {}", title_of(group, *step), cause_of(group, step->failure(), step).lines.front()));
    }
    return troubles;
}

std::string title_of(const v1::Member& job) {
    std::vector<std::string> names;
    if (const auto index = index_of(job.job())) {
        names.push_back(fmt::format("index {}", *index));
    }
    if (const auto& id = job.job().scheduler_job(); !id.empty()) {
        names.push_back(fmt::format("{} job {}", job.job().scheduler().empty() ? "batch" : job.job().scheduler(), id));
    }
    return printable(fmt::format("the job on {}{}", job.client().host(),
                                 names.empty() ? "" : fmt::format(" ({})", fmt::join(names, ", "))));
}

} // namespace rdv
