#include "launcher/output/output.h"

#include <algorithm>
#include <iterator>

#include <sys/stat.h>

#include "launcher/output/lines.h"
#include "launcher/step/step_options.h"
#include "support/descriptors.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

bool stdout_is_stderr() {
    struct stat out {};
    struct stat err {};
    return ::fstat(STDOUT_FILENO, &out) == 0 && ::fstat(STDERR_FILENO, &err) == 0 && out.st_dev == err.st_dev &&
           out.st_ino == err.st_ino;
}

} // namespace

Output::Output(EventLoop& loop, Capture* capture, bool is_verbatim)
    : loop_(loop), capture_(capture), is_verbatim_(is_verbatim) {}

Output::~Output() {
    restore_stderr();
}

std::array<Descriptor, 2> Output::add_rank(Rank rank, const wire::StepOptions& options, const std::string& world) {
    const auto host = options.label_host() ? printable(host_name()) : "";
    const auto where = host + (host.empty() || world.empty() ? "" : ":") + world;
    const auto label = options.label_as_task()                   ? std::to_string(rank) + ": "
                       : options.label_host() || options.label() ? rank_label(rank, where)
                                                                 : "";
    const bool is_shown = shown_ranks(options).chooses(rank);
    if (is_shown) {
        labels_[rank] = label;
    }
    std::array<Descriptor, 2> ends;
    for (std::size_t stream = 0; stream < ends.size(); ++stream) {
        auto pipe = stream == 0 && !is_verbatim_ ? make_line_pipe() : make_pipe();
        sources_.at(stream).push_back({std::move(pipe.reader), label, rank, /*is_stderr=*/stream == 1,
                                       /*is_muted=*/!is_shown, is_verbatim_});
        ends.at(stream) = std::move(pipe.writer);
    }
    return ends;
}

std::array<Descriptor, 2> Output::add_pipes() {
    std::array<Descriptor, 2> ends;
    for (std::size_t stream = 0; stream < ends.size(); ++stream) {
        auto pipe = make_pipe();
        sources_.at(stream).push_back(
            {std::move(pipe.reader), "", std::nullopt, /*is_stderr=*/stream == 1, /*is_muted=*/false, is_verbatim_});
        ends.at(stream) = std::move(pipe.writer);
    }
    return ends;
}

void Output::add_pipes_for_lines() {
    for (std::size_t stream = 0; auto& end : add_pipes()) {
        added_lines_.at(stream++).emplace(loop_, std::move(end));
    }
}

bool Output::add_lines(Rank rank, bool is_stderr, std::string_view lines) {
    auto& channel = added_lines_.at(is_stderr ? 1 : 0);
    if (!channel || channel->unwritten_bytes() > LineSplitter::longest_line) {
        return false;
    }
    if (const auto label = labels_.find(rank); label != labels_.end()) {
        channel->write(LineMerger().merge(0, label->second, lines));
    }
    if (callbacks_.on_lines) {
        callbacks_.on_lines(rank, is_stderr, lines);
    }
    has_added_lines_ = true;
    return true;
}

bool Output::has_been_busy() {
    const auto busy = std::ranges::count_if(relays_, [](const auto& relay) { return relay->has_been_busy(); });
    return std::exchange(has_added_lines_, false) || busy > 0;
}

void Output::start() {
    add_pipes_for_lines();
    const auto messages = std::move(add_pipes()[1]);
    real_stderr_ = duplicate(STDERR_FILENO);
    // If both streams lead to one file, a single relay writes to it, so that their lines do not mix.
    if (stdout_is_stderr()) {
        std::ranges::move(sources_[1], std::back_inserter(sources_[0]));
        sources_[1].clear();
    }
    start_relays({duplicate(STDOUT_FILENO), duplicate(STDERR_FILENO)});
    ::dup2(messages.get(), STDERR_FILENO);
}

void Output::start(std::array<Descriptor, 2> streams) {
    add_pipes_for_lines();
    messages_.emplace(loop_, std::move(add_pipes()[1]));
    start_relays(std::move(streams));
}

void Output::tell(std::string_view text) {
    if (messages_) {
        messages_->write("rdv: " + printable(text) + "\n");
    } else {
        tell_user(text);
    }
}

void Output::start_relays(std::array<Descriptor, 2> streams) {
    OutputRelay::Callbacks callbacks;
    callbacks.captures = capture_ != nullptr;
    callbacks.on_lines = [this](Rank rank, bool is_stderr, std::string_view lines) {
        last_lines_.add(rank, is_stderr, lines, std::chrono::steady_clock::now());
        if (capture_ != nullptr) {
            capture_->add(rank, is_stderr, lines);
        }
    };
    callbacks.on_finished = [this](int error) { post([this, error] { relay_finished(error); }); };
    if (on_broken_pipe_) {
        callbacks.on_broken_pipe = [this](Rank rank) { post([this, rank] { on_broken_pipe_(rank); }); };
    }
    callbacks_ = callbacks;
    for (std::size_t stream = 0; stream < streams.size(); ++stream) {
        if (auto& sources = sources_.at(stream); !sources.empty()) {
            relays_.push_back(
                std::make_unique<OutputRelay>(std::move(streams.at(stream)), std::move(sources), callbacks));
            ++open_relays_;
        }
    }
}

void Output::post(Action action) {
    loop_.post([action = std::move(action), alive = std::weak_ptr(alive_)] {
        if (!alive.expired()) {
            action();
        }
    });
}

void Output::relay_finished(int error) {
    error_ = error_ != 0 ? error_ : error;
    if (--open_relays_ == 0) {
        restore_stderr();
        // This closes the streams.
        relays_.clear();
        messages_.reset();
        on_finished_(error_);
    }
}

void Output::finish(std::function<void(int)> on_finished) {
    on_finished_ = std::move(on_finished);
    for (const auto& relay : relays_) {
        relay->finish();
    }
}

void Output::restore_stderr() {
    if (real_stderr_) {
        ::dup2(real_stderr_.get(), STDERR_FILENO);
        real_stderr_.reset();
    }
}

} // namespace rdv::launch
