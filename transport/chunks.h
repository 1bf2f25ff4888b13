// Bulk data on its way through the server, in order and whole, at the pace of its slowest reader.
#pragma once

#include <map>

#include "transport/client.h"

namespace rdv {

/// Names a stream of chunks.
struct ChunkStream {
    std::uint64_t step_id = 0;
    std::string name;
    /// Not 0: reading fails once this lease has ended.
    std::uint64_t writer = 0;
};

using OnStreamError = std::function<void(const v1::Error&)>;

class ChunkWriter {
public:
    struct Recipients {
        std::uint32_t readers = 1;
        /// Not 0: writing fails once this lease has ended.
        std::uint64_t lease = 0;
    };

    /// `on_taken` runs each time that all readers have taken a chunk. After `on_error`, no chunk is in flight.
    ChunkWriter(Lease& lease, ChunkStream stream, std::uint32_t source, Recipients recipients, Action on_taken,
                OnStreamError on_error);

    void write(std::string data);
    /// With two chunks in flight, a reader can work on one while the other travels.
    [[nodiscard]] bool has_room() const { return in_flight_.size() < 2; }
    [[nodiscard]] bool all_taken() const { return in_flight_.empty(); }

private:
    Lease& lease_;
    ChunkStream stream_;
    std::uint32_t source_;
    Recipients recipients_;
    Action on_taken_;
    OnStreamError on_error_;
    std::uint64_t written_ = 0;
    std::map<std::uint64_t, Call> in_flight_;
};

/// Keep a reader until the step ends. After a restart of the server a writer may repeat its last chunk, and waits until
/// that is taken again.
class ChunkReader {
public:
    /// `on_chunk` gets each chunk once, and the next one only after take().
    ChunkReader(Lease& lease, ChunkStream stream, std::function<void(const v1::Chunk&)> on_chunk,
                OnStreamError on_error);

    void take();

private:
    Lease& lease_;
    ChunkStream stream_;
    std::function<void(const v1::Chunk&)> on_chunk_;
    OnStreamError on_error_;
    /// The source and number of the last chunk that was received.
    v1::Chunk last_;
    /// The newest number from each source.
    std::map<std::uint32_t, std::uint64_t> seen_;
    Call reading_;
};

} // namespace rdv
