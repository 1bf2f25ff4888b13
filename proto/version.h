// The number by which rdv's processes tell whether they belong to one release. A client and its server exchange it in
// Greeting and Hello, and so do the library and its agent. Processes with different numbers do not work together.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace rdv {

inline constexpr std::uint32_t protocol_version = 3;

/// How each refusal begins: "`other` is of an earlier release of rdv than `self`, which is 0.3.0".
[[nodiscard]] inline std::string release_mismatch(std::string_view other, std::uint32_t others_protocol,
                                                  std::string_view self) {
    return std::string(other) + (others_protocol < protocol_version ? " is of an earlier" : " is of a later") +
           " release of rdv than " + std::string(self) + ", which is " RDV_VERSION;
}

} // namespace rdv
