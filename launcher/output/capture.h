// Sends copies of the ranks' lines to the server, for `rdv logs`.
// One small call is under way at a time, so that a fence never queues behind output; when the ranks
// write faster than that, the oldest lines are dropped and counted.
#pragma once

#include <deque>
#include <mutex>
#include <string_view>

#include "launcher/placement/layout.h"
#include "transport/client.h"

namespace rdv::launch {

class Capture {
public:
    Capture(EventLoop& loop, Lease& member, std::uint64_t group_id, std::uint64_t step_id)
        : loop_(loop), member_(member), group_id_(group_id), step_id_(step_id), pause_(loop) {}

    /// Safe from any thread.
    void add(Rank rank, bool is_stderr, std::string_view lines);
    /// Stops pausing between calls.
    void hurry();
    /// For when nothing is added any more. `on_delivered` runs once the server has every line that was not dropped.
    void finish(Action on_delivered);

private:
    void send();

    EventLoop& loop_;
    Lease& member_;
    std::uint64_t group_id_;
    std::uint64_t step_id_;
    Call call_;
    Action on_delivered_;
    /// An action that `add` has posted to the loop checks this to learn whether the object still exists.
    const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
    Timer pause_;
    bool hurrying_ = false;

    std::mutex mutex_;
    std::deque<v1::OutputLine> queue_;
    std::size_t queued_bytes_ = 0;
    std::uint64_t dropped_ = 0;
    bool sending_ = false;
};

} // namespace rdv::launch
