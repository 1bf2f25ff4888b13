#include "server/network.h"

#include <algorithm>
#include <array>
#include <memory>

#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/time.h>

#include "host/interfaces.h"
#include "support/text.h"

namespace rdv::server {
namespace {

constexpr std::size_t most_advertised = 8;

using AddressList = std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)>;

AddressList look_up(const Address& address) {
    const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    const int status = ::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
    return {status == 0 ? found : nullptr, ::freeaddrinfo};
}

Address numeric(const sockaddr* address) {
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{};
    const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    ::getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
    return {host.data(), static_cast<std::uint16_t>(parse_integer(port.data()).value_or(0))};
}

/// Lower is tried first.
int preference(const Interface& interface) {
    if (Address{interface.address}.is_loopback()) {
        return 4;
    }
    return (interface.is_likely_bridge() ? 2 : 0) + (interface.is_ipv6() ? 1 : 0);
}

/// The likeliest first.
std::vector<Interface> usable_interfaces(const Address& listener) {
    auto usable = all_interfaces();
    std::erase_if(usable, [&](const Interface& interface) {
        return interface.address == "::1" || Address{interface.address}.is_link_local() ||
               (interface.is_ipv6() && !listener.is_ipv6());
    });
    std::ranges::stable_sort(usable, {}, preference);
    return usable;
}

} // namespace

Listener listen_on(const Address& address) {
    if (address.host.empty()) {
        const bool has_ipv6 = static_cast<bool>(Descriptor(::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)));
        return listen_on({has_ipv6 ? "::" : "0.0.0.0", address.port});
    }
    const auto found = look_up(address);
    if (!found) {
        throw std::runtime_error(fmt::format("cannot listen on {}: no such host", address.text()));
    }
    Descriptor socket(::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int on = 1;
    const int off = 0;
    ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    ::setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    sockaddr_storage bound{};
    socklen_t size = sizeof bound;
    // The kernel cuts the backlog down to net.core.somaxconn.
    constexpr int backlog = 65535;
    if (!socket || ::bind(socket.get(), found->ai_addr, found->ai_addrlen) != 0 ||
        ::listen(socket.get(), backlog) != 0 ||
        ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&bound), &size) != 0) {
        throw_errno("cannot listen on " + address.text());
    }
    return {std::move(socket), numeric(reinterpret_cast<sockaddr*>(&bound))};
}

Listener listen_in(const std::string& host, PortRange ports) {
    for (unsigned port = ports.low; port <= ports.high; ++port) {
        try {
            return listen_on({host, static_cast<std::uint16_t>(port)});
        } catch (const std::system_error& error) {
            if (error.code() != std::errc::address_in_use && error.code() != std::errc::permission_denied) {
                throw;
            }
        }
    }
    throw std::runtime_error(
        fmt::format("no port from {} to {} is free on {}; give a wider --port-range or RDV_PORT_RANGE", ports.low,
                    ports.high, host_name()));
}

bool refuses_connections(const Address& address) {
    const auto found = look_up(address);
    if (!found) {
        return false;
    }
    const Descriptor socket(::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const timeval timeout{.tv_sec = 1, .tv_usec = 0};
    ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    return ::connect(socket.get(), found->ai_addr, found->ai_addrlen) != 0 && errno == ECONNREFUSED;
}

std::vector<Address> addresses_of(const Address& listener, const std::vector<std::string>& interfaces) {
    if (!listener.is_everywhere()) {
        return {listener};
    }
    const auto usable = usable_interfaces(listener);
    std::vector<Address> chosen;
    std::string known;
    for (const auto& [name, address] : usable) {
        known += fmt::format("{}{} ({})", known.empty() ? "" : ", ", name, address);
        if (interfaces.empty() && chosen.size() < most_advertised) {
            chosen.push_back({address, listener.port});
        }
    }
    for (const auto& wanted : interfaces) {
        const auto before = chosen.size();
        for (const auto& [name, address] : usable) {
            if (name == wanted) {
                chosen.push_back({address, listener.port});
            }
        }
        if (chosen.size() == before) {
            throw std::runtime_error(
                fmt::format("no interface {} is up with an address; this host has {}", in_quotes(wanted), known));
        }
    }
    if (chosen.empty()) {
        throw std::runtime_error("this host has no address; name one with --advertise");
    }
    return chosen;
}

} // namespace rdv::server
