// Sets what merged jobs need on a fast network when the library is loaded, which is before MPI_Init reads it.
#include <cstdlib>

#include <dlfcn.h>
#include <unistd.h>

#include "client-lib/src/error.h"
#include "host/fabric.h"
#include "support/system.h"

namespace rdv::client {
namespace {

[[gnu::constructor]] void apply_fabric_settings() {
    guarded([] {
        if (environment("RDV_URI") && !environment("RDV_GROUP")) {
            const auto* open_mpi = static_cast<const char*>(::dlsym(RTLD_DEFAULT, "ompi_version_string"));
            for (const auto& [name, value] :
                 settings_for_merging(environment, ::getuid(), open_mpi != nullptr ? open_mpi : "")) {
                ::setenv(name.c_str(), value.c_str(), /*replace=*/1);
            }
        }
    });
}

} // namespace
} // namespace rdv::client
