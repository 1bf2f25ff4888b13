// What the jobs that stand by mean for a running group: which older jobs they take over from, and when starting the
// program again on them is worth the restart. These functions change nothing.
#pragma once

#include "server/core/groups/group.h"

namespace rdv::core {

/// The members of one batch job that have a place or stand by.
using JobMembers = std::vector<const Member*>;

/// The oldest jobs, as many as the group can do without once those that stand by have their places. There are none
/// unless its policy counts hosts.
[[nodiscard]] std::vector<JobMembers> outgoing_jobs(const Group& group, const std::vector<const Member*>& standing_by);

/// Whether the group's attempt runs, and may be warned early.
[[nodiscard]] bool may_regroup(const Group& group);

/// When to warn that attempt, so that the next has the members that stand by. Nothing if that would not pay.
[[nodiscard]] std::optional<Time> time_to_regroup(const Group& group, const std::vector<const Member*>& standing_by,
                                                  Time now);

/// Counts the restart that is about to follow the group's attempt, as one of the policy's or as a free one.
void count_restart(Group& group);

} // namespace rdv::core
