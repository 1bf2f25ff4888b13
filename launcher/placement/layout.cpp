#include "launcher/placement/layout.h"

#include <algorithm>
#include <cctype>

#include <fmt/core.h>

namespace rdv::launch {

Layout::Layout(const std::vector<std::uint32_t>& ranks_per_job) {
    for (const auto count : ranks_per_job) {
        starts_.push_back(starts_.back() + count);
    }
}

std::uint32_t Layout::job_of(Rank rank) const {
    return static_cast<std::uint32_t>(std::ranges::upper_bound(starts_, rank) - starts_.begin() - 1);
}

std::string Layout::rank_list(std::uint32_t job) const {
    std::string list;
    for (Rank rank = first_rank(job); rank < first_rank(job + 1); ++rank) {
        list += (list.empty() ? "" : ",") + std::to_string(rank);
    }
    return list;
}

std::string Layout::proc_map() const {
    std::string map;
    for (std::uint32_t job = 0; job < jobs(); ++job) {
        map += (job == 0 ? "" : ";") + rank_list(job);
    }
    return map;
}

std::string Layout::process_mapping() const {
    std::string mapping = "(vector";
    for (std::uint32_t first = 0, next = 0; first < jobs(); first = next) {
        while (next < jobs() && ranks(next) == ranks(first)) {
            ++next;
        }
        mapping += fmt::format(",({},{},{})", first, next - first, ranks(first));
    }
    return mapping + ")";
}

std::string node_name(const std::string& host) {
    std::string name = host.empty() ? "localhost" : host;
    std::ranges::replace_if(
        name, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '.' && letter != '-'; }, '_');
    return name;
}

std::string node_map(const std::vector<std::string>& hosts, std::optional<std::uint32_t> own_job,
                     const std::string& world) {
    std::string map;
    for (std::uint32_t job = 0; job < hosts.size(); ++job) {
        const auto name = node_name(hosts[job]);
        map += job == 0 ? "" : ",";
        // PMIx and Open MPI compare names only up to the first dot.
        map += job == own_job ? name : fmt::format("{}-job{}-{}", name.substr(0, name.find('.')), job, world);
    }
    return map;
}

} // namespace rdv::launch
