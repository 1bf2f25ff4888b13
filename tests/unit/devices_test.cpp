#include "host/devices.h"

#include <catch2/catch.hpp>

namespace rdv {
namespace {

using Choices = std::vector<std::size_t>;
using Catch::Contains;

TEST_CASE("a device variable lists numbers or UUIDs, up to its first bad entry") {
    CHECK(identify_devices("2, 00", {}) == DeviceList{"2", "0"});
    CHECK(identify_devices("GPU-8a,MIG-71", {}) == DeviceList{"GPU-8a", "MIG-71"});
    CHECK(identify_devices("1,-1,2", {}) == DeviceList{"1"});
    CHECK(identify_devices("10000", {}).empty());
    CHECK(identify_devices("NoDevFiles", {}).empty());
}

TEST_CASE("an unset device variable shows every accessible GPU, and an empty one none") {
    CHECK(identify_devices(std::nullopt, {"nvidia0", "nvidia1"}) == DeviceList{"nvidia0", "nvidia1"});
    CHECK(identify_devices("", {"nvidia0", "nvidia1"}).empty());
}

TEST_CASE("device numbers count within the GPUs that a cgroup leaves accessible") {
    CHECK(identify_devices("1,2", {"nvidia2", "nvidia3"}) == DeviceList{"nvidia3"});
    const std::vector ranks{identify_devices("0", {"nvidia2"}), identify_devices("0", {"nvidia3"})};
    CHECK(assign_devices("node1", ranks, false) == Choices{0, 0});
}

TEST_CASE("ranks that all see the node's GPUs take them in order") {
    CHECK(assign_devices("node1", {{"4", "5", "6"}, {"4", "5", "6"}}, false) == Choices{0, 1});
}

TEST_CASE("a rank's device is an index into its own list") {
    CHECK(assign_devices("node1", {{"0"}, {"1"}}, false) == Choices{0, 0});
    CHECK(assign_devices("node1", {{"a", "b"}, {"b", "a"}}, false) == Choices{0, 0});
}

TEST_CASE("earlier ranks move aside for one that has no choice") {
    CHECK(assign_devices("node1", {{"a", "b"}, {"b", "c"}, {"a"}}, false) == Choices{1, 1, 0});
}

TEST_CASE("too few GPUs is an error that names the host") {
    CHECK_THROWS_WITH(assign_devices("node7", {{"0", "1"}, {"0", "1"}, {"0", "1"}}, false),
                      Contains("\"node7\"") && Contains("3 ranks see 2 GPUs"));
    CHECK_THROWS_AS(assign_devices("node7", {{"a"}, {"a"}, {"b", "c"}}, false), TooFewDevices);
}

TEST_CASE("sharing spreads the ranks evenly, but needs a GPU to share") {
    CHECK(assign_devices("node1", std::vector(5, DeviceList{"0", "1"}), true) == Choices{0, 1, 0, 1, 0});
    CHECK_THROWS_WITH(assign_devices("node7", {{"0"}, {}}, true), Contains("\"node7\" sees no GPU"));
}

} // namespace
} // namespace rdv
