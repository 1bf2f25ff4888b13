#include "client-lib/src/pairing.h"

#include "proto/pair_wait.h"
#include "support/fields.h"

namespace rdv::client {

Partner find_partner(const PairRequest& request, const Waiting& waiting, const std::vector<LeaseId>& needed) {
    const PairWait wait(request.accepts, waiting.timeout, Clock::now());
    for (auto next = waiting;; next.timeout = wait.time_left(Clock::now())) {
        try {
            return AgentClient::of_process()->call(operation::pair(request), next, needed).partner;
        } catch (const Error& error) {
            const auto notice = error.status() == RDV_MISMATCH ? wait.after_mismatch(error.what()) : std::nullopt;
            if (!notice) {
                throw;
            }
            if (waiting.prints_progress) {
                tell_user(*notice);
            }
        }
    }
}

Partner swap_offers(const std::string& place, bool accepts, std::string_view offer, const Waiting& waiting,
                    std::vector<LeaseId> needed) {
    const auto agent = AgentClient::of_process();
    const auto entry = FieldWriter().number(agent->lease()).text(offer).bytes();
    const auto reply =
        agent->call(operation::enter_fence({place, 2, accepts ? 0 : 1, entry}), waiting, std::move(needed));
    FieldReader fields(reply.entries.at(accepts ? 1 : 0));
    return {fields.number(), fields.text()};
}

} // namespace rdv::client
