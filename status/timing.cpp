#include "status/timing.h"

#include <algorithm>
#include <array>

#include "status/attendance.h"

namespace rdv {
namespace {

constexpr std::array<std::string_view, 5> phase_names{"gathering", staging_phase, "wire-up", "running", "exit"};
constexpr std::size_t gathering = 0;
constexpr std::size_t staging = 1;
constexpr std::size_t wire_up = 2;
constexpr std::size_t running = 3;

/// When the member reported the end of each phase; 0 if it has not.
std::array<std::int64_t, 5> milestones_of(const v1::Member& member) {
    return {member.arrived_ms(), member.staged_ms(), member.wired_up_ms(), member.exiting_ms(),
            member.state() == v1::Member::LEFT ? member.left_ms() : 0};
}

/// A job that reports a later milestone is through this phase too.
std::int64_t through_at(const v1::Member& member, std::size_t phase) {
    const auto times = milestones_of(member);
    const auto* found = std::find_if(times.begin() + phase, times.end(), [](auto time) { return time != 0; });
    return found == times.end() ? 0 : *found;
}

/// Jobs that were admitted late, or have replaced others, have no part in the start.
bool takes_part(const v1::GroupStatus& group, const v1::Member& member, std::size_t phase) {
    return phase > wire_up || member.seated_ms() <= group.sealed_ms() || group.sealed_ms() == 0;
}

const v1::Member* slowest_in(const v1::GroupStatus& group, std::size_t phase) {
    const v1::Member* slowest = nullptr;
    for (const auto& member : group.members()) {
        if (!takes_part(group, member, phase)) {
            continue;
        }
        if (through_at(member, phase) == 0) {
            return &member;
        }
        if (slowest == nullptr || through_at(member, phase) > through_at(*slowest, phase)) {
            slowest = &member;
        }
    }
    return slowest;
}

/// Programs that use no MPI never wire up.
bool skips_wire_up(const v1::GroupStatus& group) {
    const auto& members = group.members();
    const auto has_gone_on = [](const v1::Member& member) {
        return member.job().mpi().empty() || (member.state() != v1::Member::FAILED && through_at(member, wire_up) != 0);
    };
    return std::ranges::none_of(members, &v1::Member::wired_up_ms) && std::ranges::any_of(members, has_gone_on);
}

bool stages(const v1::GroupStatus& group) {
    const auto jobs = group.sealed_ms() == 0 ? group.jobs() : static_cast<std::uint32_t>(group.members_size());
    return group.policy().staged_paths() != 0 && jobs > 1 && !has_many_steps(group);
}

/// When the phase ended; 0 if it has not. Also names its slowest job.
std::int64_t end_of(const v1::GroupStatus& group, std::size_t index, Phase& phase) {
    const auto finished_ms = group.state() == v1::GroupStatus::FINISHED ? group.ended_ms() : 0;
    if (index == running && has_many_steps(group)) {
        return finished_ms;
    }
    phase.slowest = slowest_in(group, index);
    const auto end =
        index == gathering || phase.slowest == nullptr ? group.sealed_ms() : through_at(*phase.slowest, index);
    return end != 0 ? end : finished_ms;
}

} // namespace

std::vector<Phase> phases_of(const v1::GroupStatus& group, std::int64_t now_ms) {
    const bool has_failed = group.state() == v1::GroupStatus::FAILED;
    const auto& members = group.members();
    auto start = now_ms;
    for (const auto time_ms : {group.began_ms(), group.sealed_ms()}) {
        start = time_ms != 0 ? std::min(start, time_ms) : start;
    }
    for (const auto& member : members) {
        start = std::min(start, member.arrived_ms());
    }
    std::vector<Phase> phases;
    bool is_reached = true;
    for (std::size_t i = 0; i < phase_names.size(); ++i) {
        if (i == staging && !stages(group)) {
            continue;
        }
        auto& phase = phases.emplace_back(Phase{phase_names.at(i)});
        if (!is_reached) {
            continue;
        }
        if (has_many_steps(group) ? i != gathering && i != running : i == wire_up && skips_wire_up(group)) {
            phase.state = Phase::State::not_reported;
            continue;
        }
        const auto end = members.empty() ? 0 : end_of(group, i, phase);
        const auto until = end != 0 ? end : has_failed ? group.ended_ms() : now_ms;
        phase.duration_ms = std::max<std::int64_t>(until - start, 0);
        start += phase.duration_ms;
        is_reached = end != 0;
        phase.state = is_reached ? Phase::State::done : has_failed ? Phase::State::failed : Phase::State::under_way;
        if (!is_reached && (has_failed || i == gathering)) {
            const auto culprit = std::ranges::find(members, v1::Member::FAILED, &v1::Member::state);
            phase.slowest = culprit == members.end() ? nullptr : &*culprit;
        }
    }
    return phases;
}

std::string_view name_of(Phase::State state) {
    constexpr std::array<std::string_view, 5> names{"not_reached", "under_way", "done", "failed", "not_reported"};
    return names.at(static_cast<std::size_t>(state));
}

StepTimes times_of(const v1::StepStatus& step, std::int64_t now_ms) {
    auto start = step.ordered_ms() != 0 ? step.ordered_ms() : step.started_ms();
    const auto phase_until = [&start](std::int64_t end) -> std::optional<std::int64_t> {
        const auto duration = std::max<std::int64_t>(end - start, 0);
        start += duration;
        return end == 0 ? std::nullopt : std::optional(duration);
    };
    const auto last_of = [&step](auto milestone) {
        const auto& parts = step.parts();
        return parts.empty() ? 0 : std::invoke(milestone, *std::ranges::max_element(parts, {}, milestone));
    };
    const auto end = step.ended_ms() != 0 ? step.ended_ms() : now_ms;
    if (step.started_ms() == 0) {
        return {.queued_ms = phase_until(end)};
    }
    return {.queued_ms = phase_until(step.started_ms()),
            .staging_ms = phase_until(last_of(&v1::PartStatus::staged_ms)),
            .wire_up_ms = phase_until(last_of(&v1::PartStatus::wired_up_ms)),
            .running_ms = phase_until(end)};
}

} // namespace rdv
