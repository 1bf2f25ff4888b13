// What separately started jobs must agree on before MPI_Init to talk over a fast network. Does no I/O.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "batch/job.h"

namespace rdv {

using FabricSettings = std::map<std::string, std::string>;

/// The variables to set so that all jobs of `user` have one key on Omni-Path and PSM, where only endpoints with equal
/// keys can talk. Left to themselves, these take the key from the batch job or from mpirun. It leaves out what the
/// user has set. The group cannot be the key's source: the library learns its name only after MPI_Init.
[[nodiscard]] FabricSettings fabric_keys(const Environment& variable, unsigned user);

/// The same and more for a process that may be merged with other launches, each of which has a rank 0.
/// `open_mpi` is the version of the Open MPI that it has loaded, if any.
[[nodiscard]] FabricSettings settings_for_merging(const Environment& variable, unsigned user,
                                                  std::string_view open_mpi);

/// What may keep this job from reaching others, and only the site can change.
[[nodiscard]] std::optional<std::string> fabric_warning(const Environment& variable);

} // namespace rdv
