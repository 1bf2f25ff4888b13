// The clients that wait for a partner, as in MPI's accept and connect. The queues are not stored, because the clients
// call again after a restart. Only the pairs that were made are stored.
#pragma once

#include <array>

#include "server/core/calls/calls.h"

namespace rdv::core {

class Pairings {
public:
    /// A waiter that takes longer than this to answer the roll call is skipped. It keeps its place in the queue.
    static constexpr Duration roll_call_timeout = std::chrono::milliseconds(500);

    Pairings(Context& context, Leases& leases, Calls& calls) : context_(context), leases_(leases), calls_(calls) {}

    void pair(const v1::Request& request);
    void report(v1::Status& status) const;

private:
    struct Waiter {
        CallId call;
        std::string offer;
        std::string route;
        /// Set once the roll call has been sent. It is cleared when the client reconnects, so that it is asked again.
        Leases::Question question;
        Time asked;
        /// The number of the last arrival before the question.
        std::uint64_t asked_after = 0;
        std::optional<Time> answered;
    };
    /// When the call was made, and the number of its arrival.
    using Turn = std::pair<Time, std::uint64_t>;
    using Queue = std::map<Turn, Waiter>;
    struct Place {
        /// Those that connect, and those that accept.
        std::array<Queue, 2> sides;
        /// While nobody waits, this is when the place is forgotten.
        Alarm next_match;
        std::uint32_t pairs = 0;
        std::vector<v1::Client> last_connectors;
    };

    void match_soon(const std::string& name);
    void match(const std::string& name);
    void ask(const std::string& name, Waiter& waiter);
    /// Returns the first waiter that has answered the roll call, once all before it have timed out. Sends the roll
    /// calls that this takes.
    [[nodiscard]] Queue::iterator next_present(const std::string& name, Queue& queue);
    void pair_up(Place& place, const Waiter& connector, const Waiter& acceptor);

    Context& context_;
    Leases& leases_;
    Calls& calls_;
    std::map<std::string, Place> places_;
    std::uint64_t arrivals_ = 0;
};

} // namespace rdv::core
