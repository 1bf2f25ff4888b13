#include "host/interfaces.h"

#include <algorithm>
#include <array>
#include <memory>

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include "support/system.h"

namespace rdv {

bool Interface::is_likely_bridge() const {
    // Docker names a network's bridge after its id. A bridge such as "br-mgmt" may carry the host's real traffic.
    const bool is_dockers =
        name.starts_with("br-") && name.find_first_not_of("0123456789abcdef", 3) == std::string::npos;
    return is_dockers || std::ranges::any_of(std::array{"docker", "virbr", "cni", "podman", "lxcbr", "lxdbr"},
                                             [this](const char* prefix) { return name.starts_with(prefix); });
}

std::vector<Interface> all_interfaces() {
    ifaddrs* first = nullptr;
    if (::getifaddrs(&first) != 0) {
        throw_errno("cannot list this host's network interfaces");
    }
    const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, ::freeifaddrs);
    std::vector<Interface> interfaces;
    for (const auto* entry = first; entry != nullptr; entry = entry->ifa_next) {
        const int family = entry->ifa_addr == nullptr ? AF_UNSPEC : entry->ifa_addr->sa_family;
        const socklen_t size = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
        std::array<char, NI_MAXHOST> text{};
        if ((entry->ifa_flags & IFF_UP) != 0 && (family == AF_INET || family == AF_INET6) &&
            ::getnameinfo(entry->ifa_addr, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) == 0) {
            interfaces.push_back({entry->ifa_name, text.data()});
        }
    }
    return interfaces;
}

std::vector<Interface> network_interfaces() {
    auto interfaces = all_interfaces();
    std::erase_if(interfaces, [](const Interface& interface) {
        const auto& address = interface.address;
        return interface.name == "lo" || address.starts_with("127.") || address.starts_with("169.254.") ||
               address.starts_with("fe80:");
    });
    return interfaces;
}

} // namespace rdv
