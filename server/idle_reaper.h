// Closes connections that have fallen silent, such as those that never open a stream.
//
// gRPC's own idle limit is not used. It keeps a timer for each connection, and with thousands of them its pool of timer
// threads grows by one every second.
#pragma once

#include <unordered_map>

#include "support/event_loop.h"

namespace rdv::server {

class IdleReaper {
public:
    using Limit = std::function<std::chrono::milliseconds()>;

    /// `longest_silence` is asked anew for each sweep.
    IdleReaper(EventLoop& loop, Limit longest_silence);

    /// Does not take ownership. The owner may close the socket at any time.
    void watch(int socket);

private:
    void sweep();

    Limit longest_silence_;
    std::unordered_map<int, std::uint64_t> cookies_;
    Timer timer_;
};

} // namespace rdv::server
