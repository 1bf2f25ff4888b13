// The API's view of groups, members and steps.
#pragma once

#include "server/core/groups/group.h"

namespace rdv::core {

[[nodiscard]] v1::Member status_of(const Member& member);
/// A group that gathers, without its members.
[[nodiscard]] v1::GroupStatus status_of(const std::string& name, const Terms& terms);
/// Only `in_detail` lists the ranks' processes and the steps' parts. Pauses and silences need `now`.
[[nodiscard]] v1::GroupStatus status_of(const Group& group, bool in_detail, std::optional<Time> now = {});
/// Without its parts.
[[nodiscard]] v1::StepStatus status_of(const Step& step);

/// What all seats of the group have in common.
[[nodiscard]] v1::Seat seat_in(const Group& group);

} // namespace rdv::core
