#include "status/outlook.h"

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "status/cause.h"
#include "status/summary.h"
#include "support/text.h"

namespace rdv {
namespace {

using Stage = ListedJob::Stage;

struct Reason {
    /// Is in Slurm's reason.
    const char* mark;
    const char* meaning;
    bool blocks = true;
};

constexpr std::array known_reasons{
    Reason{"PartitionTimeLimit", "the time limit is above the partition's"},
    Reason{"PartitionNodeLimit", "the partition does not allow that many nodes"},
    Reason{"PartitionConfig", "the partition does not allow what is asked for"},
    Reason{"PartitionDown", "the partition is down"},
    Reason{"PartitionInactive", "the partition is inactive"},
    Reason{"BadConstraints", "no node has what is asked for"},
    Reason{"DependencyNeverSatisfied", "a job that it depends on has failed"},
    Reason{"Invalid", "the account or QOS may not be used"},
    Reason{"NotAllowed", "the account or QOS may not be used in this partition"},
    Reason{"JobHeld", "`scontrol release` lifts the hold"},
    Reason{"requeued held", "`scontrol release` lifts the hold"},
    Reason{"PerJob", "one job asks for more than its account or QOS allows"},
    Reason{"JobArrayTaskLimit", "the array may not run that many jobs at once"},
    Reason{"MaxJobs", "no more jobs may run at once, and those that wait for the group count", false},
    Reason{"ReqNodeNotAvail", "a node that is asked for is down, drained or reserved", false},
    Reason{"Resources", "no host is free", false},
    Reason{"Priority", "other jobs come first", false},
    Reason{"BeginTime", "the earliest start is still ahead, as after a requeue", false},
};

const Reason* find_reason(const std::string& said) {
    const auto* found = std::ranges::find_if(
        known_reasons, [&](const Reason& reason) { return said.find(reason.mark) != std::string::npos; });
    return found == known_reasons.end() ? nullptr : found;
}

bool is_blocked(const ListedJob& job) {
    const auto* reason = find_reason(job.reason);
    return job.stage == Stage::queued && reason != nullptr && reason->blocks;
}

std::vector<const v1::Member*> waiters_of(const v1::GroupStatus& group) {
    std::vector<const v1::Member*> jobs(group.members().pointer_begin(), group.members().pointer_end());
    jobs.insert(jobs.end(), group.late_jobs().pointer_begin(), group.late_jobs().pointer_end());
    std::erase_if(jobs, [](const v1::Member* job) {
        return job->state() == v1::Member::FAILED || job->state() == v1::Member::LEFT;
    });
    return jobs;
}

void add_absentee(std::vector<Absentees>& all, const ListedJob& job) {
    auto alike = std::ranges::find_if(
        all, [&](const Absentees& some) { return some.state == job.state && some.reason == job.reason; });
    if (alike == all.end()) {
        alike = all.insert(alike, {job.stage, job.state, job.reason, is_blocked(job), 0, {}, job.start_ms});
    }
    ++alike->count;
    if (!job.id.empty()) {
        alike->ids.push_back(job.id);
    }
    const bool has_estimate = job.stage == Stage::queued && job.start_ms != 0 && alike->start_ms != 0;
    alike->start_ms = has_estimate ? std::max(alike->start_ms, job.start_ms) : 0;
}

std::string line_about(const Absentees& some, std::int64_t now_ms) {
    constexpr std::size_t most_ids = 4;
    const auto& ids = some.ids;
    const bool is_one = some.count == 1;
    const char* what = some.is_blocked                ? "cannot be scheduled"
                       : some.stage == Stage::queued  ? (is_one ? "is queued" : "are queued")
                       : some.stage == Stage::running ? (is_one ? "has started, but is not at the server"
                                                                : "have started, but are not at the server")
                                                      : (is_one ? "has ended" : "have ended");
    const auto named = fmt::format("{}", fmt::join(std::span(ids).first(std::min(ids.size(), most_ids)), ", "));
    auto line =
        fmt::format("{}{} {}", counted(some.count, "job"),
                    ids.empty() ? "" : fmt::format(" ({}{})", named, ids.size() > most_ids ? ", ..." : ""), what);
    if (const auto& said = some.stage == Stage::queued ? some.reason : some.state;
        !said.empty() && some.stage != Stage::running) {
        const auto* reason = find_reason(said);
        line += fmt::format("; the scheduler says: {}{}", said,
                            reason != nullptr ? fmt::format(" ({})", reason->meaning) : "");
    }
    if (some.start_ms != 0 && !some.is_blocked) {
        line += "; expected to start in " + time_between(now_ms, some.start_ms);
    }
    return printable(line);
}

void judge_time(Outlook& outlook, const v1::GroupStatus& group, std::int64_t now_ms) {
    auto waiters = waiters_of(group);
    const bool has_waiters = !waiters.empty();
    std::erase_if(waiters, [](const v1::Member* job) { return job->deadline_ms() == 0; });
    if (waiters.empty()) {
        if (has_waiters) {
            outlook.lines.emplace_back("the jobs that wait know of no time limit");
        }
        return;
    }
    const auto& first = **std::ranges::min_element(waiters, {}, &v1::Member::deadline_ms);
    const auto gives_up_ms = first.deadline_ms() - static_cast<std::int64_t>(group.policy().need_ms());
    const auto limit = fmt::format("{} can wait for another {}", title_of(first), time_between(now_ms, gives_up_ms));
    if (outlook.is_blocked || outlook.start_ms > gives_up_ms) {
        outlook.time_will_last = false;
        outlook.lines.push_back(fmt::format(
            "the waiters' time will not last: {}{}", limit,
            outlook.is_blocked ? "" : ", and the start is expected in " + time_between(now_ms, outlook.start_ms)));
    } else if (outlook.start_ms != 0) {
        outlook.time_will_last = true;
        outlook.lines.push_back(fmt::format("the waiters' time will last: the start is expected in {}, which leaves {} "
                                            "to run",
                                            time_between(now_ms, outlook.start_ms),
                                            time_between(outlook.start_ms, first.deadline_ms())));
    } else {
        outlook.lines.push_back(limit + "; there is no estimate of the start");
    }
}

} // namespace

Outlook outlook_of(const v1::GroupStatus& group, std::size_t needed,
                   const std::optional<std::vector<ListedJob>>& listing, std::int64_t now_ms) {
    Outlook outlook;
    if (listing) {
        std::set<std::string> present;
        for (const auto* job : waiters_of(group)) {
            present.insert(job->job().scheduler_job());
        }
        std::vector<std::int64_t> starts;
        for (const auto& job : *listing) {
            if (job.stage == Stage::running && present.contains(job.job)) {
                continue;
            }
            add_absentee(outlook.absentees, job);
            if (job.stage != Stage::ended && !is_blocked(job)) {
                const auto estimate = job.start_ms == 0 ? INT64_MAX : std::max(job.start_ms, now_ms);
                starts.insert(starts.end(), group.members().empty() ? 1 : std::min<std::size_t>(job.nodes, needed),
                              job.stage == Stage::running ? now_ms : estimate);
            }
        }
        std::ranges::stable_sort(outlook.absentees, {},
                                 [](const Absentees& some) { return std::pair(!some.is_blocked, some.stage); });
        std::ranges::sort(starts);
        if (starts.size() < needed) {
            outlook.is_blocked = std::ranges::any_of(outlook.absentees, &Absentees::is_blocked);
        } else if (needed > 0 && starts[needed - 1] != INT64_MAX) {
            outlook.start_ms = starts[needed - 1];
        }
        for (const auto& some : outlook.absentees) {
            outlook.lines.push_back(line_about(some, now_ms));
        }
        if (starts.size() < needed && !outlook.is_blocked) {
            outlook.lines.push_back(fmt::format("the group needs {}, but the scheduler has {} for it",
                                                counted(needed, "more job"),
                                                starts.empty() ? "none" : fmt::format("only {}", starts.size())));
        }
    }
    judge_time(outlook, group, now_ms);
    return outlook;
}

} // namespace rdv
