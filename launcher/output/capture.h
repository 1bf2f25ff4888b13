// Sends copies of the ranks' lines to the server, for `rdv logs`.
// One small call is under way at a time, so that a fence never queues behind output; when the ranks
// write faster than that, the oldest lines are dropped and counted.
#pragma once

#include <deque>
#include <mutex>
#include <string_view>

#include "launcher/group.h"

namespace rdv::launch {

class Capture {
public:
    Capture(EventLoop& loop, Group& group) : loop_(loop), group_(group), pause_(loop) {}

    /// Safe from any thread.
    void add(Rank rank, bool is_stderr, std::string_view lines);
    /// Stops pausing between calls.
    void hurry();
    /// The server has every line that was not dropped.
    [[nodiscard]] bool delivered();

private:
    void send();

    EventLoop& loop_;
    Group& group_;
    Timer pause_;
    bool hurrying_ = false;

    std::mutex mutex_;
    std::deque<v1::OutputLine> queue_;
    std::size_t queued_bytes_ = 0;
    std::uint64_t dropped_ = 0;
    bool sending_ = false;
};

} // namespace rdv::launch
