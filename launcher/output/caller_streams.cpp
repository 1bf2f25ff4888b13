#include "launcher/output/caller_streams.h"

#include "support/descriptors.h"

namespace rdv::launch {

Descriptor CallerStreams::open_stdin() {
    auto pipe = make_pipe();
    std::vector<Descriptor> pipes;
    pipes.push_back(std::move(pipe.writer));
    input_.emplace(loop_, std::move(pipes), link_.lease(), ChunkStream{link_.id(), stdin_stream}, Action{});
    return std::move(pipe.reader);
}

std::array<Descriptor, 2> CallerStreams::open_output(std::uint64_t root, std::uint32_t source) {
    std::array<Descriptor, 2> ends;
    for (std::size_t stream = 0; stream < ends.size(); ++stream) {
        auto pipe = make_pipe();
        ends.at(stream) = std::move(pipe.writer);
        output_.emplace_back(loop_, std::move(pipe.reader), link_.lease(), ChunkStream{root, output_streams.at(stream)},
                             source, ChunkWriter::Recipients{.lease = caller_}, [this] {
                                 ++finished_;
                                 check_delivery();
                             });
    }
    return ends;
}

void CallerStreams::finish(Action on_delivered) {
    on_delivered_ = std::move(on_delivered);
    check_delivery();
}

void CallerStreams::check_delivery() {
    if (finished_ == output_.size() && on_delivered_) {
        std::exchange(on_delivered_, {})();
    }
}

} // namespace rdv::launch
