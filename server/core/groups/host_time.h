// How long a group's jobs have held their hosts, and for how much of that they had ranks to run.
// A group forgets members and steps, so what those have spent is added to its sums first.
#pragma once

#include "server/core/groups/group.h"

namespace rdv::core {

/// Call this before one of the member's open parts is closed.
void count_running_time(Group& group, Member& member, Time now);
/// Call this before the group forgets the member.
void count_former_member(Group& group, const Member& member, Time now);

void show_host_time(v1::GroupStatus& status, const Group& group, Time now);
/// For a job that still waits for a place.
void show_waiting_time(v1::GroupStatus& status, const Member& waiter, Time now);

[[nodiscard]] std::uint64_t waited_ms(const Member& waiter, Time now);

} // namespace rdv::core
