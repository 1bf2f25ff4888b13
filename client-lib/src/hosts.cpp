#include "client-lib/src/hosts.h"

#include <algorithm>
#include <array>

#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include "host/boot_id.h"
#include "host/devices.h"
#include "host/network_settings.h"
#include "support/fields.h"

namespace rdv::client {
namespace {

bool user_has_chosen_interfaces() {
    static const bool has_chosen =
        std::ranges::any_of(std::array{"OMPI_MCA_btl_tcp_if_include", "OMPI_MCA_btl_tcp_if_exclude", "UCX_NET_DEVICES",
                                       "FI_TCP_IFACE", "FI_SOCKETS_IFACE"},
                            [](const char* name) { return environment(name).has_value(); });
    return has_chosen;
}

} // namespace

Comm split_by_host(const Mpi& mpi, int comm) {
    const auto own = host_name() + " " + boot_id();
    const auto hosts = Collectives(mpi, comm).gather(own);
    return Comm::copy_of(mpi, comm).split(static_cast<int>(std::ranges::find(hosts, own) - hosts.begin()));
}

int choose_device(const Collectives& ranks, bool share) {
    const auto host = host_name();
    FieldWriter own;
    own.text(host).number(share ? 1 : 0);
    for (const auto& device : visible_devices()) {
        own.text(device);
    }
    std::vector<DeviceList> neighbours;
    std::size_t own_place = 0;
    int rank = 0;
    for (const auto& bytes : ranks.gather(own.bytes())) {
        FieldReader fields(bytes);
        if (rank++ == ranks.rank()) {
            own_place = neighbours.size();
        }
        if (fields.text() == host) {
            share = fields.number() != 0 && share;
            for (neighbours.emplace_back(); !fields.done();) {
                neighbours.back().push_back(fields.text());
            }
        }
    }
    try {
        return static_cast<int>(assign_devices(host, neighbours, share).at(own_place));
    } catch (const TooFewDevices& error) {
        const bool could_share = std::ranges::none_of(neighbours, &DeviceList::empty);
        throw Error(RDV_LIMIT, error.what() + std::string(could_share ? "; the option share_devices allows it" : ""));
    }
}

Variables settings_against_bridges() {
    // The first call sees the user's own variables.
    static_cast<void>(user_has_chosen_interfaces());
    std::vector<std::string> addresses;
    for (const auto& interface : network_interfaces()) {
        if (interface.is_likely_bridge()) {
            addresses.push_back(interface.address);
        }
    }
    if (addresses.empty()) {
        return {};
    }
    Dl_info mpi{};
    const bool has_mpi = ::dladdr(::dlsym(RTLD_DEFAULT, "PMPI_Init"), &mpi) != 0;
    const auto given = parse_variables(environ);
    auto settings = given;
    // Whether a bridge can do harm is known only at the seal, so that is the time for a warning.
    static_cast<void>(avoid_addresses(addresses, host_network(given, has_mpi ? mpi.dli_fname : ""), settings));
    std::erase_if(settings, [&](const auto& setting) { return given.contains(setting.first); });
    return settings;
}

void warn_of_ambiguous_interfaces(const std::vector<std::string>& addresses) {
    if (user_has_chosen_interfaces()) {
        return;
    }
    const bool avoids_bridges = environment("OMPI_MCA_btl_tcp_if_exclude").has_value();
    for (const auto& interface : network_interfaces()) {
        const auto& [name, address] = interface;
        if (std::ranges::count(addresses, address) > 0 && !(avoids_bridges && interface.is_likely_bridge())) {
            tell_user(
                fmt::format("the interface {0} on {1} has the address {2}, as another host of the group does, so "
                            "MPI may hang if it uses it: keep Open MPI off it with "
                            "OMPI_MCA_btl_tcp_if_exclude=lo,{0}, or name another in UCX_NET_DEVICES or FI_TCP_IFACE",
                            name, host_name(), address));
        }
    }
}

} // namespace rdv::client
