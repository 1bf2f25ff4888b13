#include "launcher/output/output_relay.h"

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdlib>
#include <mutex>

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>

#include "launcher/output/lines.h"

namespace rdv::launch {

Pipe make_line_pipe() {
    constexpr int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    Descriptor master(::posix_openpt(flags));
    Descriptor slave(master && ::unlockpt(master.get()) == 0 ? ::ioctl(master.get(), TIOCGPTPEER, flags) : -1);
    termios settings{};
    if (!slave || ::tcgetattr(slave.get(), &settings) != 0) {
        return make_pipe();
    }
    ::cfmakeraw(&settings);
    return ::tcsetattr(slave.get(), TCSANOW, &settings) == 0 ? Pipe{std::move(master), std::move(slave)} : make_pipe();
}

class OutputRelay::Worker {
public:
    Worker(Descriptor stream, std::vector<Source> sources, Callbacks callbacks, Descriptor keep_going)
        : stream_(std::move(stream)), sources_(std::move(sources)), splitters_(sources_.size()),
          closing_(sources_.size()), keep_going_(std::move(keep_going)), callbacks_(std::move(callbacks)),
          captures_(callbacks_.captures), is_terminal_(::isatty(stream_.get()) != 0) {
        struct stat facts {};
        if (::fstat(stream_.get(), &facts) == 0 && S_ISREG(facts.st_mode)) {
            atomic_bytes_ = LineSplitter::longest_line;
        }
    }

    void run() {
        while (relay_what_is_ready()) {
        }
        for (std::size_t source = 0; source < sources_.size(); ++source) {
            emit(source, splitters_[source].rest());
        }
        if (!sources_.front().label.empty()) {
            write(merger_.end_line());
        }
        const std::lock_guard lock(callbacks_mutex_);
        finished_ = true;
        if (callbacks_.on_finished) {
            callbacks_.on_finished(error_ == EPIPE ? 0 : error_);
        }
    }

    bool has_been_busy() { return has_read_.exchange(false) || is_writing_; }

    /// Returns whether run() has come to its end.
    bool drop_callbacks() {
        const std::lock_guard lock(callbacks_mutex_);
        callbacks_ = {};
        return finished_;
    }

private:
    using Clock = std::chrono::steady_clock;
    static constexpr std::chrono::seconds time_for_sigpipe{2};

    /// False when the relay has been told to finish and the pipes are empty.
    bool relay_what_is_ready() {
        std::vector<pollfd> watched;
        auto wake = Clock::time_point::max();
        for (std::size_t source = 0; source < sources_.size(); ++source) {
            watched.push_back({closing_[source] ? -1 : sources_[source].pipe.get(), POLLIN, 0});
            wake =
                std::min({wake, splitters_[source].due(is_terminal_).value_or(wake), closing_[source].value_or(wake)});
        }
        const bool is_kept_open = std::ranges::any_of(
            sources_, [](const Source& source) { return source.is_verbatim && source.rank && source.pipe; });
        watched.push_back({is_kept_open ? -1 : keep_going_.get(), POLLIN, 0});
        const auto wait = std::chrono::ceil<std::chrono::milliseconds>(wake - std::min(wake, Clock::now()));
        const int ready = ::poll(watched.data(), watched.size(),
                                 wake == Clock::time_point::max() ? -1 : static_cast<int>(wait.count()));
        const auto now = Clock::now();
        for (std::size_t source = 0; source < sources_.size(); ++source) {
            if (watched[source].revents != 0) {
                relay(source);
            }
            // Do not show an unfinished line while its pipe has more. The rank is only held up by the reader, and the
            // rest of the line is about to come.
            if (const auto due = splitters_[source].due(is_terminal_); due && *due <= now && !has_more(source)) {
                emit(source, splitters_[source].rest());
            }
            if (closing_[source].value_or(Clock::time_point::max()) <= now) {
                closing_[source].reset();
                sources_[source].pipe.reset();
            }
        }
        return ready != 1 || watched.back().revents == 0;
    }

    [[nodiscard]] bool has_more(std::size_t source) const {
        pollfd watched{sources_[source].pipe.get(), POLLIN, 0};
        return !closing_[source] && ::poll(&watched, 1, 0) > 0;
    }

    void relay(std::size_t source) {
        auto& pipe = sources_[source].pipe;
        const bool was_broken = error_ == EPIPE;
        const auto count = TEMP_FAILURE_RETRY(::read(pipe.get(), buffer_.data(), buffer_.size()));
        if (count <= 0) {
            emit(source, splitters_[source].rest());
            pipe.reset();
            return;
        }
        if (sources_[source].rank) {
            has_read_ = true;
        }
        const std::string_view bytes(buffer_.data(), static_cast<std::size_t>(count));
        emit(source, sources_[source].is_verbatim ? std::string(bytes) : splitters_[source].add(bytes, Clock::now()));
        // When the reader has gone, as `head` does, the rank gets the SIGPIPE that it would get alone.
        if (error_ != EPIPE || captures_) {
            return;
        }
        if (::isatty(pipe.get()) == 0) {
            pipe.reset();
        } else if (was_broken) {
            closing_[source] = Clock::now() + time_for_sigpipe;
            const std::lock_guard lock(callbacks_mutex_);
            if (callbacks_.on_broken_pipe) {
                callbacks_.on_broken_pipe(sources_[source].rank.value_or(0));
            }
        }
    }

    void emit(std::size_t source, const std::string& text) {
        if (const auto rank = sources_[source].rank; rank && !text.empty()) {
            const std::lock_guard lock(callbacks_mutex_);
            if (callbacks_.on_lines) {
                callbacks_.on_lines(*rank, sources_[source].is_stderr, text);
            }
        }
        if (!sources_[source].is_muted) {
            write(sources_[source].is_verbatim ? text : merger_.merge(source, sources_[source].label, text));
        }
    }

    /// Other launchers may write to the same pipe. So each write holds whole lines, and is small enough to be atomic.
    void write(std::string_view text) {
        while (!text.empty() && error_ == 0) {
            const auto piece = leading_lines(text, atomic_bytes_);
            is_writing_ = true;
            error_ = write_all(stream_.get(), piece) ? 0 : errno;
            is_writing_ = false;
            text.remove_prefix(piece.size());
        }
    }

    Descriptor stream_;
    std::vector<Source> sources_;
    std::vector<LineSplitter> splitters_;
    /// When a pseudo-terminal that is no longer read is to be closed.
    std::vector<std::optional<Clock::time_point>> closing_;
    LineMerger merger_;
    Descriptor keep_going_;
    std::array<char, 65536> buffer_{};
    std::size_t atomic_bytes_ = PIPE_BUF;
    int error_ = 0;
    std::atomic<bool> has_read_ = false;
    std::atomic<bool> is_writing_ = false;

    std::mutex callbacks_mutex_;
    Callbacks callbacks_;
    bool finished_ = false;
    bool captures_;
    bool is_terminal_;
};

OutputRelay::OutputRelay(Descriptor stream, std::vector<Source> sources, Callbacks callbacks) {
    auto keep_going = make_pipe();
    keep_going_ = std::move(keep_going.writer);
    worker_ = std::make_shared<Worker>(std::move(stream), std::move(sources), std::move(callbacks),
                                       std::move(keep_going.reader));
    thread_ = std::thread([worker = worker_] { worker->run(); });
}

bool OutputRelay::has_been_busy() {
    return worker_->has_been_busy();
}

OutputRelay::~OutputRelay() {
    finish();
    if (worker_->drop_callbacks()) {
        thread_.join();
    } else {
        thread_.detach();
    }
}

} // namespace rdv::launch
