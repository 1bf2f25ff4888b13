#include "client-lib/src/fabric_settings.h"

#include <cstdlib>

#include <unistd.h>

#include "client-lib/src/error.h"
#include "client-lib/src/hosts.h"
#include "host/fabric.h"
#include "support/system.h"

namespace rdv::client {
namespace {

[[gnu::constructor]] void apply_when_loaded() {
    guarded([] {
        if (environment("RDV_URI") && !environment("RDV_GROUP")) {
            apply_fabric_settings("");
        }
    });
}

} // namespace

void apply_fabric_settings(std::string_view open_mpi) {
    auto settings = settings_for_merging(environment, ::getuid(), open_mpi);
    settings.merge(settings_against_bridges());
    for (const auto& [name, value] : settings) {
        ::setenv(name.c_str(), value.c_str(), /*replace=*/1);
    }
}

} // namespace rdv::client
