// When schedulers end jobs.
#pragma once

#include <optional>

#include "client-lib/src/messages.h"

namespace rdv::client {

/// In milliseconds since the epoch; 0 where none is known.
struct Deadlines {
    /// The earliest of the group's jobs.
    std::uint64_t group = 0;
    std::uint64_t job = 0;
};

/// This job's, or under `rdv run` that of the group that this process was started in.
/// Elsewhere the first call may ask the scheduler, so only one process of a job should make it.
[[nodiscard]] std::uint64_t own_deadline();

/// At least 1 ms. Nothing for an unknown deadline.
[[nodiscard]] std::optional<Milliseconds> time_until(std::uint64_t deadline);

/// 0 or more, and infinity for an unknown deadline.
[[nodiscard]] double seconds_until(std::uint64_t deadline);

} // namespace rdv::client
