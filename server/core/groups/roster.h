// Plain functions that decide which jobs may be in one group and in which order, and that put the reasons into words.
#pragma once

#include "server/core/groups/group.h"

namespace rdv::core {

/// True if `left` gets lower ranks than `right`, whenever each of them arrived.
[[nodiscard]] bool ranks_before(const Member& left, const Member& right);

[[nodiscard]] Terms terms_of(const v1::JoinGroup& join);

/// Why a job that asks for `asked` cannot be in a group with `terms` that `member` is in; empty if it can.
[[nodiscard]] std::string disagreement(const Terms& terms, const Member& member, const Terms& asked,
                                       const v1::Job& job);

/// Why two jobs cannot be in one group; empty if they can.
[[nodiscard]] std::string clash(const Member& holder, const v1::Job& job);

/// " (node1, node2); 6 missing: indices 2-7", for jobs in rank order.
[[nodiscard]] std::string describe_attendance(const std::vector<const Member*>& present, std::uint32_t jobs);

/// Adds a job with `ranks` ranks.
void extend_layout(google::protobuf::RepeatedPtrField<v1::LayoutRun>& layout, std::uint32_t ranks);

/// The first few addresses that members on different hosts both have.
[[nodiscard]] google::protobuf::RepeatedPtrField<std::string> ambiguous_addresses(const std::vector<Member*>& members);

} // namespace rdv::core
