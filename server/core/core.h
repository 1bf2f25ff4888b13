// All of the server's shared state. It does no I/O and reads no clock: messages and the time go in,
// effects and changes for the store come out.
#pragma once

#include "rdv/v1/rdv.pb.h"
#include "server/core/effects.h"

namespace rdv::core {

class Core {
public:
    /// Revisions continue after `revision`. Throws std::runtime_error if a record is damaged.
    Core(const Settings& settings, Time now, std::uint64_t revision, const store::Records& records);
    Core(const Core&) = delete;
    Core& operator=(const Core&) = delete;
    ~Core();

    /// Call it before anything else that happens at `now`.
    void advance_to(Time now);
    /// Like advance_to, after a time in which the server did not listen. That time does not count as any client's
    /// silence.
    void wake_at(Time now);
    [[nodiscard]] std::optional<Time> next_alarm() const;

    /// From a stream that has shown the secret. The hello and the heartbeat are left to the caller.
    void receive(StreamId stream, const v1::Upstream& message);
    void stream_broke(StreamId stream);
    /// Answers every waiting call with STOPPED. Nothing but taking the effects may follow.
    void stop(const std::string& why);

    [[nodiscard]] Effects take_effects();
    [[nodiscard]] bool has_changes() const;
    [[nodiscard]] store::Changes take_changes();
    void changes_stored();

    [[nodiscard]] v1::Status status(const std::string& only_group = "") const;
    [[nodiscard]] std::uint64_t revision() const;
    /// The silence that ends a lease at present. It grows with the number of streams.
    [[nodiscard]] Duration lease_period() const;
    [[nodiscard]] bool has_waiting_calls() const;
    /// Whether a member of a running group is in contact from another host than this one.
    [[nodiscard]] bool hears_member_on_other_host(const std::string& host) const;

private:
    struct Parts;
    std::unique_ptr<Parts> parts_;
};

} // namespace rdv::core
