// Takes a process's backtrace with elfutils' eu-stack, or else with gdb.
#pragma once

#include <chrono>
#include <vector>

#include "inspection.pb.h"

namespace rdv::launch {

/// After this long the tool is killed.
inline constexpr std::chrono::seconds time_for_a_backtrace{60};

/// The main thread comes first. The process is stopped for a moment, and then left as it was.
/// Throws std::runtime_error with the reason why there is none. Safe from any thread.
[[nodiscard]] std::vector<wire::Thread> backtrace_of(const wire::Process& process, bool all_threads);

} // namespace rdv::launch
