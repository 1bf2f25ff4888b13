// Makes heartbeats rarer as streams grow in number, so that the server never gets more than 200 a second.
//
// The time that is added between a stream's heartbeats is its *extension*. Leases last longer by the longest extension
// that any client has. That one is stored, because a client also takes that much longer to notice that the server has
// gone.
#pragma once

#include <map>
#include <unordered_map>

#include "server/core/context.h"

namespace rdv::core {

class Heartbeats {
public:
    explicit Heartbeats(Context& context) : context_(context) {}

    /// Takes the extension that the server's last run has stored. Call it before any lease is expected.
    void restore(const store::Records& records);
    /// Gives the stream the extension that suits the present number of streams.
    void heard_from(StreamId stream);
    void forget(StreamId stream);

private:
    void add_holder(Duration extension);
    void remove_holder(Duration extension);
    void note_longest();

    Context& context_;
    std::unordered_map<StreamId, Duration> extensions_;
    /// How many streams have each extension other than 0. The clients of the last run count as one.
    std::map<Duration, std::size_t> holders_;
    Alarm last_run_is_over_;
};

} // namespace rdv::core
