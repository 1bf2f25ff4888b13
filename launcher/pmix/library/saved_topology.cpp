#include "launcher/pmix/library/saved_topology.h"

#include <cstdlib>

#include <hwloc.h>
#include <pmix.h>
#include <unistd.h>

#include "support/system.h"

namespace rdv::launch::libpmix {

bool use_saved_topology(const std::filesystem::path& file) {
    if (environment("HWLOC_XMLFILE") || environment("HWLOC_SYNTHETIC")) {
        return true;
    }
    if (::access(file.c_str(), R_OK) != 0) {
        return false;
    }
    ::setenv("HWLOC_XMLFILE", file.c_str(), 1);
    ::setenv("HWLOC_THISSYSTEM", "1", 1);
    ::setenv("HWLOC_PLUGINS_PATH", "", 1);
    return true;
}

void save_topology(const std::filesystem::path& file) {
    const auto draft = file.string() + "." + std::to_string(::getpid());
    pmix_topology_t found{};
    if (PMIx_Load_topology(&found) == PMIX_SUCCESS &&
        hwloc_topology_export_xml(static_cast<hwloc_topology_t>(found.topology), draft.c_str(), 0) == 0) {
        std::error_code ignored;
        std::filesystem::rename(draft, file, ignored);
    }
}

} // namespace rdv::launch::libpmix
