// The server as code inside the `rdv` program sees it: a link, leases on the link, and calls on a lease.
// Finding the server, reconnecting and repeating calls happen underneath.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "rdv/v1/rdv.pb.h"
#include "support/event_loop.h"

namespace rdv {

class Link;
class Transport;

/// Gets the final reply, once, with fence blocks unpacked, and never from within the call that sets it.
/// It may destroy its own Call or Lease.
using OnReply = std::function<void(const v1::Reply&)>;

/// Must outlive its leases. Notices and progress go to stderr. It starts threads, so a daemon must fork before making
/// one.
class ServerLink {
public:
    /// For short commands of which many run in a row or at once. See agent_connection.h.
    struct ThroughAgent {};

    /// `uri` is what RDV_URI may hold; if it is garbled, every call ends with BAD_URI.
    ServerLink(EventLoop& loop, const std::string& uri);
    ServerLink(EventLoop& loop, const std::string& uri, ThroughAgent /*tag*/);
    /// For a process that simulates many hosts. Links that share a transport share its thread.
    ServerLink(std::shared_ptr<Transport> transport, const std::string& uri);
    ServerLink(const ServerLink&) = delete;
    ServerLink& operator=(const ServerLink&) = delete;
    ~ServerLink();

    /// Runs the loop until the server knows that all leases are closed, or has been away for a few seconds.
    /// Close the leases first. Not from within a callback.
    void drain();
    /// What keeps it from the server, in words that complete "waiting for ...". Empty if nothing does.
    [[nodiscard]] std::string trouble() const;
    /// The address at which the server was last reached, without its port; empty until then.
    [[nodiscard]] std::string server_address() const;

private:
    friend class Lease;

    EventLoop& loop_;
    std::shared_ptr<Transport> transport_;
    std::unique_ptr<Link> link_;
};

struct LeaseState;

/// Destroying it cancels the call, whose callback then never runs. It may outlive its Lease.
class Call {
public:
    Call() = default;
    Call(Call&& other) noexcept = default;
    Call& operator=(Call&& other) noexcept;
    ~Call();

    /// Its callback is still to run.
    [[nodiscard]] bool pending() const;

private:
    friend class Lease;
    Call(std::weak_ptr<LeaseState> lease, std::uint64_t id) : lease_(std::move(lease)), id_(id) {}

    std::weak_ptr<LeaseState> lease_;
    std::uint64_t id_ = 0;
};

/// Destroying a lease closes it.
class Lease {
public:
    /// Opens a lease with a random id.
    explicit Lease(ServerLink& link, const std::string& program = program_name());
    Lease(ServerLink& link, v1::Client client);
    /// Opens a child lease. It cannot have children, and is closed with its parent at the latest; see OpenLease.parent.
    Lease(Lease& parent, std::uint64_t id);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    [[nodiscard]] std::uint64_t id() const;

    /// Fills in the request's lease and id. Request.timeout_ms applies even while no server can be reached. A closed
    /// lease ignores calls.
    [[nodiscard]] Call call(v1::Request request, OnReply on_reply);
    /// Makes a call that is cancelled only when the lease closes.
    void send(v1::Request request, OnReply on_reply = {});
    /// Like send(), but leaves a fence's blocks packed. fence_result.h unpacks them.
    void send_for_blocks(v1::Request request, OnReply on_reply);
    /// Runs the loop until the final reply has come. Not from within a callback.
    [[nodiscard]] v1::Reply call_and_wait(v1::Request request);

    /// Ends the lease without running the loop. No callback runs afterwards. Calls without an answer are dropped,
    /// except that a LeaveGroup or ReportStep is still delivered.
    void close();

private:
    std::shared_ptr<LeaseState> state_;
};

/// This process, for rdv.v1.Client.
[[nodiscard]] v1::Client describe_process(const std::string& program);

/// This batch job as its scheduler describes it. Throws std::invalid_argument for a bad RDV_INDEX.
[[nodiscard]] v1::Job describe_job(std::uint32_t ranks);

} // namespace rdv
