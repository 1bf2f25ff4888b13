#include "client-lib/src/pairing.h"

#include "support/fields.h"

namespace rdv::client {
namespace {

Peer enter_pair(AgentClient& agent, const std::string& place, bool first, std::string_view offer, bool queue,
                const Waiting& waiting, std::vector<LeaseId> needed = {}) {
    const auto entry = FieldWriter().number(agent.lease()).text(offer).bytes();
    const auto reply =
        agent.call(operation::enter_fence({place, 2, first ? 0 : 1, entry, 0, queue}), waiting, std::move(needed));
    FieldReader fields(reply.entries.at(first ? 1 : 0));
    return {fields.number(), fields.text()};
}

} // namespace

Peer find_peer(AgentClient& agent, const std::string& place, bool accept, std::string_view offer,
               const Waiting& waiting) {
    const auto started = Clock::now();
    for (auto remaining = waiting;;) {
        try {
            const auto token = random_id();
            const auto peer =
                enter_pair(agent, place, accept, FieldWriter().number(token).text(offer).bytes(), true, remaining);
            FieldReader fields(peer.offer);
            // The server may not have known yet that the peer is dead. A living one comes here too.
            const auto confirmation = "rdv/confirm/" + std::to_string(token ^ fields.number());
            enter_pair(agent, confirmation, accept, {}, false, waiting.among_present_peers(), {peer.lease});
            return {peer.lease, fields.text()};
        } catch (const Error& error) {
            if (error.status() != RDV_PEER_GONE) {
                throw;
            }
        }
        if (waiting.timeout) {
            remaining.timeout = *waiting.timeout - std::chrono::duration_cast<Milliseconds>(Clock::now() - started);
        }
    }
}

Peer swap_offers(AgentClient& agent, const std::string& place, bool first, std::string_view offer,
                 const Waiting& waiting, std::vector<LeaseId> needed) {
    return enter_pair(agent, place, first, offer, false, waiting, std::move(needed));
}

} // namespace rdv::client
