// What a launcher checks and says before it waits.
#pragma once

#include "launcher/options.h"
#include "launcher/process/rank_environment.h"

namespace rdv::launch {

/// Throws CannotStart or std::runtime_error for anything that would otherwise fail after the wait.
void check_before_the_wait(const Options& options, const Variables& variables);

/// Divides the thread count among the ranks where the scheduler has set it to the job's CPUs. Each rank would otherwise
/// start that many threads.
void divide_schedulers_threads(const Options& options, Variables& variables);

[[nodiscard]] v1::Request join_request(const Options& options);

} // namespace rdv::launch
