#include <catch2/catch.hpp>

#include "host/fabric.h"
#include "host/network_settings.h"
#include "launcher/output/lines.h"
#include "launcher/pmix/endpoint_exchange.h"

using namespace rdv;
using namespace rdv::launch;
using namespace std::chrono_literals;
using Catch::Contains;

namespace {

HostNetwork with_a_bridge() {
    return {{{"docker0", "172.17.0.1"}, {"eth0", "10.0.0.7"}, {"eth0", "fd00::7"}, {"ib0", "10.1.0.7"}}};
}

} // namespace

TEST_CASE("an unfinished line reaches a log early only if it is a progress bar") {
    const LineSplitter::Time start{};
    LineSplitter lines;
    CHECK(lines.add("Solving... ", start).empty());
    CHECK(lines.due(true) == start + 250ms);
    CHECK_FALSE(lines.due(false));
    CHECK(lines.add("done\n\r10%", start + 5s) == "Solving... done\n");
    CHECK(lines.add("\r20%", start + 5500ms).empty());
    CHECK(lines.due(false) == start + 6s);
    CHECK(lines.rest() == "\r10%\r20%");
    CHECK_FALSE(lines.due(false));

    CHECK(lines.add("\n.", start) == "\n");
    CHECK_FALSE(lines.due(false));
    CHECK((lines.add(".") + lines.add(".") + lines.add(".")).empty());
    CHECK(lines.due(false) == start + 2s);
}

TEST_CASE("every MPI is kept off an address that other hosts have too") {
    Variables variables;
    CHECK_FALSE(avoid_addresses({"192.168.122.1"}, with_a_bridge(), variables));
    CHECK(variables.empty());
    CHECK_FALSE(avoid_addresses({"172.17.0.1"}, with_a_bridge(), variables));
    CHECK(variables["OMPI_MCA_btl_tcp_if_exclude"] == "lo,docker0");
    CHECK(variables["FI_TCP_IFACE"] == "eth0");
    CHECK(variables["UCX_NET_DEVICES"] == "eth0,ib0");
}

TEST_CASE("the user's own choice of interfaces stands, with a warning if it lets the bridge in") {
    auto network = with_a_bridge();
    network.open_mpi_files = {{"OMPI_MCA_btl_tcp_if_include", "ib0"}};
    Variables variables{{"FI_TCP_IFACE", "ib0"}};
    CHECK_FALSE(avoid_addresses({"172.17.0.1"}, network, variables));
    CHECK_FALSE(variables.contains("OMPI_MCA_btl_tcp_if_exclude"));
    CHECK(variables["FI_TCP_IFACE"] == "ib0");

    variables = {{"OMPI_MCA_btl_tcp_if_exclude", "lo"}};
    CHECK_THAT(avoid_addresses({"172.17.0.1"}, with_a_bridge(), variables).value_or(""),
               Contains("docker0 (172.17.0.1)") && Contains("if_exclude=lo may"));
    CHECK(variables["OMPI_MCA_btl_tcp_if_exclude"] == "lo");
}

TEST_CASE("a bridge that cannot be avoided is named") {
    Variables variables;
    CHECK_THAT(avoid_addresses({"172.17.0.2"}, {{{"eth0", "172.17.0.2"}}}, variables).value_or(""),
               Contains("eth0") && Contains("no other interface"));
    CHECK(variables.empty());

    auto network = with_a_bridge();
    network.has_rdma = true;
    CHECK_THAT(avoid_addresses({"172.17.0.1"}, network, variables).value_or(""), Contains("UCX_NET_DEVICES"));
    CHECK_FALSE(variables.contains("UCX_NET_DEVICES"));
}

TEST_CASE("merged jobs do without han only in the releases of Open MPI whose MPI_Finalize it breaks") {
    const auto lacks_han = [](std::string_view version) {
        const auto unset = [](const char* /*name*/) { return std::optional<std::string>(); };
        return settings_for_merging(unset, 0, version).contains("OMPI_MCA_coll_han_priority");
    };
    CHECK(lacks_han("5.0.7"));
    CHECK(lacks_han("5.0.10"));
    for (const auto* version : {"", "4.1.4", "5.0.11", "6.0.0"}) {
        CHECK_FALSE(lacks_han(version));
    }
}

TEST_CASE("only a large world fetches endpoints on demand, unless the user chooses") {
    const Layout usual(std::vector<std::uint32_t>(256, 128));
    const Layout large(std::vector<std::uint32_t>(1024, 64));
    CHECK_FALSE(is_on_demand(endpoint_exchange({}), usual));
    CHECK(is_on_demand(endpoint_exchange({}), large));
    CHECK(is_on_demand(endpoint_exchange({{"RDV_ENDPOINTS", "on-demand"}}), usual));
    CHECK_FALSE(is_on_demand(endpoint_exchange({{"RDV_ENDPOINTS", "all"}}), large));
}
