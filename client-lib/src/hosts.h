// What depends on the hosts that ranks run on. None of it needs the server.
#pragma once

#include "client-lib/src/collectives.h"
#include "support/variables.h"

namespace rdv::client {

/// Collective over `comm`: its ranks on this rank's host.
[[nodiscard]] Comm split_by_host(const Mpi& mpi, int comm);

/// Collective over `ranks`: an index into the GPUs that this rank sees.
[[nodiscard]] int choose_device(const Collectives& ranks, bool share);

/// The variables that keep MPI off this host's container bridges. MPI chooses its interfaces before the other hosts are
/// known, so these go by the interfaces' names.
[[nodiscard]] Variables settings_against_bridges();

/// Warns of this host's interfaces that have one of `addresses`, unless MPI has been told which ones to use.
void warn_of_ambiguous_interfaces(const std::vector<std::string>& addresses);

} // namespace rdv::client
