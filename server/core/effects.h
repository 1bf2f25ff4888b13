// What goes into the core, and what it asks the world around it to do.
#pragma once

#include <compare>
#include <memory>
#include <string>
#include <vector>

#include "proto/limits.h"
#include "server/core/agenda.h"
#include "server/store/store.h"

namespace rdv::core {

using LeaseId = std::uint64_t;
using StreamId = std::uint64_t;

struct CallId {
    LeaseId lease = 0;
    std::uint64_t id = 0;
    auto operator<=>(const CallId&) const = default;
};

/// A serialized rdv.v1.Reply without `calls`. All who get the same answer share it.
using Body = std::shared_ptr<const std::string>;

struct Settings {
    /// The silence that ends a lease, before any extension: see heartbeats.h.
    Duration lease = std::chrono::seconds(30);
    /// The time that a broken stream's leases have to be opened on another.
    Duration resume_grace = std::chrono::seconds(5);
    /// The silence that counts as the death of a running member, while most others are heard.
    Duration death_after = std::chrono::minutes(10);
    std::size_t memory_bytes = limits::default_memory_bytes;
    /// What the core stores outlasts a restart.
    bool keeps_state = true;
    /// rdv has started this server itself.
    bool autostarted = false;
    /// Where the last server ran, if it has most likely been killed together with the job that started it.
    std::string killed_host;
    std::string killed_job;

    [[nodiscard]] Duration heartbeat() const { return lease / 6; }
};

struct Delivery {
    enum class Kind {
        /// Says what a call waits for; may be dropped.
        progress,
        /// Can go out at once, because it depends on no change that has yet to be stored.
        immediate,
        /// Must wait until all changes so far are stored.
        after_store,
        /// Like after_store, but if storing fails the caller gets an error instead of waiting on.
        acknowledgement,
        /// Goes out when the server has stopped.
        after_stop,
    };
    StreamId stream = 0;
    CallId call;
    Body body;
    Kind kind = Kind::after_store;
    /// What this call's reply has beyond the shared body. Protobuf reads the two as one message.
    std::string suffix;

    [[nodiscard]] bool waits_for_store() const { return kind == Kind::after_store || kind == Kind::acknowledgement; }
};

struct RollCall {
    StreamId stream = 0;
    std::uint64_t number = 0;
};

/// From now on the stream's heartbeats are to be this much further apart than Settings::heartbeat.
struct Extension {
    StreamId stream = 0;
    Duration length{};
};

struct LogEntry {
    enum class Severity { detail, normal, warning };
    Severity severity = Severity::normal;
    std::string text;
};

struct Effects {
    std::vector<Delivery> deliveries;
    std::vector<RollCall> roll_calls;
    std::vector<Extension> extensions;
    /// The core has given these up; closing them makes their agents attach again.
    std::vector<StreamId> silent_streams;
    std::vector<LogEntry> log;
    bool stop_requested = false;
};

} // namespace rdv::core
