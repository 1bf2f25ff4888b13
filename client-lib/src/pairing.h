// Brings one acceptor and one connector together, however many of each wait.
#pragma once

#include "client-lib/src/agent_client.h"

namespace rdv::client {

/// Swaps offers with the living caller of the other side that has waited longest.
/// RDV_PEER_GONE if one of `needed` dies first.
[[nodiscard]] Partner find_partner(const PairRequest& request, const Waiting& waiting,
                                   const std::vector<LeaseId>& needed = {});

/// Swaps offers with a partner that is on its way. `needed` is as above.
[[nodiscard]] Partner swap_offers(const std::string& place, bool accepts, std::string_view offer,
                                  const Waiting& waiting, std::vector<LeaseId> needed);

} // namespace rdv::client
