#include "status/attendance.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include <fmt/core.h>

#include "support/text.h"

namespace rdv {
namespace {

constexpr std::array<std::string_view, 4> phase_names{"gathering", "wire-up", "running", "exit"};
constexpr std::size_t gathering = 0;
constexpr std::size_t wire_up = 1;

/// When the member reported the end of each phase; 0 if it has not.
std::array<std::int64_t, 4> milestones_of(const v1::Member& member) {
    return {member.arrived_ms(), member.wired_up_ms(), member.exiting_ms(),
            member.state() == v1::Member::LEFT ? member.left_ms() : 0};
}

/// A job that reports a later milestone is through this phase too.
std::int64_t through_at(const v1::Member& member, std::size_t phase) {
    const auto times = milestones_of(member);
    const auto* found = std::find_if(times.begin() + phase, times.end(), [](auto time) { return time != 0; });
    return found == times.end() ? 0 : *found;
}

/// Jobs that were admitted late have no part in the start.
bool takes_part(const v1::GroupStatus& group, const v1::Member& member, std::size_t phase) {
    return phase > wire_up || member.seated_ms() <= group.members(0).seated_ms();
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

std::string lower_case(std::string text) {
    std::ranges::transform(text, text.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
    return text.empty() ? "unknown" : text;
}

} // namespace

std::optional<std::int64_t> index_of(const v1::Job& job) {
    if (job.has_index()) {
        return job.index();
    }
    return job.has_array_index() ? std::optional(job.array_index()) : std::nullopt;
}

std::string Absence::text() const {
    return fmt::format("{} missing{}{}{}", jobs, indices.empty() ? "" : ": index ", indices,
                       assumes_zero ? ", if they count from 0" : "");
}

Absence absence_among(const std::vector<const v1::Member*>& present, std::uint32_t jobs) {
    Absence absence{.jobs = jobs - std::min<std::size_t>(jobs, present.size())};
    std::vector<std::int64_t> indices;
    for (const auto* member : present) {
        if (const auto index = index_of(member->job())) {
            indices.push_back(*index);
        }
    }
    if (absence.jobs == 0 || indices.empty() || indices.size() < present.size()) {
        return absence;
    }
    // Indices may start anywhere and have holes, so the absent are named only for the usual numberings.
    const std::int64_t first = indices.back() == jobs ? 1 : 0;
    if (indices.front() >= first && indices.back() <= jobs) {
        absence.indices = missing_ranges(indices, first, first + jobs - 1);
        absence.assumes_zero = first == 0 && indices.front() != 0;
    }
    return absence;
}

Absence absence_in(const v1::GroupStatus& group) {
    if (group.state() != v1::GroupStatus::GATHERING) {
        return {};
    }
    return absence_among({group.members().pointer_begin(), group.members().pointer_end()}, group.jobs());
}

std::uint64_t ranks_in(const v1::GroupStatus& group) {
    std::uint64_t ranks = 0;
    for (const auto& member : group.members()) {
        ranks += member.job().ranks();
    }
    return ranks;
}

std::string activity_of(const v1::GroupStatus& group, const v1::Member& member) {
    const bool is_active = member.state() == v1::Member::RUNNING || member.state() == v1::Member::UNREACHABLE;
    if (is_active && group.state() == v1::GroupStatus::FAILED) {
        return "interrupted";
    }
    return member.state() == v1::Member::RUNNING && member.exiting_ms() != 0 ? "exiting" : name_of(member.state());
}

std::vector<RankProcess> processes_of(const v1::GroupStatus& group) {
    std::vector<RankProcess> processes;
    std::uint64_t first_rank = 0;
    for (const auto& member : group.members()) {
        const auto state = activity_of(group, member);
        if (group.state() == v1::GroupStatus::GATHERING) {
            processes.push_back({std::nullopt, &member, &member.client(), state});
            continue;
        }
        for (int i = 0; std::cmp_less(i, member.job().ranks()); ++i) {
            const auto* client = i < member.ranks_size() ? &member.ranks(i) : nullptr;
            processes.push_back({first_rank + static_cast<std::uint64_t>(i), &member, client, state});
        }
        first_rank += member.job().ranks();
    }
    return processes;
}

std::vector<Phase> phases_of(const v1::GroupStatus& group, std::int64_t now_ms) {
    std::vector<Phase> phases;
    phases.reserve(phase_names.size());
    for (const auto name : phase_names) {
        phases.push_back({name});
    }
    const bool has_failed = group.state() == v1::GroupStatus::FAILED;
    const auto& members = group.members();
    if (members.empty()) {
        phases[gathering].state = has_failed ? Phase::State::failed : Phase::State::under_way;
        return phases;
    }
    auto start = std::ranges::min_element(members, {}, &v1::Member::arrived_ms)->arrived_ms();
    for (std::size_t i = 0; i < phases.size(); ++i) {
        auto& phase = phases[i];
        if (i == wire_up && skips_wire_up(group)) {
            phase.state = Phase::State::not_reported;
            continue;
        }
        phase.slowest = slowest_in(group, i);
        const auto end = i == gathering ? group.sealed_ms() : through_at(*phase.slowest, i);
        const auto until = end != 0 ? end : has_failed ? group.ended_ms() : now_ms;
        phase.duration_ms = std::max<std::int64_t>(until - start, 0);
        start += phase.duration_ms;
        if (end != 0) {
            phase.state = Phase::State::done;
            continue;
        }
        phase.state = has_failed ? Phase::State::failed : Phase::State::under_way;
        if (has_failed || i == gathering) {
            const auto culprit = std::ranges::find(members, v1::Member::FAILED, &v1::Member::state);
            phase.slowest = culprit == members.end() ? nullptr : &*culprit;
        }
        break;
    }
    return phases;
}

std::string_view name_of(Phase::State state) {
    constexpr std::array<std::string_view, 5> names{"not_reached", "under_way", "done", "failed", "not_reported"};
    return names.at(static_cast<std::size_t>(state));
}

std::string name_of(v1::GroupStatus::State state) {
    return lower_case(v1::GroupStatus::State_Name(state));
}

std::string name_of(v1::Member::State state) {
    return lower_case(v1::Member::State_Name(state));
}

std::string name_of(v1::Event::Kind kind) {
    return lower_case(v1::Event::Kind_Name(kind));
}

} // namespace rdv
