#include "launcher/output/chunk_pipes.h"

#include <thread>

#include "support/descriptors.h"

namespace rdv::launch {

Descriptor pipe_from(Descriptor input) {
    auto pipe = make_pipe();
    std::thread([input = std::move(input), output = std::move(pipe.writer)] {
        std::array<char, 65536> piece{};
        for (ssize_t count = 0; (count = TEMP_FAILURE_RETRY(::read(input.get(), piece.data(), piece.size()))) > 0 &&
                                write_all(output.get(), {piece.data(), static_cast<std::size_t>(count)});) {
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
