// `rdv run`: joins a group, waits for its seal, and runs this job's share of the ranks.
#pragma once

#include "launcher/options.h"

namespace rdv::launch {

/// Returns the exit status. Once per process, which must not have threads yet.
[[nodiscard]] int run(const Options& options);

} // namespace rdv::launch
