// Sets the variables that merged jobs need for their network, before MPI_Init reads them. Loading the library does so.
#pragma once

#include <string_view>

namespace rdv::client {

/// `open_mpi` is the version of the Open MPI that is about to start, or empty.
void apply_fabric_settings(std::string_view open_mpi);

} // namespace rdv::client
