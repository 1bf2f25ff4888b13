// Lets only a few new connections shake hands at a time, the newest first.
//
// A server that began thousands of handshakes at once would finish none before its caller gave up, and would starve
// the clients that it has. The newest callers have the most patience left.
#pragma once

#include <map>
#include <string_view>

#include "support/event_loop.h"

namespace rdv::server {

class HandshakeQueue {
public:
    /// Gets a connection whose turn has come, and its first byte, which is still unread.
    using Begin = std::function<void(Descriptor, char)>;

    HandshakeQueue(EventLoop& loop, Begin begin);

    void add(Descriptor connection);
    /// A stream has been opened. `peer` ends in the caller's port, after a colon.
    void finish(std::string_view peer);

private:
    void begin_next();

    EventLoop& loop_;
    Begin begin_;
    /// Connections whose first byte has yet to come, by their descriptors.
    std::map<int, Channel> unread_;
    std::vector<Descriptor> waiting_;
    /// By the callers' ports, which tell them apart well enough. Each runs until its handshake is taken to have failed.
    std::map<std::int64_t, Timer> under_way_;
};

} // namespace rdv::server
