// Who is there: leases, the streams that carry them, and when silence ends them.
#pragma once

#include <set>
#include <unordered_map>

#include "server/core/calls/heartbeats.h"

namespace rdv::core {

class Leases {
public:
    /// An open roll call for one lease. Dropping the pointer withdraws it.
    using Question = std::shared_ptr<std::function<void()>>;

    struct Observer {
        /// `how` completes a sentence about the client, such as "exited".
        std::function<void(LeaseId, const std::string& how)> ended;
        /// Only for pinned leases. One that was expected becomes reachable when it comes.
        std::function<void(LeaseId, bool reachable)> reachability_changed;
    };

    Leases(Context& context, Heartbeats& heartbeats, Observer observer)
        : context_(context), heartbeats_(heartbeats), observer_(std::move(observer)) {}

    /// False for a stream that has just been given up as silent. Its client will repeat its calls on another.
    [[nodiscard]] bool heard_from(StreamId stream);
    void stream_broke(StreamId stream);
    void answer_roll_call(StreamId stream, std::uint64_t number);
    /// Counts every silence anew from `now`. Use it after a time in which the server itself was not listening.
    void restart_clocks(Time now);

    /// A lease with a `parent` outlasts any silence that its parent does, and ends with it at the latest.
    void open(LeaseId id, StreamId stream, const v1::OpenLease& request);
    /// Starts a child before its client opens it, so that others can depend on it.
    void reserve(LeaseId id, LeaseId parent);
    /// Registers a lease that may date from before the server's start. Its client has one lease period from that start
    /// to come back.
    void expect(LeaseId id);
    void end(LeaseId id, const std::string& how);
    /// Ends the lease at the next turn of the clock, if it exists and is on no stream.
    void end_unless_open(LeaseId id, const std::string& how);

    /// Silence makes a pinned lease unreachable, and does not end it.
    void pin(LeaseId id);
    void unpin(LeaseId id);

    /// Calls `on_present` once the agent has said, after now, that the client lives.
    [[nodiscard]] Question ask(LeaseId id, std::function<void()> on_present);

    [[nodiscard]] bool exists(LeaseId id) const { return leases_.contains(id); }
    /// Its stream broke or fell silent and it has not come back, or it is overdue since the server's start.
    [[nodiscard]] bool is_out_of_contact(LeaseId id) const;
    /// It is known only from before the server's start.
    [[nodiscard]] bool is_expected(LeaseId id) const { return leases_.at(id).expected; }
    /// It has been silent for longer than a lease lasts, and is pinned.
    [[nodiscard]] bool is_unreachable(LeaseId id) const { return leases_.at(id).unreachable; }
    /// For the observer of its end: it was ended while its client was in contact.
    [[nodiscard]] bool ended_in_contact(LeaseId id) const { return leases_.at(id).ended_in_contact; }
    /// When it was last opened afresh after it had run out. The epoch if it never was.
    [[nodiscard]] Time last_lapse(LeaseId id) const { return leases_.at(id).last_lapse; }
    /// 0 if it is on none.
    [[nodiscard]] StreamId stream_of(LeaseId id) const;
    [[nodiscard]] const v1::Client& client(LeaseId id) const { return leases_.at(id).client; }
    /// For the observer of its end: who ended and how, such as "app on node2 (pid 7) exited".
    [[nodiscard]] std::string cause_of_end(LeaseId id, const std::string& how) const;
    /// 0 if it has none.
    [[nodiscard]] LeaseId parent_of(LeaseId id) const { return leases_.at(id).parent; }
    [[nodiscard]] std::vector<LeaseId> children_of(LeaseId id) const;
    [[nodiscard]] std::size_t count() const { return leases_.size(); }
    /// Children are left out.
    [[nodiscard]] std::size_t clients() const { return leases_.size() - children_.size(); }

private:
    struct Asked {
        std::uint64_t roll_call = 0;
        std::weak_ptr<std::function<void()>> question;
    };
    struct Lease {
        v1::Client client;
        StreamId stream = 0;
        LeaseId parent = 0;
        int pins = 0;
        bool out_of_contact = false;
        bool expected = false;
        bool unreachable = false;
        bool ended_in_contact = false;
        Time last_lapse;
        std::vector<Asked> asked;
        Alarm expiry;
        Charge charge;
    };
    struct Ended {
        std::string cause;
        Alarm forget;
    };
    struct Stream {
        Time last_heard;
        std::set<LeaseId> leases;
        Alarm silence_check;
    };

    void check_silence(StreamId id);
    void await_return(LeaseId id, Time deadline);
    void fell_silent(LeaseId id);
    void set_parent(LeaseId id, LeaseId parent);
    void call_roll(Lease& lease);
    /// Forgets the stream and returns the leases that it carried.
    std::set<LeaseId> detach(StreamId id);

    Context& context_;
    Heartbeats& heartbeats_;
    Observer observer_;
    std::unordered_map<LeaseId, Lease> leases_;
    std::unordered_map<StreamId, Stream> streams_;
    /// A parent and a child.
    std::set<std::pair<LeaseId, LeaseId>> children_;
    std::uint64_t roll_calls_ = 0;
    /// The leases that have ended within the last lease period. A call that depends on one may still be on its way.
    std::unordered_map<LeaseId, Ended> ended_;
};

} // namespace rdv::core
