#include "launcher/process/torch.h"

#include <array>
#include <memory>

#include <arpa/inet.h>
#include <netdb.h>

#include "proto/uri.h"
#include "support/system.h"

namespace rdv::launch {
namespace {

/// Nothing for one that other hosts cannot use.
std::optional<std::string> reachable_address(const sockaddr* address) {
    std::array<char, NI_MAXHOST> text{};
    if (::getnameinfo(address, sizeof(sockaddr_in6), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
        return std::nullopt;
    }
    const Address own{text.data()};
    return own.is_loopback() || own.is_link_local() ? std::nullopt : std::optional(own.host);
}

sockaddr* as_address(void* storage) {
    return static_cast<sockaddr*>(storage);
}

/// The address from which this host reaches the server. All jobs reach that, so they likely reach this.
std::optional<std::string> address_towards(const std::string& server) {
    const addrinfo wish{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_DGRAM};
    addrinfo* found = nullptr;
    if (::getaddrinfo(server.c_str(), "9", &wish, &found) != 0) {
        return std::nullopt;
    }
    const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> target(found, &::freeaddrinfo);
    // Connecting a datagram socket picks a route and sends nothing.
    const Descriptor probe(::socket(target->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    sockaddr_storage own{};
    socklen_t size = sizeof own;
    const bool routed = ::connect(probe.get(), target->ai_addr, target->ai_addrlen) == 0 &&
                        ::getsockname(probe.get(), as_address(&own), &size) == 0;
    return routed ? reachable_address(as_address(&own)) : std::nullopt;
}

std::string free_port() {
    const Descriptor probe(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_in address{.sin_family = AF_INET};
    socklen_t size = sizeof address;
    if (::bind(probe.get(), as_address(&address), size) != 0 ||
        ::getsockname(probe.get(), as_address(&address), &size) != 0) {
        throw_errno("cannot find a free port for MASTER_PORT");
    }
    return std::to_string(ntohs(address.sin_port));
}

} // namespace

TorchMaster choose_torch_master(const Variables& variables, const std::string& server_address) {
    const auto given = [&](const std::string& name) {
        const auto found = variables.find(name);
        return found == variables.end() || found->second.empty() ? std::nullopt : std::optional(found->second);
    };
    const auto address = given("MASTER_ADDR");
    const auto port = given("MASTER_PORT");
    return {address ? *address : address_towards(server_address).value_or(host_name()), port ? *port : free_port()};
}

} // namespace rdv::launch
