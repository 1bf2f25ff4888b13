// What the PMIx library calls when a rank asks for something. Each call becomes an event for the launcher.
#pragma once

#include "launcher/pmix/library/values.h"

namespace rdv::launch::libpmix {

[[nodiscard]] pmix_server_module_t host_functions();

// These add the callbacks that have files of their own.
void serve_groups(pmix_server_module_t& functions);
void serve_queries(pmix_server_module_t& functions);
void serve_names(pmix_server_module_t& functions);
void serve_spawn(pmix_server_module_t& functions);

} // namespace rdv::launch::libpmix
