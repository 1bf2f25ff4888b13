// This host's network interfaces.
#pragma once

#include <string>
#include <vector>

namespace rdv {

/// One address of an interface; an interface with several addresses appears once for each.
struct Interface {
    std::string name;
    /// Numeric, IPv4 or IPv6.
    std::string address;

    [[nodiscard]] bool is_ipv6() const { return address.find(':') != std::string::npos; }
    /// By its name, a bridge for containers or virtual machines. Those often have the same address on every host.
    [[nodiscard]] bool is_likely_bridge() const;
};

/// Those that are up. Throws std::system_error.
[[nodiscard]] std::vector<Interface> all_interfaces();

/// The same without loopback and link-local addresses.
[[nodiscard]] std::vector<Interface> network_interfaces();

} // namespace rdv
