// The client side of a step: it orders the step from a held group, and stands in for its ranks towards the shell. It
// carries their files, stdin, output and signals, and exits with their status.
#pragma once

#include "cli/mpiexec/order.h"

namespace rdv::cli {

struct StepClientOptions {
    std::string uri;
    std::string group;
    /// Bounds the wait until the step starts. 0: no limit.
    std::uint64_t timeout_ms = 0;
    StepOrder step;
    /// If the group of this name has ended, it waits for the next one even if that has not been submitted.
    bool awaits_next_group = false;
};

/// Returns the exit status. A process can call it only once.
[[nodiscard]] int run_step(StepClientOptions options);

} // namespace rdv::cli
