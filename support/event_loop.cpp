#include "support/event_loop.h"

#include <array>
#include <cerrno>
#include <deque>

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

struct EventLoop::State {
    asio::io_context context{1};
};

EventLoop::EventLoop() : state_(std::make_unique<State>()) {}

EventLoop::~EventLoop() = default;

void EventLoop::run_until(const std::function<bool()>& done) {
    state_->context.restart();
    const auto work = asio::make_work_guard(state_->context);
    while (!done()) {
        state_->context.run_one();
    }
}

void EventLoop::post(Action action) {
    asio::post(state_->context, std::move(action));
}

struct Timer::State {
    explicit State(EventLoop& event_loop) : loop(event_loop), timer(event_loop.state_->context) {}

    EventLoop& loop;
    asio::steady_timer timer;
    Action action;
    /// Counts the starts, so that a replaced wait whose handler was already queued does not run the new action.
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
    state_->timer.async_wait([fire](const error_code& cancelled) {
        if (!cancelled) {
            fire();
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
        stream.async_wait(type, [guarded = while_open(std::move(action))](const error_code&) { guarded(); });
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

Descriptor Channel::release() {
    return Descriptor(state_->stream.release());
}

Acceptor::Acceptor(EventLoop& loop, Descriptor listener, std::function<void(Descriptor)> on_connection,
                   std::function<void(const std::string&)> on_error)
    : listener_(loop, std::move(listener)), pause_(loop), on_connection_(std::move(on_connection)),
      on_error_(std::move(on_error)) {
    listener_.when_readable([this] { accept_next(); });
}

void Acceptor::accept_next() {
    Descriptor connection(::accept4(listener_.fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    const int cause = connection ? 0 : errno;
    if (cause == EMFILE || cause == ENFILE || cause == ENOMEM || cause == ENOBUFS) {
        pause_.start(std::chrono::milliseconds(200), [this] { accept_next(); });
        if (on_error_) {
            on_error_(std::generic_category().message(cause));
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
        : signals(event_loop.state_->context), on_signal(std::move(handler)) {}

    void wait() {
        signals.async_wait([weak = weak_from_this()](const error_code& error, int signal) {
            if (const auto self = weak.lock(); self && !error) {
                self->wait();
                self->on_signal(signal);
            }
        });
    }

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
