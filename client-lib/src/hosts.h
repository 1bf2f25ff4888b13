// What depends on the hosts that ranks run on. None of it needs the server.
#pragma once

#include "client-lib/src/collectives.h"

namespace rdv::client {

/// Collective over `comm`: its ranks on this rank's host.
[[nodiscard]] Comm split_by_host(const Mpi& mpi, int comm);

/// Collective over `ranks`: an index into the GPUs that this rank sees.
[[nodiscard]] int choose_device(const Collectives& ranks, bool share);

/// A fingerprint that is equal for two jobs if their launchers give the same numbers to the same hosts.
[[nodiscard]] std::string host_numbering(const std::vector<Process>& jobs_ranks);

/// Warns of this host's interfaces that have one of `addresses`, unless the user has told MPI which ones to use.
void warn_of_ambiguous_interfaces(const std::vector<std::string>& addresses);

} // namespace rdv::client
