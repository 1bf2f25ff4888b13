#include <stdexcept>

#include "server/front/hydra_protocol.h"
#include "tests/fuzz/fuzz.h"

void rdv::fuzz::try_input(std::string_view input) {
    std::optional<server::HydraRequest> whole;
    try {
        whole = server::parse_hydra_request(input);
    } catch (const std::runtime_error&) {
        return;
    }
    // The start of bytes that were not refused is not refused either: nothing is caught here.
    if (const auto early = server::parse_hydra_request(input.substr(0, input.size() / 2))) {
        require(whole && early->verb == whole->verb && early->name == whole->name && early->port == whole->port,
                "later bytes do not change a request");
    }
    if (whole) {
        require(whole->name.size() + whole->port.size() < input.size(), "a request holds only what was sent");
    }
}
