// Timers, sockets and signals on one thread. It wraps Boost.Asio, whose headers are slow to compile.
//
// Callbacks run one at a time, on the thread that is in run_until. Only post is for other threads. No callback runs
// from within the call that sets it, none runs after its object is destroyed, and a callback may destroy its own
// object.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "support/system.h"

namespace rdv {

using Action = std::function<void()>;

class EventLoop {
public:
    EventLoop();
    ~EventLoop();

    /// Runs callbacks, asleep in between, until one of them has made `done` true. Not from within a callback.
    void run_until(const std::function<bool()>& done);
    /// Safe from any thread.
    void post(Action action);

private:
    friend class Timer;
    friend class Channel;
    friend class SignalWatch;

    struct State;
    std::unique_ptr<State> state_;
};

class Timer {
public:
    explicit Timer(EventLoop& loop);
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer();

    /// Replaces what was set before.
    void start(std::chrono::milliseconds delay, Action action);
    void cancel();
    [[nodiscard]] bool pending() const;

private:
    struct State;
    std::shared_ptr<State> state_;
};

/// A socket or pipe, which it makes non-blocking. The program must ignore SIGPIPE.
class Channel {
public:
    Channel(EventLoop& loop, Descriptor descriptor);
    Channel(const Channel&) = delete;
    Channel& operator=(const Channel&) = delete;
    ~Channel();

    /// Calls `on_end` once, at the end of input or on an error.
    void read(std::function<void(std::string_view)> on_data, Action on_end);
    void pause_reading();
    void resume_reading();

    /// Queues the bytes. `on_written` runs once the kernel has them all, and never if writing fails.
    void write(std::string bytes, Action on_written = {});
    [[nodiscard]] std::size_t unwritten_bytes() const;

    /// Calls `action` once, when there is something to read. For descriptors that are not streams.
    void when_readable(Action action);
    [[nodiscard]] int fd() const;
    /// Gives the descriptor back. Nothing but destruction may follow.
    [[nodiscard]] Descriptor release();

private:
    struct State;
    std::shared_ptr<State> state_;
};

/// Accepts connections on a listening socket. When descriptors run out, it waits and goes on.
class Acceptor {
public:
    Acceptor(EventLoop& loop, Descriptor listener, std::function<void(Descriptor)> on_connection,
             std::function<void(const std::string&)> on_error = {});

private:
    void accept_next();

    Channel listener_;
    Timer pause_;
    std::function<void(Descriptor)> on_connection_;
    std::function<void(const std::string&)> on_error_;
};

/// Catches the signals for as long as it lives.
class SignalWatch {
public:
    SignalWatch(EventLoop& loop, const std::vector<int>& signals, std::function<void(int)> on_signal);
    SignalWatch(const SignalWatch&) = delete;
    SignalWatch& operator=(const SignalWatch&) = delete;
    ~SignalWatch();

private:
    struct State;
    std::shared_ptr<State> state_;
};

} // namespace rdv
