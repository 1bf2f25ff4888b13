// One client of the server inside the `rdv` program: a lease, and calls on it.
// Finding the server, reconnecting and repeating calls happen underneath, unseen.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "rdv/v1/rdv.pb.h"
#include "support/event_loop.h"

namespace rdv {

class Link;
class Transport;

class Session {
public:
    using OnReply = std::function<void(const v1::Reply&)>;

    /// `uri` is what RDV_URI may hold; if it is garbled, every call ends with BAD_URI.
    /// Notices and progress go to stderr. Starts threads, so fork for a daemon before this.
    Session(EventLoop& loop, const std::string& uri, const std::string& program = program_name());
    Session(const Session&) = delete;
    Session& operator=(const Session&) = delete;
    ~Session();

    /// Fills in the lease and the id, and returns the id. `on_reply` gets the final reply, once, never
    /// from within this call, with fence blocks unpacked. Request.timeout_ms holds without a server too.
    std::uint64_t call(v1::Request request, OnReply on_reply = {});
    /// Runs the loop until the final reply has come. Not from within a callback.
    [[nodiscard]] v1::Reply call_and_wait(v1::Request request);
    /// The call ends with CANCELLED, unless its answer is already under way.
    void cancel(std::uint64_t id);

    /// Ends the lease and drops open calls. Runs the loop until the server knows, and has any
    /// LeaveGroup, or for a few seconds if it is away. Not from within a callback.
    void close();

    [[nodiscard]] std::uint64_t lease() const { return lease_; }
    /// The address at which the server was last reached, without its port; empty until then.
    [[nodiscard]] std::string server_address() const;

private:
    EventLoop& loop_;
    std::unique_ptr<Transport> transport_;
    std::unique_ptr<Link> link_;
    std::uint64_t lease_;
    std::uint64_t last_id_ = 0;
    bool closed_ = false;
};

/// This process, for rdv.v1.Client.
[[nodiscard]] v1::Client describe_process(const std::string& program);

/// This batch job as its scheduler describes it. Throws std::invalid_argument for a bad RDV_INDEX.
[[nodiscard]] v1::Job describe_job(std::uint32_t ranks);

} // namespace rdv
