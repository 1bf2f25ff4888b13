// Closes connections that have fallen silent, such as those that never open a stream.
//
// gRPC's own idle limit keeps a timer for each connection, and with thousands of them its timers' pool gains a thread
// every second.
#pragma once

#include <unordered_map>

#include "support/event_loop.h"

namespace rdv::server {

class IdleReaper {
public:
    IdleReaper(EventLoop& loop, std::chrono::milliseconds longest_silence);

    /// The socket stays its owner's, who may close it at any time.
    void watch(int socket);

private:
    void sweep();

    std::chrono::milliseconds longest_silence_;
    std::unordered_map<int, std::uint64_t> cookies_;
    Timer timer_;
};

} // namespace rdv::server
