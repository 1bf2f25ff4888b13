// The checks of a request that need none of the server's state: its names, its sizes, and the memory that is left.
#pragma once

#include "server/core/context.h"

namespace rdv::core {

/// Throws a Refusal.
void check_request(const v1::Request& request, const Budget& budget);

} // namespace rdv::core
