// The API's view of groups, members and steps.
#pragma once

#include "server/core/groups/group.h"

namespace rdv::core {

/// How much a group's status shows. Each level has all of the one before.
enum class Detail : std::uint8_t {
    summary,
    /// Former members, and the parts and evidence of failed steps.
    jobs,
    /// The parts of all steps, and the ranks' processes.
    ranks,
};

[[nodiscard]] v1::Member status_of(const Member& member);
/// A group that gathers, without its members.
[[nodiscard]] v1::GroupStatus status_of(const std::string& name, const Terms& terms);
/// Pauses and silences need `now`.
[[nodiscard]] v1::GroupStatus status_of(const Group& group, Detail detail, std::optional<Time> now = {});
/// Without its parts.
[[nodiscard]] v1::StepStatus status_of(const Step& step);

/// What all seats of the group have in common.
[[nodiscard]] v1::Seat seat_in(const Group& group);

} // namespace rdv::core
