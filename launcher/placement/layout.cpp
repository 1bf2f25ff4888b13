#include "launcher/placement/layout.h"

#include <algorithm>
#include <cctype>
#include <set>

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::launch {

Layout::Layout(const std::vector<std::uint32_t>& ranks_per_part) {
    for (const auto count : ranks_per_part) {
        starts_.push_back(starts_.back() + count);
    }
}

std::uint32_t Layout::part_of(Rank rank) const {
    return static_cast<std::uint32_t>(std::ranges::upper_bound(starts_, rank) - starts_.begin() - 1);
}

std::string Layout::rank_list(std::uint32_t part) const {
    std::string list;
    for (Rank rank = first_rank(part); rank < first_rank(part + 1); ++rank) {
        list += (list.empty() ? "" : ",") + std::to_string(rank);
    }
    return list;
}

std::string Layout::proc_map() const {
    std::string map;
    for (std::uint32_t part = 0; part < parts(); ++part) {
        map += (part == 0 ? "" : ";") + rank_list(part);
    }
    return map;
}

std::string Layout::process_mapping() const {
    std::string mapping = "(vector";
    for (std::uint32_t first = 0, next = 0; first < parts(); first = next) {
        while (next < parts() && ranks(next) == ranks(first)) {
            ++next;
        }
        mapping += fmt::format(",({},{},{})", first, next - first, ranks(first));
    }
    return mapping + ")";
}

std::optional<std::string> shared_host_warning(std::vector<std::string> hosts) {
    std::ranges::sort(hosts, naturally_before);
    const auto shared = std::ranges::adjacent_find(hosts);
    if (shared == hosts.end()) {
        return std::nullopt;
    }
    const auto others = std::set(hosts.begin(), hosts.end()).size();
    return fmt::format("{} jobs share host {}{}, and talk over the network instead of through shared memory, which is "
                       "slower; use fewer and larger jobs, or `rdv submit --exclusive`",
                       std::ranges::count(hosts, *shared), *shared,
                       others > 1 ? fmt::format(" ({} are on {} hosts)", hosts.size(), others) : "");
}

std::string node_name(const std::string& host) {
    std::string name = host.empty() ? "localhost" : host;
    std::ranges::replace_if(
        name, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '.' && letter != '-'; }, '_');
    return name;
}

std::string node_map(const std::vector<std::string>& hosts, std::optional<std::uint32_t> own_part,
                     const std::string& world) {
    std::string map;
    for (std::uint32_t part = 0; part < hosts.size(); ++part) {
        const auto name = node_name(hosts[part]);
        map += part == 0 ? "" : ",";
        // PMIx and Open MPI compare names only up to the first dot.
        map += part == own_part ? name : fmt::format("{}-job{}-{}", name.substr(0, name.find('.')), part, world);
    }
    return map;
}

} // namespace rdv::launch
