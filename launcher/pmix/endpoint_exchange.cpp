#include "launcher/pmix/endpoint_exchange.h"

#include <stdexcept>

#include "support/text.h"

namespace rdv::launch {
namespace {

/// The limit on hosts times ranks, above which endpoints are fetched on demand. docs/performance.md has the
/// measurement.
constexpr std::uint64_t most_endpoints_sent = std::uint64_t{1} << 24U;

} // namespace

EndpointExchange endpoint_exchange(const Variables& variables) {
    const auto given = variables.find("RDV_ENDPOINTS");
    if (given == variables.end() || given->second.empty()) {
        return EndpointExchange::by_size;
    }
    if (given->second != "all" && given->second != "on-demand") {
        throw std::invalid_argument("RDV_ENDPOINTS is " + in_quotes(given->second) +
                                    "; set it to all or on-demand, or unset it");
    }
    return given->second == "all" ? EndpointExchange::all : EndpointExchange::on_demand;
}

bool is_on_demand(EndpointExchange exchange, const Layout& layout) {
    return exchange == EndpointExchange::by_size ? std::uint64_t{layout.parts()} * layout.size() > most_endpoints_sent
                                                 : exchange == EndpointExchange::on_demand;
}

} // namespace rdv::launch
