// One server from its start to its end: it takes the state and a port, reports its URI, and serves.
#pragma once

#include "server/options.h"

namespace rdv::server {

/// Returns the exit status. Throws if the server cannot start.
[[nodiscard]] int serve(const Options& options);

} // namespace rdv::server
