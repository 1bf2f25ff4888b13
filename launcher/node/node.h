// The launcher: one job's presence on one host. It joins a group, runs the steps that the server gives it, and leaves.
#pragma once

#include "launcher/options.h"

namespace rdv::launch {

/// Returns the exit status. Once per process, which must not have threads yet.
[[nodiscard]] int run(Options options);

} // namespace rdv::launch
