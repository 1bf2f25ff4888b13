// `rdv submit --wait`.
#pragma once

#include <chrono>

#include "cli/submit/registry.h"

namespace rdv::submit {

/// Reports progress and keeps the group full until it has ended, and returns the program's exit status.
/// Cancels the group, and throws, if it can no longer gather or has not within `timeout` (0: no limit).
[[nodiscard]] int wait_for_group(cli::Client& client, const Recipe& recipe, const Submission& submission,
                                 std::chrono::milliseconds timeout);

} // namespace rdv::submit
