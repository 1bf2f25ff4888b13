// The protocol of MPICH's hydra_nameserver. A message is a count of strings, then each string's length
// and bytes; ints are native, and a length counts the final NUL. An answer is one string, uncounted.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace rdv::server {

struct HydraRequest {
    enum class Verb { publish, unpublish, lookup };
    Verb verb = Verb::lookup;
    std::string name;
    std::string port;
};

/// Returns nothing while more bytes are needed. Throws std::runtime_error if they can never become a request.
[[nodiscard]] std::optional<HydraRequest> parse_hydra_request(std::string_view bytes);

[[nodiscard]] std::string hydra_answer(std::string_view text);

} // namespace rdv::server
