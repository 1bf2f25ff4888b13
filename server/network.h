// Where the server listens, and which addresses it tells clients to try.
#pragma once

#include <optional>
#include <vector>

#include "proto/uri.h"
#include "support/system.h"

namespace rdv::server {

struct Listener {
    Descriptor socket;
    /// Numeric. "::" and "0.0.0.0" are every interface.
    Address address;
};

struct PortRange {
    std::uint16_t low = 0;
    std::uint16_t high = 0;

    [[nodiscard]] bool contains(std::uint16_t port) const { return low <= port && port <= high; }
};

/// An empty host is every interface, IPv4 and IPv6; port 0 is a free one. Throws std::system_error.
[[nodiscard]] Listener listen_on(const Address& address);
/// On the lowest port of the range that is free. Throws std::runtime_error if there is none.
[[nodiscard]] Listener listen_in(const std::string& host, PortRange ports);

/// Whether the address's host answers, within a second, that nothing listens on the port.
[[nodiscard]] bool refuses_connections(const Address& address);

/// This host's addresses at which `listener` can be reached, the likeliest first. They come from the
/// interfaces, never from the host's name, which often maps to a loopback address.
/// With `interfaces`, only theirs; throws std::runtime_error if one of them has none.
[[nodiscard]] std::vector<Address> addresses_of(const Address& listener, const std::vector<std::string>& interfaces);

} // namespace rdv::server
