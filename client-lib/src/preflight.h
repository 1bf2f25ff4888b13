// Finds out, before a job waits for hours, whether its MPI will be able to connect.
#pragma once

#include "client-lib/src/collectives.h"

namespace rdv::client {

/// Throws an error that gives the cause and a remedy if this rank could not connect to another job.
void preflight(const Mpi& mpi);

/// The MPI's name, and whether it runs inside `rdv run`. Only jobs that agree on this can connect.
[[nodiscard]] std::string mpi_and_launcher(const Mpi& mpi);

} // namespace rdv::client
