#include "server/takeover.h"

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::server {
namespace {

constexpr std::chrono::seconds recent_takeover{60};
/// One takeover from a live server may be due to a pause or a brief outage. Two, with a third beginning, suggest a
/// firewall.
constexpr std::size_t most_live_takeovers = 2;

} // namespace

void refuse_endless_takeovers(const std::vector<store::EarlierServer>& earlier, const std::optional<PortRange>& ports) {
    std::size_t count = 0;
    std::string servers;
    for (const auto& server : earlier) {
        if (!server.deposed_ago || *server.deposed_ago > recent_takeover) {
            continue;
        }
        const auto address = parse_uri(server.uri).addresses.front();
        if ((!ports || ports->contains(address.port)) && ++count <= most_live_takeovers) {
            servers += fmt::format("{}{} ({})", count == 1 ? "" : " and ", printable(server.host), address.text());
        }
    }
    if (count >= most_live_takeovers) {
        throw EndlessTakeovers(fmt::format(
            "the jobs cannot reach each other's servers: those on {} were replaced while they ran, most likely because "
            "of a firewall; set RDV_PORT_RANGE=LOW-HIGH to ports that it lets in, or start rdv-server on a host that "
            "all jobs can reach",
            servers));
    }
}

std::optional<store::EarlierServer> killed_with_its_job(const std::vector<store::EarlierServer>& earlier) {
    if (earlier.empty() || !earlier.back().autostarted || earlier.back().deposed_ago) {
        return std::nullopt;
    }
    const auto& last = earlier.back();
    const auto address = parse_uri(last.uri).addresses.front();
    const bool leads_to_its_host = !address.is_loopback() || last.host == host_name();
    return leads_to_its_host && refuses_connections(address) ? std::optional(last) : std::nullopt;
}

} // namespace rdv::server
