#include "support/event_loop.h"

#include <array>
#include <atomic>
#include <cerrno>
#include <deque>
#include <mutex>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <sys/socket.h>
#include <unistd.h>

namespace rdv {

namespace asio = boost::asio;
using boost::system::error_code;

/// Asio's handlers only queue callbacks. Whoever has the turn runs them: the loop's own thread, or while that sleeps
/// in Asio, a guest.
struct EventLoop::State {
    /// Marks this thread as the one that runs the callbacks.
    class Running {
    public:
        explicit Running(const State& state) : outer_(std::exchange(running_here, &state)) {}
        Running(const Running&) = delete;
        Running& operator=(const Running&) = delete;
        ~Running() { running_here = outer_; }

    private:
        const State* outer_;
    };

    /// True if nothing was queued before.
    bool queue(Action action) {
        const std::lock_guard lock(queue_mutex);
        queued.push_back(std::move(action));
        return queued.size() == 1;
    }

    [[nodiscard]] std::size_t backlog() {
        const std::lock_guard lock(queue_mutex);
        return queued.size();
    }

    void wake() {
        asio::post(context, [] {});
    }

    /// Runs callbacks until none is left, the run is over, or it is time to look for new input.
    void run_queued() {
        constexpr int most_passes = 8; // Enough for a request and its answer.
        for (int pass = 0; pass < most_passes; ++pass) {
            for (auto count = backlog(); count > 0 && !(*done)(); --count) {
                std::unique_lock lock(queue_mutex);
                const auto action = std::move(queued.front());
                queued.pop_front();
                lock.unlock();
                action();
            }
        }
    }

    static inline thread_local const State* running_here = nullptr;

    asio::io_context context{1};
    std::mutex queue_mutex;
    std::deque<Action> queued;

    std::mutex turn;
    /// The loop's thread is inside Asio. Once it is out, no guest takes the turn ahead of it.
    std::atomic<bool> asleep = false;
    const std::function<bool()>* done = nullptr;
    /// What a callback threw on a guest's thread.
    std::exception_ptr failure;
};

EventLoop::EventLoop() : state_(std::make_unique<State>()) {}

EventLoop::~EventLoop() = default;

void EventLoop::run_until(const std::function<bool()>& done) {
    auto& state = *state_;
    state.context.restart();
    const auto work = asio::make_work_guard(state.context);
    const State::Running running(state);
    std::unique_lock turn(state.turn);
    state.done = &done;
    for (state.run_queued(); !done(); state.run_queued()) {
        if (state.backlog() == 0) {
            state.asleep = true;
            turn.unlock();
            state.context.run_one();
            state.asleep = false;
            turn.lock();
        }
        if (state.failure) {
            std::rethrow_exception(std::exchange(state.failure, nullptr));
        }
        state.context.poll();
    }
}

void EventLoop::post(Action action) {
    if (state_->queue(std::move(action)) && State::running_here != state_.get()) {
        state_->wake();
    }
}

void EventLoop::run_or_post(Action action) {
    auto& state = *state_;
    std::unique_lock turn(state.turn, std::try_to_lock);
    if (!turn || !state.asleep || state.failure) {
        post(std::move(action));
        return;
    }
    state.queue(std::move(action));
    try {
        const State::Running running(state);
        state.run_queued();
        if (state.backlog() == 0 && !(*state.done)()) {
            return;
        }
    } catch (...) {
        state.failure = std::current_exception();
    }
    turn.unlock();
    state.wake();
}

struct Timer::State {
    explicit State(EventLoop& event_loop) : loop(event_loop), timer(event_loop.state_->context) {}

    EventLoop& loop;
    asio::steady_timer timer;
    Action action;
    /// Tells a wait that had already expired when it was replaced from the current one.
    std::uint64_t generation = 0;
};

Timer::Timer(EventLoop& loop) : state_(std::make_shared<State>(loop)) {}

Timer::~Timer() = default;

void Timer::start(std::chrono::milliseconds delay, Action action) {
    state_->action = std::move(action);
    const auto fire = [weak = std::weak_ptr(state_), generation = ++state_->generation] {
        const auto state = weak.lock();
        if (state && state->generation == generation) {
            std::exchange(state->action, {})();
        }
    };
    if (delay.count() <= 0) {
        state_->loop.post(fire);
        return;
    }
    state_->timer.expires_after(delay);
    state_->timer.async_wait([&loop = state_->loop, fire](const error_code& cancelled) {
        if (!cancelled) {
            loop.post(fire);
        }
    });
}

void Timer::cancel() {
    ++state_->generation;
    state_->action = {};
    state_->timer.cancel();
}

bool Timer::pending() const {
    return static_cast<bool>(state_->action);
}

struct Channel::State : std::enable_shared_from_this<State> {
    struct Piece {
        std::string bytes;
        std::size_t written = 0;
        Action on_written;
    };

    State(EventLoop& event_loop, int fd) : loop(event_loop), stream(event_loop.state_->context, fd) {
        stream.non_blocking(true);
    }

    [[nodiscard]] Action while_open(Action action) {
        return [self = shared_from_this(), action = std::move(action)] {
            if (self->stream.is_open()) {
                action();
            }
        };
    }

    void wait(asio::posix::descriptor_base::wait_type type, Action action) {
        stream.async_wait(type, [&event_loop = loop, guarded = while_open(std::move(action))](
                                    const error_code&) mutable { event_loop.post(std::move(guarded)); });
    }

    void await_input() {
        if (paused || awaiting_input || !on_end || !stream.is_open()) {
            return;
        }
        awaiting_input = true;
        wait(asio::posix::descriptor_base::wait_read, [this] {
            awaiting_input = false;
            if (!paused) {
                read_some();
            }
        });
    }

    void read_some() {
        // On the stack, so that an idle channel holds no buffer.
        std::array<char, 65536> buffer;
        const auto count = ::read(stream.native_handle(), buffer.data(), buffer.size());
        if (count > 0) {
            on_data({buffer.data(), static_cast<std::size_t>(count)});
        } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
            std::exchange(on_end, {})();
        }
        await_input();
    }

    void write_some() {
        while (!outgoing.empty()) {
            auto& piece = outgoing.front();
            const auto count =
                ::write(stream.native_handle(), piece.bytes.data() + piece.written, piece.bytes.size() - piece.written);
            if (count >= 0) {
                piece.written += static_cast<std::size_t>(count);
                unwritten -= static_cast<std::size_t>(count);
                if (piece.written == piece.bytes.size()) {
                    if (piece.on_written) {
                        loop.post(while_open(std::move(piece.on_written)));
                    }
                    outgoing.pop_front();
                }
            } else if (errno == EAGAIN || errno == EINTR) {
                wait(asio::posix::descriptor_base::wait_write, [this] { write_some(); });
                return;
            } else {
                outgoing.clear();
                unwritten = 0;
                // Reading finds the end of the stream, and reports it.
                paused = false;
                await_input();
            }
        }
    }

    EventLoop& loop;
    asio::posix::stream_descriptor stream;
    std::function<void(std::string_view)> on_data;
    Action on_end;
    bool paused = false;
    bool awaiting_input = false;
    std::deque<Piece> outgoing;
    std::size_t unwritten = 0;
};

Channel::Channel(EventLoop& loop, Descriptor descriptor)
    : state_(std::make_shared<State>(loop, descriptor.release())) {}

Channel::~Channel() {
    error_code ignored;
    state_->stream.close(ignored);
}

void Channel::read(std::function<void(std::string_view)> on_data, Action on_end) {
    state_->on_data = std::move(on_data);
    state_->on_end = std::move(on_end);
    state_->await_input();
}

void Channel::pause_reading() {
    state_->paused = true;
}

void Channel::resume_reading() {
    state_->paused = false;
    state_->await_input();
}

void Channel::write(std::string bytes, Action on_written) {
    state_->unwritten += bytes.size();
    state_->outgoing.push_back({std::move(bytes), 0, std::move(on_written)});
    if (state_->outgoing.size() == 1) {
        state_->write_some();
    }
}

std::size_t Channel::unwritten_bytes() const {
    return state_->unwritten;
}

void Channel::when_readable(Action action) {
    state_->wait(asio::posix::descriptor_base::wait_read, std::move(action));
}

int Channel::fd() const {
    return state_->stream.native_handle();
}

Acceptor::Acceptor(EventLoop& loop, Descriptor listener, std::function<void(Descriptor)> on_connection,
                   std::function<void(const std::string&)> on_trouble)
    : listener_(loop, std::move(listener)), pause_(loop), on_connection_(std::move(on_connection)),
      on_trouble_(std::move(on_trouble)) {
    listener_.when_readable([this] { accept_next(); });
}

void Acceptor::accept_next() {
    Descriptor connection(::accept4(listener_.fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    const int cause = connection ? 0 : errno;
    if (cause == EMFILE || cause == ENFILE || cause == ENOMEM || cause == ENOBUFS) {
        pause_.start(std::chrono::milliseconds(200), [this] { accept_next(); });
        if (on_trouble_) {
            on_trouble_(std::generic_category().message(cause));
        }
        return;
    }
    listener_.when_readable([this] { accept_next(); });
    if (connection) {
        const auto on_connection = on_connection_;
        on_connection(std::move(connection));
    }
}

struct SignalWatch::State : std::enable_shared_from_this<State> {
    State(EventLoop& event_loop, std::function<void(int)> handler)
        : loop(event_loop), signals(event_loop.state_->context), on_signal(std::move(handler)) {}

    void wait() {
        signals.async_wait([&event_loop = loop, weak = weak_from_this()](const error_code& error, int signal) {
            event_loop.post([weak, error, signal] {
                const auto self = weak.lock();
                if (self && !error) {
                    self->wait();
                    self->on_signal(signal);
                }
            });
        });
    }

    EventLoop& loop;
    asio::signal_set signals;
    std::function<void(int)> on_signal;
};

SignalWatch::SignalWatch(EventLoop& loop, const std::vector<int>& signals, std::function<void(int)> on_signal)
    : state_(std::make_shared<State>(loop, std::move(on_signal))) {
    for (const int signal : signals) {
        state_->signals.add(signal);
    }
    state_->wait();
}

SignalWatch::~SignalWatch() = default;

} // namespace rdv
