#include "host/network_settings.h"

#include <algorithm>
#include <fstream>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "support/text.h"

namespace rdv {
namespace {

namespace fs = std::filesystem;

constexpr auto open_mpi_include = "OMPI_MCA_btl_tcp_if_include";
constexpr auto open_mpi_exclude = "OMPI_MCA_btl_tcp_if_exclude";

std::string value_or_empty(const Variables& variables, const std::string& name) {
    const auto found = variables.find(name);
    return found == variables.end() ? "" : found->second;
}

/// These files matter because Open MPI refuses to run with both an include list and an exclude list, wherever each is
/// set.
std::vector<fs::path> open_mpi_parameter_files(const Variables& variables, const fs::path& mpi_library) {
    constexpr auto site_file = "etc/openmpi-mca-params.conf";
    std::vector<fs::path> files{
        value_or_empty(variables, "HOME") + "/.openmpi/mca-params.conf", "/etc/openmpi/openmpi-mca-params.conf",
        fs::path(value_or_empty(variables, "OPAL_PREFIX")) / site_file, mpi_library.parent_path() / ".." / site_file};
    for (const char* name : {"PATH", "LD_LIBRARY_PATH"}) {
        const auto folders = value_or_empty(variables, name);
        for (const auto folder : split(folders, ':')) {
            files.push_back(fs::path(folder) / ".." / site_file);
        }
    }
    const auto named = value_or_empty(variables, "OMPI_MCA_mca_base_param_files");
    for (const auto file : split(named, ',')) {
        files.emplace_back(file);
    }
    return files;
}

} // namespace

HostNetwork host_network(const Variables& variables, const fs::path& mpi_library) {
    std::error_code error;
    const bool has_rdma = !fs::is_empty("/sys/class/infiniband", error) && !error;
    HostNetwork network{network_interfaces(), has_rdma};
    for (const auto& file : open_mpi_parameter_files(variables, mpi_library)) {
        std::ifstream lines(file);
        for (std::string line; std::getline(lines, line);) {
            const auto equals = line.find('=');
            if (const auto name = trim(std::string_view(line).substr(0, equals));
                equals != std::string::npos && name.starts_with("btl_tcp_if_")) {
                network.open_mpi_files.emplace("OMPI_MCA_" + std::string(name), trim(line.substr(equals + 1)));
            }
        }
    }
    return network;
}

std::optional<std::string> avoid_addresses(const std::vector<std::string>& ambiguous, const HostNetwork& network,
                                           Variables& variables) {
    std::set<std::string> avoided;
    std::string which;
    for (const auto& [name, address] : network.interfaces) {
        if (std::ranges::count(ambiguous, address) > 0 && avoided.insert(name).second) {
            which += fmt::format("{}{} ({})", which.empty() ? "" : " and ", name, address);
        }
    }
    if (avoided.empty()) {
        return std::nullopt;
    }
    const auto warning = "other hosts of the group have the same address as " + which + " here, and MPI may hang on it";
    std::vector<std::string> usable;
    for (const auto& interface : network.interfaces) {
        if (!interface.is_ipv6() && !avoided.contains(interface.name) && !interface.is_likely_bridge() &&
            std::ranges::count(usable, interface.name) == 0) {
            usable.push_back(interface.name);
        }
    }
    if (usable.empty()) {
        return warning + "; this host has no other interface to give it";
    }

    auto chosen = variables;
    chosen.insert(network.open_mpi_files.begin(), network.open_mpi_files.end());
    std::vector<std::string> risky;
    // The first of `names` is set, unless the user has set any of them.
    const auto offer = [&](std::initializer_list<const char*> names, const std::string& value) {
        const auto* own = std::ranges::find_if(names, [&](const char* name) { return chosen.contains(name); });
        if (own == names.end()) {
            variables[*names.begin()] = value;
            return;
        }
        const auto& list = chosen[*own];
        const bool excludes = *own == std::string_view(open_mpi_exclude) || list.starts_with('^');
        const auto lets_in = [&](const std::string& name) {
            return (list.find(name) != std::string::npos) != excludes;
        };
        if (list == "all" || std::ranges::any_of(avoided, lets_in)) {
            risky.push_back(fmt::format("{}={}", *own, list));
        }
    };
    // Open MPI excludes loopback by default. This setting replaces that default, so it must name loopback too.
    offer({open_mpi_exclude, open_mpi_include}, fmt::format("lo,{}", fmt::join(avoided, ",")));
    offer({"FI_TCP_IFACE", "I_MPI_HYDRA_IFACE"}, usable.front());
    offer({"FI_SOCKETS_IFACE"}, usable.front());
    offer({"MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", "MPIR_CVAR_CH3_NETWORK_IFACE", "MPIR_CVAR_CH3_INTERFACE_HOSTNAME",
           "MPICH_INTERFACE_HOSTNAME"},
          usable.front());
    if (!network.has_rdma) {
        offer({"UCX_NET_DEVICES"}, fmt::format("{}", fmt::join(usable, ",")));
    } else if (!chosen.contains("UCX_NET_DEVICES")) {
        return warning + " if it runs over UCX; name the right devices in UCX_NET_DEVICES";
    }
    return risky.empty()
               ? std::nullopt
               : std::optional(fmt::format("{}; your {} may let it use that", warning, fmt::join(risky, " and ")));
}

} // namespace rdv
