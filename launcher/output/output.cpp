#include "launcher/output/output.h"

#include <algorithm>
#include <iterator>

#include <sys/stat.h>

#include "launcher/output/lines.h"
#include "support/descriptors.h"

namespace rdv::launch {
namespace {

bool stdout_is_stderr() {
    struct stat out {};
    struct stat err {};
    return ::fstat(STDOUT_FILENO, &out) == 0 && ::fstat(STDERR_FILENO, &err) == 0 && out.st_dev == err.st_dev &&
           out.st_ino == err.st_ino;
}

} // namespace

Output::Output(EventLoop& loop, bool label, Capture* capture) : loop_(loop), label_(label), capture_(capture) {}

Output::~Output() {
    restore_stderr();
}

std::array<Descriptor, 2> Output::add_rank(Rank rank) {
    std::array<Descriptor, 2> ends;
    for (std::size_t stream = 0; stream < ends.size(); ++stream) {
        auto pipe = make_pipe();
        sources_.at(stream).push_back(
            {std::move(pipe.reader), label_ ? rank_label(rank) : "", rank, /*is_stderr=*/stream == 1});
        ends.at(stream) = std::move(pipe.writer);
    }
    return ends;
}

void Output::start() {
    auto messages = make_pipe();
    sources_[1].push_back({std::move(messages.reader), "", std::nullopt, /*is_stderr=*/true});
    real_stderr_ = duplicate(STDERR_FILENO);
    // One relay to a file keeps its lines whole.
    if (stdout_is_stderr()) {
        std::ranges::move(sources_[1], std::back_inserter(sources_[0]));
        sources_[1].clear();
    }
    OutputRelay::Callbacks callbacks;
    if (capture_ != nullptr) {
        callbacks.on_lines = [this](Rank rank, bool is_stderr, std::string_view lines) {
            capture_->add(rank, is_stderr, lines);
        };
    }
    callbacks.on_finished = [this](int error) {
        loop_.post([this, error, alive = std::weak_ptr(alive_)] {
            if (!alive.expired()) {
                relay_finished(error);
            }
        });
    };
    for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
        if (auto& sources = sources_.at(fd == STDOUT_FILENO ? 0 : 1); !sources.empty()) {
            relays_.push_back(std::make_unique<OutputRelay>(duplicate(fd), std::move(sources), callbacks));
            ++open_relays_;
        }
    }
    ::dup2(messages.writer.get(), STDERR_FILENO);
}

void Output::relay_finished(int error) {
    error_ = error_ != 0 ? error_ : error;
    if (--open_relays_ == 0) {
        restore_stderr();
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
