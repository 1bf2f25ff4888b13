// Lets only a few new connections shake hands at a time, the newest first.
//
// A server that began thousands of handshakes at once would finish none before its client timed out, and would starve
// the clients that are connected. The newest connections are the furthest from their timeouts.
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
    /// Frees a handshake's slot once its client has opened a stream. `peer` is gRPC's address of the client, and ends
    /// in ":PORT".
    void finish(std::string_view peer);

private:
    void begin_next();

    EventLoop& loop_;
    Begin begin_;
    /// Connections whose first byte has yet to come, by their descriptors.
    std::map<int, Channel> unread_;
    std::vector<Descriptor> waiting_;
    /// The handshakes in progress, by the client's port, which is unique enough. Each timer frees the slot of a
    /// handshake that takes too long.
    std::map<std::int64_t, Timer> in_progress_;
};

} // namespace rdv::server
