// `rdv doctor-peers`, which each job of `rdv doctor --jobs` runs: it tries a TCP connection to the next job.
#include <algorithm>
#include <cstring>

#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "cli/command.h"
#include "cli/doctor/doctor.h"
#include "host/interfaces.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::doctor {
namespace {

constexpr timeval peer_connect_timeout{.tv_sec = 3, .tv_usec = 0};
constexpr int waiting_connections = 64;

struct Listener {
    Descriptor socket;
    std::uint16_t port = 0;
};

using Resolved = std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)>;

Resolved numeric_address(const std::string& address, const std::string& port) {
    const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int error = ::getaddrinfo(address.c_str(), port.c_str(), &hints, &found); error != 0) {
        throw std::runtime_error(in_quotes(address) + ": " + ::gai_strerror(error));
    }
    return {found, &::freeaddrinfo};
}

/// The socket never calls accept, since the kernel completes a connection by itself.
Listener listen_on(const std::string& address) {
    const auto own = numeric_address(address, "0");
    Descriptor socket(::socket(own->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    std::array<char, NI_MAXSERV> port{};
    if (!socket || ::bind(socket.get(), own->ai_addr, own->ai_addrlen) != 0 ||
        ::listen(socket.get(), waiting_connections) != 0 ||
        ::getsockname(socket.get(), own->ai_addr, &own->ai_addrlen) != 0 ||
        ::getnameinfo(own->ai_addr, own->ai_addrlen, nullptr, 0, port.data(), port.size(), NI_NUMERICSERV) != 0) {
        throw_errno("cannot listen on " + address);
    }
    return {std::move(socket), static_cast<std::uint16_t>(parse_integer(port.data()).value_or(0))};
}

/// "ok", or why not.
std::string try_connection(const std::string& address, const std::string& port) {
    const auto peer = numeric_address(address, port);
    const Descriptor socket(::socket(peer->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &peer_connect_timeout, sizeof(timeval));
    if (::connect(socket.get(), peer->ai_addr, peer->ai_addrlen) == 0) {
        return "ok";
    }
    return errno == EINPROGRESS ? "no answer" : std::strerror(errno);
}

std::uint32_t own_number(const char* variable) {
    const auto number = parse_integer(environment(variable).value_or(""));
    if (!number) {
        throw UsageError("only `rdv doctor --jobs` starts this");
    }
    return static_cast<std::uint32_t>(*number);
}

/// Prints a line "peer\tHOST\tPEER\tADDRESS\tOUTCOME" for each address of the next job.
int try_next_job() {
    const auto rank = own_number("RDV_RANK");
    const auto size = own_number("RDV_SIZE");
    const auto gather = [&](const std::string& topic, const std::string& data) {
        v1::Request request;
        auto& fence = *request.mutable_enter_fence();
        fence.set_name(environment("RDV_GROUP").value_or("") + topic);
        fence.set_size(size);
        fence.add_entries()->set_rank(rank);
        fence.mutable_entries(0)->set_data(data);
        return cli::call_server({}, request).fence();
    };

    const auto interfaces = network_interfaces();
    std::vector<Listener> listeners;
    auto offer = host_name();
    for (const auto& interface : interfaces) {
        offer += fmt::format(" {} {}", interface.address, listeners.emplace_back(listen_on(interface.address)).port);
    }
    const auto next = gather("/addresses", offer).data(static_cast<int>((rank + 1) % size));
    const auto words = split(next, ' ');
    for (std::size_t i = 1; i + 1 < words.size(); i += 2) {
        const std::string address(words[i]);
        const bool is_own_too = std::ranges::count(interfaces, address, &Interface::address) > 0;
        if (!is_own_too || words[0] == host_name()) {
            cli::print(fmt::format("peer\t{}\t{}\t{}\t{}\n", host_name(), words[0], address,
                                   try_connection(address, std::string(words[i + 1]))));
        }
    }
    // The job before this one may still be trying.
    gather("/done", "");
    return 0;
}

} // namespace
} // namespace rdv::doctor

void rdv::doctor::add_peers_command(CommandLine& rdv) {
    rdv.subcommand("doctor-peers", "").action(try_next_job);
}
