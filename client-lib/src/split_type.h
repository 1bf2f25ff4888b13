// MPI_Comm_split_type for the MPICH family. Those MPIs know a host by its number, and each launch numbers its hosts
// from 0, so across launches they put ranks of different hosts together. librdvclient defines the function too, and
// splits by launch first. That gives what Open MPI gives: the ranks of this job on this host.
#pragma once

#include "client-lib/src/collectives.h"

namespace rdv::client {

/// Until this is called, and on Open MPI, MPI_Comm_split_type is the MPI's own.
void expect_other_launches(const Mpi& mpi);

} // namespace rdv::client
