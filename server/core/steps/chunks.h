// Files, stdin and output on their way from writers to readers. A chunk lives in its writer's call and
// never reaches the store, so a writer that is ahead of its readers waits.
#pragma once

#include "server/core/calls/calls.h"

namespace rdv::core {

class Chunks {
public:
    explicit Chunks(Calls& calls) : calls_(calls) {}

    void write(const v1::Request& request);
    void read(const v1::Request& request);
    /// Answers everybody who waits on one of the step's streams.
    void end_step(std::uint64_t step_id, const Body& error);

private:
    /// A step and the name of one of its streams.
    using Key = std::pair<std::uint64_t, std::string>;
    /// A chunk's source and number.
    using Label = std::pair<std::uint32_t, std::uint64_t>;
    struct Offered {
        CallId writer;
        Body reply;
        std::uint32_t readers = 0;
        std::set<LeaseId> taken_by;
    };
    struct Stream {
        /// By the number of their arrival.
        std::map<std::uint64_t, Offered> chunks;
        std::map<Label, std::uint64_t> arrivals;
        /// The ReadChunk calls that wait, because their leases have taken all the chunks.
        std::set<CallId> readers;
    };

    void take(Stream& stream, const Label& label, LeaseId reader);
    void drop_if_idle(const Key& key);

    Calls& calls_;
    std::map<Key, Stream> streams_;
    std::uint64_t arrivals_ = 0;
};

} // namespace rdv::core
