// A fence among some parts, of one step or of several.
#pragma once

#include "transport/client.h"

namespace rdv::launch {

/// `leases` are those of the parts, `own` among them, in an order that all agree on. The fence fails if one of them
/// ends. Nobody may enter one name again before its answer, which for a single part comes before this returns.
void enter_subset_fence(Lease& own, const std::string& name, const std::vector<std::uint64_t>& leases, std::string data,
                        OnReply on_reply);

} // namespace rdv::launch
