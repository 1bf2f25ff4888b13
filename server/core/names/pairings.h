// Callers that wait for a partner, as MPI's accept and connect do. The queues are not stored, since
// their callers ask again after a restart; who got whom is.
#pragma once

#include <array>

#include "server/core/calls/calls.h"

namespace rdv::core {

class Pairings {
public:
    /// A caller that takes longer than this to answer the roll call is passed over. It keeps its place.
    static constexpr Duration patience = std::chrono::milliseconds(500);

    Pairings(Context& context, Leases& leases, Calls& calls) : context_(context), leases_(leases), calls_(calls) {}

    void pair(const v1::Request& request);

private:
    struct Caller {
        CallId call;
        std::string offer;
        std::string route;
        /// Set from the question until its answer is spent.
        Leases::Question question;
        Time asked;
        /// The number of the last arrival before the question.
        std::uint64_t asked_after = 0;
        std::optional<Time> answered;
    };
    /// When the call was made, and the number of its arrival.
    using Turn = std::pair<Time, std::uint64_t>;
    using Queue = std::map<Turn, Caller>;
    struct Place {
        /// Those that connect, and those that accept.
        std::array<Queue, 2> sides;
        Alarm next_look;
    };

    void look_soon(const std::string& name);
    void look(const std::string& name);
    void ask(const std::string& name, Caller& caller);
    /// The first caller that has answered, once all before it are overdue. Asks those it has to.
    [[nodiscard]] Queue::iterator next_present(const std::string& name, Queue& queue);
    void introduce(const Caller& connector, const Caller& acceptor);

    Context& context_;
    Leases& leases_;
    Calls& calls_;
    std::map<std::string, Place> places_;
    std::uint64_t arrivals_ = 0;
};

} // namespace rdv::core
