// Brings one acceptor and one connector together, however many of each wait.
#pragma once

#include "client-lib/src/agent_client.h"

namespace rdv::client {

struct Peer {
    LeaseId lease = 0;
    std::string offer;
};

/// Swaps offers with the caller of the other role that has waited longest at `place` and is still alive.
[[nodiscard]] Peer find_peer(AgentClient& agent, const std::string& place, bool accept, std::string_view offer,
                             const Waiting& waiting);

/// Swaps offers with a peer that is on its way. RDV_PEER_GONE if one of `needed` dies first.
[[nodiscard]] Peer swap_offers(AgentClient& agent, const std::string& place, bool first, std::string_view offer,
                               const Waiting& waiting, std::vector<LeaseId> needed);

} // namespace rdv::client
