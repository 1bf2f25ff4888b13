// The choice between sending every host all endpoints in MPI_Init, and letting each fetch those that it needs.
#pragma once

#include "launcher/placement/layout.h"
#include "launcher/process/rank_environment.h"

namespace rdv::launch {

enum class EndpointExchange { by_size, all, on_demand };

/// From RDV_ENDPOINTS. Throws std::invalid_argument for a word that it does not know.
[[nodiscard]] EndpointExchange endpoint_exchange(const Variables& variables);

[[nodiscard]] bool is_on_demand(EndpointExchange exchange, const Layout& layout);

} // namespace rdv::launch
