// A lease on the server, for commands that make one call after another.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "transport/client.h"

namespace rdv {

/// Replies may be errors; a call waits through restarts of the server.
class BlockingClient {
public:
    /// `timeout_ms` bounds each call that has no limit of its own. 0: no limit.
    BlockingClient(const std::string& uri, std::uint64_t timeout_ms)
        : link_(loop_, uri), lease_(link_), timeout_ms_(timeout_ms) {}
    BlockingClient(const BlockingClient&) = delete;
    BlockingClient& operator=(const BlockingClient&) = delete;
    /// Gives up what its lease owns at once.
    ~BlockingClient() {
        lease_.close();
        link_.drain();
    }

    void set_timeout(std::uint64_t timeout_ms) { timeout_ms_ = timeout_ms; }

    v1::Reply call(v1::Request request, std::optional<std::uint64_t> timeout_ms = {});
    /// Of everything if `group` is empty.
    [[nodiscard]] v1::Reply status(const std::string& group, std::optional<std::uint64_t> timeout_ms = {});
    /// HISTORY_DROPPED also if the server has restarted since the latest status.
    v1::Reply changes_after(std::uint64_t revision, std::optional<std::uint64_t> timeout_ms = {});

    /// Keeps a storm of changes from costing the server a snapshot for each.
    void pause(std::chrono::milliseconds length = std::chrono::milliseconds(200));

    /// For the caller's own callbacks, which run during calls and pauses.
    [[nodiscard]] EventLoop& loop() { return loop_; }
    [[nodiscard]] Lease& lease() { return lease_; }
    [[nodiscard]] bool is_interrupted() const { return is_interrupted_; }
    /// Until `resume`, pauses end at once and calls with CANCELLED.
    void interrupt() { is_interrupted_ = true; }
    void resume() { is_interrupted_ = false; }

private:
    EventLoop loop_;
    ServerLink link_;
    Lease lease_;
    std::uint64_t timeout_ms_;
    std::int64_t server_started_ms_ = 0;
    bool is_interrupted_ = false;
};

} // namespace rdv
