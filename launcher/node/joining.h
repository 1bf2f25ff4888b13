// What a launcher checks and says before it waits.
#pragma once

#include "launcher/options.h"
#include "launcher/process/rank_environment.h"

namespace rdv::launch {

/// Throws CannotStart or std::runtime_error for anything that would otherwise fail after the wait.
void check_before_the_wait(const Options& options, const Variables& variables);

/// Some schedulers set the thread count to a job's CPUs, with which each of its ranks would start that many.
void divide_schedulers_threads(const Options& options, Variables& variables);

[[nodiscard]] v1::Request join_request(const Options& options);

} // namespace rdv::launch
