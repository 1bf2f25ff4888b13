// The life of a call: it waits, gets one final answer, and that answer is kept for retries until the
// client has settled it. Timeouts, cancellation and progress reports work the same for every kind.
#pragma once

#include <span>

#include "server/core/calls/leases.h"

namespace rdv::stored {
class Answer;
} // namespace rdv::stored

namespace rdv::core {

[[nodiscard]] inline CallId id_of(const v1::Request& request) {
    return {request.lease(), request.id()};
}

/// The callbacks that a part of the core provides for a call that waits in it.
struct Wait {
    /// What the call waits for, as in "waiting for ...". In detail only for a timeout.
    std::function<std::string(bool in_detail)> describe;
    /// Called when the call ends for an outside reason, such as a timeout or the end of its lease. `how` completes a
    /// sentence about the client.
    std::function<void(v1::Error::Code code, const std::string& how)> withdraw;
    /// The client has come back on a new stream.
    std::function<void()> resumed;
    /// The delay before the first progress report. Most waits end sooner, and need none.
    Duration first_report = std::chrono::seconds(1);
};

class Calls {
public:
    /// A call, and what its reply has beyond the body that it shares with others.
    struct Addressee {
        CallId call;
        std::string suffix;
    };

    Calls(Context& context, Leases& leases) : context_(context), leases_(leases) {}

    /// True if the call is known. Its answer, if it has one, is sent again.
    [[nodiscard]] bool replay_if_known(CallId call);
    /// Throws a Refusal if the request could not be made to wait.
    void check_room(const v1::Request& request);
    [[nodiscard]] Time made_at(const v1::Request& request) const;

    void park(const v1::Request& request, Wait wait);

    /// Sends an answer without keeping it. Use it where a repeat of the call would get the same answer anyway.
    void answer(CallId call, const Body& body, Delivery::Kind kind = Delivery::Kind::after_store,
                const std::string& suffix = "");
    /// For an answer that came with a change: it is stored with that change, and kept for retries.
    void answer_once(std::span<const CallId> calls, const Body& body,
                     Delivery::Kind kind = Delivery::Kind::after_store);
    void answer_once(CallId call, const Body& body, Delivery::Kind kind = Delivery::Kind::after_store) {
        answer_once({&call, 1}, body, kind);
    }
    /// The same for replies that differ a little. The body is stored, kept and serialized only once.
    void answer_each_once(const std::vector<Addressee>& addressees, const Body& body,
                          Delivery::Kind kind = Delivery::Kind::after_store);
    /// For a change that is not stored: the answer is kept for retries as long as the change is.
    void answer_once_in_memory(CallId call, const Body& body);
    void answer_all_waiting(const Body& body);

    void settle(CallId call);
    void cancel(CallId call);
    /// Drops the calls of the lease that its client no longer cares about.
    void keep_only(LeaseId lease, const std::set<std::uint64_t>& open_calls);
    void lease_ended(LeaseId lease, const std::string& how);
    /// Called repeatedly for a lease that is silent but has not ended. A call that depends on it is ended once the
    /// call's own client has been in contact for the length of a lease. So a server that was itself cut off ends no
    /// calls.
    void lease_stays_silent(LeaseId lease, const std::string& how);

    void restore(const stored::Answer& record);
    [[nodiscard]] std::size_t waiting() const { return waiting_; }

private:
    struct Kept {
        Body body;
        std::string key; ///< empty if it is not stored
        std::size_t unsettled = 0;
        Charge charge;
    };
    struct Parked {
        Wait wait;
        Time made;
        std::vector<LeaseId> depends_on;
        std::optional<Time> heard_without_peer_since;
        std::string last_report;
        Alarm timeout;
        Alarm report;
        Charge charge;
    };
    /// Exactly one of the first two is set.
    struct Entry {
        std::unique_ptr<Parked> parked;
        std::shared_ptr<Kept> kept;
        std::string suffix;
    };

    [[nodiscard]] Entry* find(CallId call);
    [[nodiscard]] std::vector<CallId> calls_of(LeaseId lease) const;
    Entry remove(CallId call);
    void keep(const std::vector<Addressee>& addressees, const Body& body, const std::string& key);
    void deliver(CallId call, const Body& body, Delivery::Kind kind, const std::string& suffix = "");
    void report_progress(CallId call, Duration next_after);
    void time_out(CallId call);
    [[nodiscard]] std::vector<CallId> dependents_of(LeaseId lease) const;
    void give_up_on_peer(CallId call, LeaseId peer, const std::string& how);
    void give_up(CallId call, v1::Error::Code code, const std::string& message, const std::string& how);

    Context& context_;
    Leases& leases_;
    std::unordered_map<LeaseId, std::map<std::uint64_t, Entry>> entries_;
    /// Who waits on whom: a lease, and a call that depends on it.
    std::set<std::pair<LeaseId, CallId>> dependents_;
    std::size_t waiting_ = 0;
    std::uint64_t last_answer_ = 0;
};

} // namespace rdv::core
