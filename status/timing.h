// Where a group's time went, and a step's.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "rdv/v1/rdv.pb.h"

namespace rdv {

/// A phase ends when its last job gets through it, and the next begins then.
struct Phase {
    enum class State { not_reached, under_way, done, failed, not_reported };
    std::string_view name;
    State state = State::not_reached;
    std::int64_t duration_ms = 0;
    /// The job that got through last, or one that has not, or the one that failed. Points into the group.
    const v1::Member* slowest = nullptr;

    [[nodiscard]] bool has_begun() const { return state != State::not_reached && state != State::not_reported; }
};

inline constexpr std::string_view staging_phase = "staging";

/// Gathering; staging, if the group stages files; wire-up, running and exit.
/// A group that has many steps only gathers and runs: the rest is in its steps' times.
[[nodiscard]] std::vector<Phase> phases_of(const v1::GroupStatus& group, std::int64_t now_ms);

/// "under_way".
[[nodiscard]] std::string_view name_of(Phase::State state);

/// Nothing for a phase that the step has not had.
struct StepTimes {
    std::optional<std::int64_t> queued_ms;
    std::optional<std::int64_t> staging_ms;
    std::optional<std::int64_t> wire_up_ms;
    std::optional<std::int64_t> running_ms;
};

[[nodiscard]] StepTimes times_of(const v1::StepStatus& step, std::int64_t now_ms);

} // namespace rdv
