#include "launcher/output/chunk_pipes.h"

#include <thread>

#include <poll.h>

#include "support/descriptors.h"

namespace rdv::launch {

Descriptor pipe_from(Descriptor input, std::function<void(int)> on_error) {
    auto pipe = make_pipe();
    std::thread([input = std::move(input), output = std::move(pipe.writer), on_error = std::move(on_error)] {
        std::array<char, 65536> piece{};
        for (;;) {
            const auto count = ::read(input.get(), piece.data(), piece.size());
            if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
                // Whoever shares the descriptor may have made it non-blocking.
                pollfd readable{input.get(), POLLIN, 0};
                ::poll(&readable, 1, -1);
            } else if (count <= 0 || !write_all(output.get(), {piece.data(), static_cast<std::size_t>(count)})) {
                // A terminal that hangs up gives an error too, and so does the stdin that nohup leaves.
                if (const int error = errno;
                    count < 0 && on_error && error != EBADF && ::isatty(input.get()) == 0 && errno == ENOTTY) {
                    on_error(error);
                }
                return;
            }
        }
    }).detach();
    return std::move(pipe.reader);
}

PipeSender::PipeSender(EventLoop& loop, Descriptor pipe, Lease& lease, ChunkStream stream, std::uint32_t source,
                       ChunkWriter::Recipients audience, Action on_finished)
    : pipe_(loop, std::move(pipe)), writer_(
                                        lease, std::move(stream), source, audience, [this] { go_on(); },
                                        [this](const v1::Error& /*error*/) {
                                            dropping_ = true;
                                            go_on();
                                        }),
      on_finished_(std::move(on_finished)) {
    const auto send = [this](std::string_view bytes) {
        ended_ = bytes.empty();
        if (!dropping_) {
            writer_.write(std::string(bytes));
        }
        go_on();
    };
    pipe_.read(send, [send] { send({}); });
}

void PipeSender::go_on() {
    writer_.has_room() ? pipe_.resume_reading() : pipe_.pause_reading();
    if (ended_ && writer_.all_taken() && on_finished_) {
        std::exchange(on_finished_, {})();
    }
}

PipeReceiver::PipeReceiver(EventLoop& loop, std::vector<Descriptor> pipes, Lease& lease, ChunkStream stream,
                           Action on_unread)
    : on_unread_(std::move(on_unread)),
      reader_(
          lease, std::move(stream), [this](const v1::Chunk& chunk) { receive(chunk); },
          [this](const v1::Error& /*error*/) { pipes_.clear(); }) {
    for (auto& pipe : pipes) {
        const auto source = static_cast<std::uint32_t>(pipes_.size());
        // Nothing can be read from a pipe's writing end, but the attempt reports when the other end is closed.
        pipes_.emplace_back(std::make_unique<Channel>(loop, std::move(pipe)))
            ->read([](std::string_view /*bytes*/) {},
                   [this, source] {
                       if (!on_unread_) {
                           return;
                       }
                       pipes_.at(source).reset();
                       if (writing_ == source) {
                           writing_.reset();
                           reader_.take();
                       }
                       on_unread_();
                   });
    }
}

void PipeReceiver::receive(const v1::Chunk& chunk) {
    auto index = chunk.source();
    auto data = chunk.data();
    if (shares_last_ && !pipes_.empty() && index >= pipes_.size() - 1) {
        index = static_cast<std::uint32_t>(pipes_.size() - 1);
        auto& lines = unfinished_[chunk.source()];
        data = data.empty() ? unfinished_.extract(chunk.source()).mapped().rest() : lines.add(data);
    } else if (index < pipes_.size() && data.empty()) {
        pipes_[index].reset();
    }
    if (index >= pipes_.size() || !pipes_[index] || data.empty()) {
        reader_.take();
        return;
    }
    writing_ = index;
    pipes_[index]->write(data, [this] {
        writing_.reset();
        reader_.take();
    });
}

} // namespace rdv::launch
