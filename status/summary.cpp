#include "status/summary.h"

#include <algorithm>

#include <fmt/core.h>

#include "status/attendance.h"
#include "status/failure.h"
#include "status/timing.h"
#include "support/text.h"

namespace rdv {
namespace {

using Lines = std::vector<std::string>;

std::uint64_t jobs_present(const v1::GroupStatus& group) {
    return static_cast<std::uint64_t>(std::ranges::count_if(
        group.members(), [](const v1::Member& member) { return member.state() != v1::Member::FAILED; }));
}

std::string headline(const v1::GroupStatus& group, std::int64_t now_ms) {
    const bool is_held = group.policy().held();
    const auto size = fmt::format("{} and {}", counted(jobs_present(group), member_noun(group)),
                                  is_held ? counted(slots_in(group), "slot") : counted(ranks_in(group), "rank"));
    const auto gathered_ms = phases_of(group, now_ms).front().duration_ms;
    switch (group.state()) {
    case v1::GroupStatus::GATHERING:
        return "gathering for " + time_between(0, gathered_ms);
    case v1::GroupStatus::RUNNING: {
        const auto late = group.has_policy() ? 0 : group.late_jobs_size();
        return fmt::format("{} for {}, with {}{}", is_held ? "held" : "running",
                           group.sealed_ms() == 0 ? time_between(0, gathered_ms)
                                                  : time_between(group.sealed_ms(), now_ms),
                           size, late == 0 ? "" : fmt::format("; {} more waiting to be admitted", late));
    }
    case v1::GroupStatus::FAILED:
        return fmt::format("failed {}: {}", ago(group.ended_ms(), now_ms), printable(group.failure()));
    default:
        return fmt::format("{} {}, after {} with {}", name_of(group.state()), ago(group.ended_ms(), now_ms),
                           group.sealed_ms() == 0 ? time_between(0, gathered_ms)
                                                  : time_between(group.sealed_ms(), group.ended_ms()),
                           size);
    }
}

std::string attendance_line(const v1::GroupStatus& group) {
    auto text = fmt::format("{} of {}", group.members_size(), counted(group.jobs(), member_noun(group)));
    if (group.min_jobs() != 0) {
        text += fmt::format(" ({} will do, after a last call of {})", group.min_jobs(),
                            format_duration(std::chrono::milliseconds(group.last_call_ms())));
    }
    return fmt::format("{}; {}", text, absence_in(group).text());
}

void add_attempts(Lines& lines, const v1::GroupStatus& group) {
    const auto most = most_restarts_of(group);
    if (most == 0 || group.sealed_ms() == 0) {
        return;
    }
    auto& line = lines.emplace_back(fmt::format("attempt {} of at most {}", group.restarts() + 1ULL, most + 1ULL));
    line += group.free_restarts() == 0 ? "" : fmt::format(", with {}", counted(group.free_restarts(), "free restart"));
    const auto& steps = group.policy().held() ? group.scripts() : group.steps();
    const auto failed = std::find_if(steps.rbegin(), steps.rend(),
                                     [](const auto& step) { return step.has_failure() && step.parent() == 0; });
    if (failed != steps.rend() && group.state() != v1::GroupStatus::FAILED) {
        line += fmt::format("; {}: {}", outcome_of(group, *failed), describe(failed->failure()));
    }
}

std::string steps_line(const v1::GroupStatus& group) {
    const auto queued = std::ranges::count(group.steps(), v1::StepStatus::QUEUED, &v1::StepStatus::state);
    const auto under_way = static_cast<std::uint64_t>(std::ranges::count_if(group.steps(), is_under_way));
    const auto script = std::ranges::find_if(group.scripts(), is_under_way);
    return fmt::format("{}{} running on {} of {}; {} queued", script == group.scripts().end() ? "" : "the script and ",
                       counted(under_way, "step"), busy_slots_in(group), counted(slots_in(group), "slot"), queued);
}

void add_silences_and_losses(Lines& lines, const v1::GroupStatus& group, std::int64_t now_ms) {
    constexpr std::size_t most_lines = 8;
    const auto first = lines.size();
    for (const auto* steps : {&group.scripts(), &group.steps()}) {
        for (const auto& step : *steps) {
            const bool is_current = group.policy().held() ? is_under_way(step) : step.restarts() == group.restarts();
            if (is_current && lines.size() < first + most_lines) {
                std::ranges::copy(watch_lines(group, step), std::back_inserter(lines));
            }
        }
    }
    std::ranges::copy(check_line(group, now_ms), std::back_inserter(lines));
    if (group.restart_at_ms() != 0) {
        lines.push_back(fmt::format("its last attempts got nowhere, so it pauses for another {}",
                                    time_between(now_ms, group.restart_at_ms())));
    }
}

void add_interruptions(Lines& lines, const v1::GroupStatus& group) {
    const auto& members = group.members();
    const auto is_interrupted = [](const v1::Member& member) { return member.interrupted_by() != 0; };
    if (const auto first = std::ranges::find_if(members, is_interrupted); first != members.end()) {
        const auto others = static_cast<std::uint64_t>(std::ranges::count_if(members, is_interrupted) - 1);
        lines.push_back(fmt::format("the job on {} was interrupted by {}{}", printable(first->client().host()),
                                    signal_name(first->interrupted_by()),
                                    others == 0 ? "" : ", and so were " + counted(others, "other job")));
    }
}

void add_places_and_deadline(Lines& lines, const v1::GroupStatus& group, std::int64_t now_ms) {
    if (group.vacancies() != 0 && group.state() != v1::GroupStatus::GATHERING) {
        lines.push_back(counted(group.vacancies(), "place") + " to fill");
    }
    if (const auto spares = spares_in(group); spares != 0) {
        lines.push_back(counted(spares, "spare") + " standing by");
    }
    if (group.deadline_ms() > now_ms) {
        lines.push_back("the earliest deadline is in " + time_between(now_ms, group.deadline_ms()));
    } else if (group.deadline_ms() != 0) {
        lines.push_back("the earliest deadline was " + ago(group.deadline_ms(), now_ms));
    }
}

} // namespace

std::vector<std::string> summary_of(const v1::GroupStatus& group, std::int64_t now_ms) {
    Lines lines{headline(group, now_ms)};
    const bool goes_on = group.state() == v1::GroupStatus::GATHERING || group.state() == v1::GroupStatus::RUNNING;
    if (group.state() == v1::GroupStatus::GATHERING) {
        lines.push_back(attendance_line(group));
    }
    add_attempts(lines, group);
    if (group.policy().held() && group.state() == v1::GroupStatus::RUNNING) {
        lines.push_back(steps_line(group));
    }
    add_silences_and_losses(lines, group, now_ms);
    add_interruptions(lines, group);
    if (goes_on) {
        add_places_and_deadline(lines, group, now_ms);
    }
    if (group.waiting_host_ms() + group.running_host_ms() != 0) {
        lines.push_back(host_hours_text(group.waiting_host_ms(), group.running_host_ms()));
    }
    return lines;
}

std::vector<std::string> watch_lines(const v1::GroupStatus& group, const v1::StepStatus& step) {
    const auto title =
        group.policy().held() || group.policy().max_restarts() > 0 ? title_of(group, step) : "the program";
    Lines lines;
    if (step.silent_ms() != 0) {
        lines.push_back(fmt::format("{} has been silent for {}", title,
                                    time_between(0, static_cast<std::int64_t>(step.silent_ms()))));
    }
    if (!step.losses().empty()) {
        lines.push_back(fmt::format("{} went on after {}{}: {}", title, counted(step.loss_count(), "failure"),
                                    step.loss_count() == 1 ? "" : "; the last", describe(*step.losses().rbegin())));
    }
    return lines;
}

std::vector<std::string> check_line(const v1::GroupStatus& group, std::int64_t now_ms) {
    if (group.checking_since_ms() != 0 && group.ended_ms() == 0) {
        return {"the command of --until has been running for " + time_between(group.checking_since_ms(), now_ms)};
    }
    const auto& attempts = group.policy().held() ? group.scripts() : group.steps();
    const auto last =
        std::find_if(attempts.rbegin(), attempts.rend(), [](const auto& step) { return step.parent() == 0; });
    if (group.state() == v1::GroupStatus::FINISHED && !group.policy().until().empty() && last != attempts.rend() &&
        last->has_failure()) {
        return {"its last attempt did not end well, but --until says that the work is done"};
    }
    return {};
}

std::string host_hours_text(std::uint64_t waiting_ms, std::uint64_t running_ms) {
    const auto hours = [](std::uint64_t ms) {
        const auto amount = static_cast<double>(ms) / 3'600'000;
        return fmt::format("{:.{}f}", amount, ms == 0 || amount >= 100 ? 0 : amount >= 1 ? 1 : 3);
    };
    return fmt::format("host-hours: {} waiting, {} running; {:.0f}% idle", hours(waiting_ms), hours(running_ms),
                       100 * idle_share(waiting_ms, running_ms));
}

double idle_share(std::uint64_t waiting_ms, std::uint64_t running_ms) {
    return waiting_ms == 0 ? 0 : static_cast<double>(waiting_ms) / static_cast<double>(waiting_ms + running_ms);
}

std::string title_of(const v1::GroupStatus& group, const v1::StepStatus& step) {
    if (step.parent() != 0) {
        return fmt::format("spawned step {}", step.number());
    }
    if (step.kind() == v1::SCRIPT && group.policy().max_restarts() == 0) {
        return "the script";
    }
    return group.policy().held() && step.kind() != v1::SCRIPT ? fmt::format("step {}", step.number())
                                                              : fmt::format("attempt {}", step.restarts() + 1ULL);
}

std::string outcome_of(const v1::GroupStatus& group, const v1::StepStatus& step) {
    return title_of(group, step) + (is_handover(group, step) ? " was handed over" : " failed");
}

std::string time_between(std::int64_t from_ms, std::int64_t to_ms) {
    return format_duration(std::chrono::milliseconds(std::max<std::int64_t>(to_ms - from_ms, 0)));
}

std::string ago(std::int64_t time_ms, std::int64_t now_ms) {
    return time_between(time_ms, now_ms) + " ago";
}

} // namespace rdv
