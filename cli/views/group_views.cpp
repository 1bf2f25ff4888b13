#include <algorithm>

#include <fmt/core.h>

#include "cli/views/terminal.h"
#include "cli/views/views.h"
#include "status/attendance.h"
#include "status/summary.h"
#include "status/timing.h"
#include "support/text.h"

namespace rdv::views {
namespace {

std::string step_times_text(const v1::GroupStatus& group, std::int64_t now_ms) {
    const auto cell = [](const std::optional<std::int64_t>& ms) { return ms ? time_between(0, *ms) : ""; };
    std::vector<Row> rows{{step_heading(group), "PROGRAM", "QUEUED", "STAGING", "WIRE-UP", "RUNNING", "STATE"}};
    for (const auto& step : group.steps()) {
        const auto times = times_of(step, now_ms);
        rows.push_back({step_number(group, step), step.program(), cell(times.queued_ms), cell(times.staging_ms),
                        cell(times.wire_up_ms), cell(times.running_ms), activity_of(group, step)});
    }
    return table(std::move(rows));
}

} // namespace

std::string step_heading(const v1::GroupStatus& group) {
    return group.policy().held() ? "STEP" : "ATTEMPT";
}

std::string step_number(const v1::GroupStatus& group, const v1::StepStatus& step) {
    if (step.parent() != 0) {
        return fmt::format("spawned {}", step.number());
    }
    return std::to_string(group.policy().held() ? step.number() : step.restarts() + 1ULL);
}

std::string index_text(const v1::Member& member) {
    const auto index = index_of(member.job());
    return index ? std::to_string(*index) : "";
}

std::string timing_text(const v1::GroupStatus& group, std::int64_t now_ms) {
    std::vector<Row> rows{{"PHASE", "TIME", "STATE", "SLOWEST"}};
    std::int64_t total_ms = 0;
    for (const auto& phase : phases_of(group, now_ms)) {
        std::string state(name_of(phase.state));
        std::ranges::replace(state, '_', ' ');
        std::string slowest;
        if (phase.slowest != nullptr) {
            const auto index = index_text(*phase.slowest);
            slowest = phase.slowest->client().host() + (index.empty() ? "" : fmt::format(" (index {})", index));
        }
        rows.push_back(
            {std::string(phase.name), phase.has_begun() ? time_between(0, phase.duration_ms) : "", state, slowest});
        total_ms += phase.duration_ms;
    }
    rows.push_back({"total", time_between(0, total_ms)});
    const bool shows_steps = has_many_steps(group) && !group.steps().empty();
    const bool has_cost = group.waiting_host_ms() + group.running_host_ms() != 0;
    return table(std::move(rows)) +
           (has_cost ? "\n" + host_hours_text(group.waiting_host_ms(), group.running_host_ms()) + "\n" : "") +
           (shows_steps ? "\n" + step_times_text(group, now_ms) : "");
}

std::string event_text(const v1::Event& event) {
    return fmt::format("{}  {}\n", local_time(event.time_ms()), printable(event.text()));
}

} // namespace rdv::views
