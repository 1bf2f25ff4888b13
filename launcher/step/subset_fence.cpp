#include "launcher/step/subset_fence.h"

#include <algorithm>

namespace rdv::launch {

void enter_subset_fence(Lease& own, const std::string& name, const std::vector<std::uint64_t>& leases, std::string data,
                        OnReply on_reply) {
    if (leases.size() == 1) {
        v1::Reply reply;
        reply.mutable_fence()->add_data(std::move(data));
        on_reply(reply);
        return;
    }
    v1::Request request;
    request.mutable_depends_on()->Add(leases.begin(), leases.end());
    auto& fence = *request.mutable_enter_fence();
    fence.set_name(name);
    fence.set_size(static_cast<std::uint32_t>(leases.size()));
    auto& entry = *fence.add_entries();
    entry.set_rank(static_cast<std::uint32_t>(std::ranges::find(leases, own.id()) - leases.begin()));
    entry.set_data(std::move(data));
    own.send(std::move(request), std::move(on_reply));
}

} // namespace rdv::launch
