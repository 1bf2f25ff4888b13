// What separately started jobs must agree on before MPI_Init to talk over a fast network. Does no I/O.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "batch/job.h"

namespace rdv {

using FabricSettings = std::map<std::string, std::string>;

/// The variables that a rank needs if it has peers in other jobs, without those that the user has set. Most give all
/// jobs of `user` the same key on Omni-Path and PSM, where only endpoints with equal keys can talk. By default these
/// fabrics take the key from the batch job or from mpirun. The key cannot depend on the group, because the library
/// learns its name only after MPI_Init.
[[nodiscard]] FabricSettings settings_across_hosts(const Environment& variable, unsigned user);

/// settings_across_hosts(), and the settings that a process needs if it may be merged with other launches, each of
/// which has a rank 0. `open_mpi` is the version of the Open MPI that it has loaded, if any.
[[nodiscard]] FabricSettings settings_for_merging(const Environment& variable, unsigned user,
                                                  std::string_view open_mpi);

/// A warning if the site's network setup may keep this job from reaching others.
[[nodiscard]] std::optional<std::string> fabric_warning(const Environment& variable);

} // namespace rdv
