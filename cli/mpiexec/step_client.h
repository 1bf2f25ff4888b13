// `rdv mpiexec`: orders a step of a held group, and stands in for its ranks towards the shell. It carries their
// files, stdin, output and signals, and exits with their status.
#pragma once

#include <functional>

#include "launch.pb.h"
#include "launcher/options.h"

namespace rdv::launch {

struct CallerOptions {
    std::string uri;
    std::string group;
    /// Bounds the wait until the step starts. 0: no limit.
    std::uint64_t timeout_ms = 0;
    /// Without its settings.
    v1::Order order;
    /// Without the caller's lease.
    wire::Settings settings;
    bool forwards_stdin = true;
    /// Asked if the group of this name has ended: whether to wait for the next one.
    std::function<bool()> expects_next_group;
};

/// Returns the exit status. Once per process.
[[nodiscard]] int call_step(CallerOptions options);

} // namespace rdv::launch
