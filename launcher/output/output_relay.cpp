#include "launcher/output/output_relay.h"

#include <algorithm>
#include <climits>
#include <mutex>

#include <poll.h>
#include <sys/stat.h>

#include "launcher/output/lines.h"
#include "support/descriptors.h"

namespace rdv::launch {

class OutputRelay::Worker {
public:
    Worker(Descriptor stream, std::vector<Source> sources, Callbacks callbacks, Descriptor keep_going)
        : stream_(std::move(stream)), sources_(std::move(sources)), splitters_(sources_.size()),
          keep_going_(std::move(keep_going)), callbacks_(std::move(callbacks)),
          captures_(static_cast<bool>(callbacks_.on_lines)), is_terminal_(::isatty(stream_.get()) != 0) {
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

    /// Returns whether run() has come to its end.
    bool drop_callbacks() {
        const std::lock_guard lock(callbacks_mutex_);
        callbacks_ = {};
        return finished_;
    }

private:
    /// How long an unfinished line, such as a prompt, is kept from a terminal.
    static constexpr int prompt_delay_ms = 250;

    /// False when the relay has been told to finish and the pipes are empty.
    bool relay_what_is_ready() {
        std::vector<pollfd> watched;
        for (const auto& source : sources_) {
            watched.push_back({source.pipe.get(), POLLIN, 0});
        }
        watched.push_back({keep_going_.get(), POLLIN, 0});
        const bool holds_prompt = is_terminal_ && std::ranges::any_of(splitters_, &LineSplitter::holds_text);
        const int ready = ::poll(watched.data(), watched.size(), holds_prompt ? prompt_delay_ms : -1);
        for (std::size_t source = 0; source < sources_.size(); ++source) {
            if (ready == 0) {
                emit(source, splitters_[source].rest());
            } else if (watched[source].revents != 0) {
                relay(source);
            }
        }
        return ready != 1 || watched.back().revents == 0;
    }

    void relay(std::size_t source) {
        auto& pipe = sources_[source].pipe;
        const auto count = TEMP_FAILURE_RETRY(::read(pipe.get(), buffer_.data(), buffer_.size()));
        if (count > 0) {
            emit(source, splitters_[source].add({buffer_.data(), static_cast<std::size_t>(count)}));
        } else {
            emit(source, splitters_[source].rest());
        }
        // When the reader has gone, as `head` does, the rank gets the SIGPIPE that it would get alone.
        if (count <= 0 || (error_ == EPIPE && !captures_)) {
            pipe.reset();
        }
    }

    void emit(std::size_t source, const std::string& text) {
        if (const auto rank = sources_[source].rank; rank && !text.empty()) {
            const std::lock_guard lock(callbacks_mutex_);
            if (callbacks_.on_lines) {
                callbacks_.on_lines(*rank, sources_[source].is_stderr, text);
            }
        }
        write(merger_.merge(source, sources_[source].label, text));
    }

    /// Other launchers may write to the same pipe, so each write is whole lines that it takes at once.
    void write(std::string_view text) {
        while (!text.empty() && error_ == 0) {
            const auto piece = leading_lines(text, atomic_bytes_);
            error_ = write_all(stream_.get(), piece) ? 0 : errno;
            text.remove_prefix(piece.size());
        }
    }

    Descriptor stream_;
    std::vector<Source> sources_;
    std::vector<LineSplitter> splitters_;
    LineMerger merger_;
    Descriptor keep_going_;
    std::array<char, 65536> buffer_{};
    std::size_t atomic_bytes_ = PIPE_BUF;
    int error_ = 0;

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

OutputRelay::~OutputRelay() {
    finish();
    if (worker_->drop_callbacks()) {
        thread_.join();
    } else {
        thread_.detach();
    }
}

} // namespace rdv::launch
