// `rdv submit --wait`.
#pragma once

#include <chrono>

#include "recipe.pb.h"
#include "transport/blocking_client.h"

namespace rdv::submit {

/// Reports progress and keeps the group full until it has ended, and returns the program's exit status.
/// Cancels the group, and throws, if it can no longer gather or has not within `timeout` (0: no limit).
[[nodiscard]] int wait_for_group(BlockingClient& client, const Recipe& recipe, std::chrono::milliseconds timeout);

} // namespace rdv::submit
