#include "launcher/pmix/handshake_service.h"

namespace rdv::launch {
namespace {

std::string to_offer(const PmixValue& value) {
    return value.bytes + (value.is_text ? 't' : 'b');
}

PmixValue from_offer(std::string_view offer) {
    return {std::string(offer.substr(0, offer.size() - 1)), offer.ends_with('t')};
}

v1::Request request_for(const ompi::Swap& swap) {
    v1::Request request;
    if (swap.partner) {
        request.add_depends_on(*swap.partner);
    }
    return request;
}

} // namespace

HandshakeService::HandshakeService(StepLink& link, std::uint64_t timeout_ms)
    : link_(link), timeout_(timeout_ms != 0 ? PairWait::Timeout(timeout_ms) : std::nullopt) {}

bool HandshakeService::hold(Rank rank, const std::string& key, const PmixValue& value) {
    return handshakes_.defer_publish(rank, key, to_offer(value));
}

bool HandshakeService::swap_for(Rank rank, const std::string& wanted_key, const PmixHost::OnValue& done) {
    const auto swap = handshakes_.begin(rank, wanted_key);
    if (!swap) {
        return false;
    }
    if (swap->step == ompi::Swap::Step::members) {
        find_partner(*swap, PairWait(swap->accepts, timeout_, PairWait::Clock::now()), done);
    } else {
        swap_offers(*swap, done);
    }
    return true;
}

void HandshakeService::find_partner(const ompi::Swap& swap, const PairWait& wait, const PmixHost::OnValue& done) {
    auto request = request_for(swap);
    if (const auto left = wait.time_left(PairWait::Clock::now())) {
        request.set_timeout_ms(static_cast<std::uint64_t>(left->count()));
    }
    auto& pair = *request.mutable_pair();
    pair.set_place(swap.place);
    pair.set_accepts(swap.accepts);
    pair.set_offer(swap.offer);
    pair.set_route("rdv run");
    link_.lease().send(std::move(request), [this, swap, wait, done](const v1::Reply& reply) {
        const auto& error = reply.error();
        if (!reply.has_error()) {
            handshakes_.succeeded(swap, reply.partner().lease());
            done(from_offer(reply.partner().offer()));
        } else if (const auto notice =
                       error.code() == v1::Error::MISMATCH ? wait.after_mismatch(error.message()) : std::nullopt) {
            tell_user(*notice);
            find_partner(swap, wait, done);
        } else {
            give_up(swap, error, done);
        }
    });
}

void HandshakeService::swap_offers(const ompi::Swap& swap, const PmixHost::OnValue& done) {
    auto request = request_for(swap);
    auto& fence = *request.mutable_enter_fence();
    fence.set_name(swap.place);
    fence.set_size(2);
    auto& entry = *fence.add_entries();
    entry.set_rank(swap.accepts ? 0 : 1);
    entry.set_data(swap.offer);
    link_.lease().send(std::move(request), [this, swap, done](const v1::Reply& reply) {
        if (reply.fence().data_size() == 2) {
            done(from_offer(reply.fence().data(swap.accepts ? 1 : 0)));
        } else {
            give_up(swap, reply.error(), done);
        }
    });
}

void HandshakeService::give_up(const ompi::Swap& swap, const v1::Error& error, const PmixHost::OnValue& done) {
    const auto [notice, answer] = handshakes_.failed(swap, {error.code(), error.message()});
    if (answer) {
        link_.fail(notice, "MPI_Comm_accept or MPI_Comm_connect broke off");
    } else {
        tell_user(notice);
        done(std::nullopt);
    }
}

} // namespace rdv::launch
