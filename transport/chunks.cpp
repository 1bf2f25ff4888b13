#include "transport/chunks.h"

namespace rdv {

ChunkWriter::ChunkWriter(Lease& lease, ChunkStream stream, std::uint32_t source, Recipients recipients, Action on_taken,
                         OnStreamError on_error)
    : lease_(lease), stream_(std::move(stream)), source_(source), recipients_(recipients),
      on_taken_(std::move(on_taken)), on_error_(std::move(on_error)) {}

void ChunkWriter::write(std::string data) {
    v1::Request request;
    if (recipients_.lease != 0) {
        request.add_depends_on(recipients_.lease);
    }
    auto& write = *request.mutable_write_chunk();
    write.set_step_id(stream_.step_id);
    write.set_stream(stream_.name);
    write.set_readers(recipients_.readers);
    write.mutable_chunk()->set_source(source_);
    write.mutable_chunk()->set_number(++written_);
    write.mutable_chunk()->set_data(std::move(data));
    in_flight_[written_] = lease_.call(std::move(request), [this, number = written_](const v1::Reply& reply) {
        if (reply.has_error()) {
            in_flight_.clear();
            on_error_(reply.error());
        } else {
            in_flight_.erase(number);
            on_taken_();
        }
    });
}

ChunkReader::ChunkReader(Lease& lease, ChunkStream stream, std::function<void(const v1::Chunk&)> on_chunk,
                         OnStreamError on_error)
    : lease_(lease), stream_(std::move(stream)), on_chunk_(std::move(on_chunk)), on_error_(std::move(on_error)) {
    take();
}

void ChunkReader::take() {
    v1::Request request;
    if (stream_.writer != 0) {
        request.add_depends_on(stream_.writer);
    }
    auto& read = *request.mutable_read_chunk();
    read.set_step_id(stream_.step_id);
    read.set_stream(stream_.name);
    if (last_.number() != 0) {
        *read.mutable_taken() = last_;
    }
    reading_ = lease_.call(std::move(request), [this](const v1::Reply& reply) {
        if (reply.has_error()) {
            on_error_(reply.error());
            return;
        }
        last_.set_source(reply.chunk().source());
        last_.set_number(reply.chunk().number());
        if (auto& seen = seen_[last_.source()]; last_.number() > seen) {
            seen = last_.number();
            on_chunk_(reply.chunk());
        } else {
            take();
        }
    });
}

} // namespace rdv
