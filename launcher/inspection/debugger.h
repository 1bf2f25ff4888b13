// Runs a debugger on a rank, for a user on another host.
#pragma once

#include <functional>

#include "inspection.pb.h"
#include "support/system.h"

namespace rdv::launch {

/// Gives it the frames of wire::DebuggerInput that come from `input`, and sends what it prints. When `input` ends, the
/// debugger is told to end, and leaves the process running. Returns its exit status. Throws std::runtime_error.
/// For a process without threads that has all signals blocked.
int run_debugger(const wire::Question::Debugger& request, const wire::Process& process, Descriptor input,
                 const std::function<void(const wire::Answer&)>& send);

} // namespace rdv::launch
