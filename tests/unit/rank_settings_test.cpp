#include <catch2/catch.hpp>

#include "launcher/output/lines.h"
#include "launcher/process/network_settings.h"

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
