// Asks hwloc and the kernel what the machine has.
#pragma once

#include <filesystem>

#include "launcher/placement/topology.h"

namespace rdv::launch {

/// This machine's, or one that `synthetic` describes in hwloc's words. It has no CPUs if hwloc fails.
/// The process must not have threads yet.
[[nodiscard]] Topology read_topology(const std::string& synthetic = "");

/// Those that this process may run on.
[[nodiscard]] CpuSet allowed_cpus();

/// The CPUs near each GPU, under each name that host/devices.h may have for it.
[[nodiscard]] std::map<std::string, CpuSet> cpus_near_devices(const std::filesystem::path& root = "/");

/// Confines this process to `cpus`, as far as it is allowed to use them. Does nothing if there are none.
void bind_process(const CpuSet& cpus);

} // namespace rdv::launch
