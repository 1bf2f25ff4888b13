#include "status/attendance.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include <fmt/core.h>

#include "support/text.h"

namespace rdv {
namespace {

std::string lower_case(std::string text) {
    std::ranges::transform(text, text.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
    return text.empty() ? "unknown" : text;
}

/// Where the jobs' indices begin, if they are those of an array that has said so.
std::optional<std::int64_t> first_index_of(const v1::Job& job) {
    const bool has_array_index = job.has_array_index() && index_of(job) == job.array_index();
    return has_array_index && job.has_first_index() ? std::optional(job.first_index()) : std::nullopt;
}

/// True if the group is between attempts, or is held and runs no step.
bool is_idle(const v1::GroupStatus& group) {
    return group.has_policy() && group.ended_ms() == 0 && (group.policy().held() || group.vacancies() != 0) &&
           std::ranges::none_of(group.steps(), is_under_way);
}

std::vector<RankProcess> processes_of_steps(const v1::GroupStatus& group) {
    std::vector<RankProcess> processes;
    for (const auto& step : group.steps()) {
        for (const auto& part : step.parts()) {
            const auto state = part.done_ms() != 0      ? "left"
                               : part.exiting_ms() != 0 ? "exiting"
                                                        : name_of(step.state());
            for (int i = 0; is_under_way(step) && std::cmp_less(i, part.rank_count()); ++i) {
                const auto* client = i < part.ranks_size() ? &part.ranks(i) : nullptr;
                processes.push_back({part.first_rank() + static_cast<std::uint64_t>(i), nullptr, client, state, &step});
            }
        }
    }
    return processes;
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
        // The members of a job of several nodes share its index, so the group's size does not tell the last.
        if (const auto index = index_of(member->job());
            index && member->job().nodes() <= 1 && member->job().shape() == 0) {
            indices.push_back(*index);
        }
    }
    if (absence.jobs == 0 || indices.empty() || indices.size() < present.size()) {
        return absence;
    }
    // Indices may start anywhere and have holes, so the absent are named only where the start is known or usual.
    const auto known = first_index_of(present.front()->job());
    const auto first = known.value_or(indices.back() == jobs ? 1 : 0);
    if (indices.front() >= first && indices.back() - first < jobs) {
        absence.indices = missing_ranges(indices, first, first + jobs - 1);
        absence.first_index = first;
        absence.assumes_zero = !known && first == 0 && indices.front() != 0;
    }
    return absence;
}

Absence absence_in(const v1::GroupStatus& group) {
    if (group.state() != v1::GroupStatus::GATHERING) {
        return {};
    }
    auto absence = absence_among({group.members().pointer_begin(), group.members().pointer_end()}, group.jobs());
    // With spares any job can fill a place, so no particular index is missing.
    return group.policy().spares() == 0 && !group.policy().counts_hosts() ? absence : Absence{.jobs = absence.jobs};
}

std::uint64_t ranks_in(const v1::GroupStatus& group) {
    std::uint64_t ranks = 0;
    for (const auto& member : group.members()) {
        ranks += member.job().ranks();
    }
    return ranks;
}

std::uint64_t slots_in(const v1::GroupStatus& group) {
    std::uint64_t slots = 0;
    for (const auto& member : group.members()) {
        slots += member.state() == v1::Member::FAILED ? 0 : std::max(member.job().ranks(), member.job().slots());
    }
    return slots;
}

std::uint64_t busy_slots_in(const v1::GroupStatus& group) {
    std::uint64_t slots = 0;
    for (const auto& step : group.steps()) {
        slots += is_under_way(step) && step.kind() == v1::RANKS ? step.ranks() : 0;
    }
    return slots;
}

std::uint32_t spares_in(const v1::GroupStatus& group) {
    return group.has_policy() ? static_cast<std::uint32_t>(group.late_jobs_size()) : 0;
}

bool is_under_way(const v1::StepStatus& step) {
    return step.state() == v1::StepStatus::RUNNING || step.state() == v1::StepStatus::ENDING;
}

bool has_many_steps(const v1::GroupStatus& group) {
    return group.policy().held() || group.restarts() != 0 || group.vacancies() != 0 || group.steps_size() > 1;
}

std::uint32_t most_restarts_of(const v1::GroupStatus& group) {
    return group.policy().max_restarts() + group.free_restarts();
}

const char* member_noun(const v1::GroupStatus& group) {
    return group.policy().counts_hosts() ? "host" : "job";
}

bool is_handover(const v1::GroupStatus& group, const v1::StepStatus& step) {
    const bool was_last = group.cause().kind() == v1::Failure::OUT_OF_TIME && step.restarts() == group.restarts();
    return step.failure().kind() == v1::Failure::OUT_OF_TIME && step.restarts() < most_restarts_of(group) && !was_last;
}

std::string activity_of(const v1::GroupStatus& group, const v1::StepStatus& step) {
    return step.state() == v1::StepStatus::FAILED && is_handover(group, step) ? "handed over" : name_of(step.state());
}

std::string activity_of(const v1::GroupStatus& group, const v1::Member& member) {
    if (member.gave_way()) {
        return "handed over";
    }
    const bool is_active = member.state() == v1::Member::RUNNING || member.state() == v1::Member::UNREACHABLE;
    if ((is_active && group.state() == v1::GroupStatus::FAILED) || member.interrupted_by() != 0) {
        return "interrupted";
    }
    if (member.state() == v1::Member::WAITING && group.has_policy() && group.state() == v1::GroupStatus::RUNNING) {
        return "spare";
    }
    if (member.state() == v1::Member::RUNNING && member.is_idle()) {
        return "idle";
    }
    return member.state() == v1::Member::RUNNING && member.exiting_ms() != 0 ? "exiting" : name_of(member.state());
}

std::vector<RankProcess> processes_of(const v1::GroupStatus& group) {
    if (std::ranges::any_of(group.steps(), [&](const auto& step) {
            return is_under_way(step) && (group.policy().held() || step.parent() != 0);
        })) {
        return processes_of_steps(group);
    }
    std::vector<RankProcess> processes;
    std::uint64_t first_rank = 0;
    for (const auto& member : group.members()) {
        const auto state = activity_of(group, member);
        if (group.state() == v1::GroupStatus::GATHERING || group.policy().held() || is_idle(group)) {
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

std::string name_of(v1::GroupStatus::State state) {
    return lower_case(v1::GroupStatus::State_Name(state));
}

std::string name_of(v1::Member::State state) {
    return lower_case(v1::Member::State_Name(state));
}

std::string name_of(v1::StepStatus::State state) {
    return lower_case(v1::StepStatus::State_Name(state));
}

std::string name_of(v1::Failure::Kind kind) {
    return lower_case(v1::Failure::Kind_Name(kind));
}

std::string name_of(v1::Event::Kind kind) {
    return lower_case(v1::Event::Kind_Name(kind));
}

} // namespace rdv
