// Keeps MPI off an interface whose address other hosts of the group have too, as a container bridge's is.
// A rank that sends to such an address reaches its own host, and the MPI hangs or aborts.
#pragma once

#include <filesystem>
#include <optional>

#include "host/interfaces.h"
#include "support/variables.h"

namespace rdv {

struct HostNetwork {
    std::vector<Interface> interfaces;
    /// UCX takes only a complete list of the devices that it may use. So rdv sets none where there are RDMA devices,
    /// which the list would shut out.
    bool has_rdma = false;
    /// What Open MPI's parameter files say about interfaces, as the variables that would say the same.
    Variables open_mpi_files;
};

/// Looks at this host. `variables` are the ranks', and `mpi_library` is a path, or empty.
[[nodiscard]] HostNetwork host_network(const Variables& variables, const std::filesystem::path& mpi_library);

/// Adds a setting for each MPI, unless the user has made one. Returns a warning if an MPI may still use the interface.
[[nodiscard]] std::optional<std::string> avoid_addresses(const std::vector<std::string>& ambiguous,
                                                         const HostNetwork& network, Variables& variables);

} // namespace rdv
