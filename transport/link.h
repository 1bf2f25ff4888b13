// The agent's link to the server. It carries the leases and calls of any number of clients, and after
// every reconnect opens the leases again and repeats the calls that have no answer yet.
#pragma once

#include <map>
#include <set>

#include "transport/connection.h"
#include "transport/wire.h"

namespace rdv {

class Link {
public:
    /// Gets each progress report, and then the final reply. Fence blocks are still packed, and Reply.calls is empty.
    using OnReply = std::function<void(const v1::Reply&)>;

    /// `has_lost_client` is needed when clients are other processes. It says whether one has died whose lease is still
    /// open.
    Link(Transport& transport, std::string uri, std::function<void(const std::string&)> on_notice,
         std::function<bool()> has_lost_client = {});
    explicit Link(const std::function<std::unique_ptr<Connection>(Connection::Handlers)>& make_connection);

    /// `open_calls` are those that the client made through an earlier agent and is about to repeat.
    /// `on_message` gets what the server has to tell the lease's client, or its children's, outside any call.
    void open_lease(std::uint64_t lease, const v1::Client& client, OnReply on_message = {},
                    std::set<std::uint64_t> open_calls = {});
    void open_child_lease(std::uint64_t lease, std::uint64_t parent);
    /// Closes its children too. Drops their calls, except that a LeaveGroup or ReportStep is still delivered.
    void close_lease(std::uint64_t lease);

    /// The request needs an open lease, a new id and an operation. `on_reply` never runs from within a call of Link.
    void call(v1::Request request, OnReply on_reply);
    void cancel(std::uint64_t lease, std::uint64_t id);
    /// Says that a final reply has reached the client, which will not ask for it again.
    void settle(std::uint64_t lease, std::uint64_t id) { connection_->settle(lease, id); }

    /// Runs the loop until the server knows that every lease is closed, or has been away for too long.
    void drain(EventLoop& loop);
    /// The leases that are open, or whose end the server has yet to hear of.
    [[nodiscard]] std::size_t lease_count() const { return leases_.size(); }
    [[nodiscard]] const Connection& connection() const { return *connection_; }

private:
    struct Call {
        v1::Request request;
        OnReply on_reply;
        std::chrono::milliseconds made;
        Connection::Alarm deadline;
    };
    struct Lease {
        v1::Client client;
        std::map<std::uint64_t, Call> calls;
        /// Calls that the client made through an earlier agent, and has not repeated yet.
        std::set<std::uint64_t> calls_to_repeat;
        OnReply on_message;
        std::uint64_t parent = 0;
        bool was_opened = false;
        bool closing = false;
    };

    [[nodiscard]] Call* find(std::uint64_t lease, std::uint64_t id);
    [[nodiscard]] std::uint64_t root_of(std::uint64_t lease) const;
    [[nodiscard]] std::vector<std::uint64_t> children_of(std::uint64_t lease) const;
    void repeat(std::uint64_t id);
    void send_open(std::uint64_t id, Lease& lease);
    void send_call(Call& call);
    void send_close(std::uint64_t lease);
    void send_cancel(std::uint64_t lease, std::uint64_t id);
    void repeat_everything();
    void forget_closed_leases();
    void replied(v1::Reply& reply);
    void finish(std::uint64_t lease, std::uint64_t id, const v1::Reply& reply);
    void fail_soon(Call& call, v1::Error::Code code, const std::string& message, std::chrono::milliseconds delay = {});
    void fail_all(v1::Error::Code code, const std::string& message);
    void watch_deadline(Call& call, std::chrono::milliseconds delay, bool is_last_chance);
    [[nodiscard]] bool any_call(bool (*matches)(const v1::Request&)) const;

    std::unique_ptr<Connection> connection_;
    std::map<std::uint64_t, Lease> leases_;
    /// A call has timed out without any reply from the server, and no reply has come since.
    bool server_is_unresponsive_ = false;
};

} // namespace rdv
