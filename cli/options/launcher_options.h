// Checks the options of `rdv run` or `rdv hold` against each other, and fills in their defaults.
#pragma once

#include <chrono>

#include "cli/options/arguments.h"

namespace rdv::cli {

/// `arguments` count members, and say in the policy whether the group is held. `all_ranks` is the size of the largest
/// world that the group can have, if that is known. The result lacks the group, the server and all that the job's
/// environment says. Throws UsageError, and warns of a likely mistake.
[[nodiscard]] launch::Options launcher_options(const LaunchArguments& arguments,
                                               std::optional<std::uint64_t> all_ranks);

/// How long before its time limit a job ends itself, so that its ranks get all the --grace that was asked for.
[[nodiscard]] std::chrono::milliseconds early_end(const launch::Options& options);

/// MPIEXEC_TIMEOUT, for StepOptions.run_limit_ms. Throws UsageError if it is no time.
[[nodiscard]] std::uint64_t run_limit_ms();

} // namespace rdv::cli
