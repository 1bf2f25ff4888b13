// The launcher: one job's presence on one host. It joins a group, runs the steps that the server gives it, and leaves.
#pragma once

#include "launcher/options.h"
#include "transport/client.h"

namespace rdv::launch {

/// Starts something else that uses the launcher's connection. The result is destroyed when the job has left its group.
using Companion = std::function<std::shared_ptr<void>(EventLoop&, ServerLink&)>;

/// Returns the exit status. Once per process, which must not have threads yet.
[[nodiscard]] int run(Options options, const Companion& companion = {});

} // namespace rdv::launch
