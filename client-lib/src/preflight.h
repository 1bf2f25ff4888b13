// Finds out, before a job waits for hours, whether its MPI will be able to connect.
#pragma once

#include "client-lib/src/collectives.h"

namespace rdv::client {

/// Throws the cause and the way out if this rank could not connect to another job.
void preflight(const Mpi& mpi);

/// The MPI and the way in. Only jobs that agree on it can connect.
[[nodiscard]] std::string way_in(const Mpi& mpi);

} // namespace rdv::client
