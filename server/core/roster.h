// The rules of a roster, as plain functions: who may stand together, in which order, and how to say so.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "status/attendance.h"

namespace rdv::core {

/// True if `left` gets lower ranks than `right`, whenever each of them arrived.
[[nodiscard]] bool ranks_before(const v1::Member& left, const v1::Member& right);

/// A group's name and terms as a joining job gives them, with no members.
[[nodiscard]] v1::GroupStatus terms_of(const v1::JoinGroup& join);

/// Why `join` cannot be in a group with these terms that `member` is in; empty if it can.
[[nodiscard]] std::string disagreement(const v1::GroupStatus& terms, const v1::Member& member,
                                       const v1::JoinGroup& join);

/// Why two jobs cannot be in one group; empty if they can.
[[nodiscard]] std::string clash(const v1::Member& holder, const v1::Job& job);

/// "job 3 (solver on node7, pid 4242)", or without the number if the job has no index.
[[nodiscard]] std::string describe(const v1::Member& member);

/// " (node1, node2); 6 missing: indices 2-7", for jobs in rank order.
[[nodiscard]] std::string describe_attendance(const std::vector<const v1::Member*>& present, std::uint32_t jobs);

[[nodiscard]] v1::Seat layout_of(const v1::GroupStatus& group);

} // namespace rdv::core
