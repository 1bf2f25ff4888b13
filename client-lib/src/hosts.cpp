#include "client-lib/src/hosts.h"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/core.h>

#include "host/boot_id.h"
#include "host/devices.h"
#include "host/interfaces.h"
#include "support/fields.h"

namespace rdv::client {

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

std::string host_numbering(const std::vector<Process>& jobs_ranks) {
    FieldWriter in_order;
    in_order.text(boot_id());
    std::set<std::string> seen;
    for (const auto& process : jobs_ranks) {
        if (seen.insert(process.host).second) {
            in_order.text(process.host);
        }
    }
    return fingerprint(in_order.bytes());
}

void warn_of_ambiguous_interfaces(const std::vector<std::string>& addresses) {
    constexpr std::array choices{"OMPI_MCA_btl_tcp_if_include", "OMPI_MCA_btl_tcp_if_exclude", "UCX_NET_DEVICES",
                                 "FI_TCP_IFACE", "FI_SOCKETS_IFACE"};
    if (addresses.empty() ||
        std::ranges::any_of(choices, [](const char* name) { return environment(name).has_value(); })) {
        return;
    }
    for (const auto& [name, address] : network_interfaces()) {
        if (std::ranges::find(addresses, address) != addresses.end()) {
            tell_user(
                fmt::format("the interface {0} on {1} has the address {2}, as another host of the group does, so "
                            "MPI may hang if it uses it: keep Open MPI off it with "
                            "OMPI_MCA_btl_tcp_if_exclude=lo,{0}, or name another in UCX_NET_DEVICES or FI_TCP_IFACE",
                            name, host_name(), address));
        }
    }
}

} // namespace rdv::client
