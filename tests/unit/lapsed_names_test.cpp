// What becomes of the names of a client that was out of contact for longer than its lease.
#include <catch2/catch.hpp>
#include <fmt/core.h>

#include "tests/unit/world.h"

namespace rdv::test {
namespace {

struct CutOffPublisher {
    CutOffPublisher() {
        owner.ask("publish {name: 'n' value: 'own'}");
        owner.silent = true;
    }

    [[nodiscard]] std::string value() { return other.ask("lookup {name: 'n'}").value(); }
    void let_lease_end() { world.pass(world.settings.lease + 1s); }

    World world;
    Client& owner = world.client("node1");
    Client& other = world.client("node2");
};

TEST_CASE_METHOD(CutOffPublisher, "a name returns with its client, and goes with it again") {
    let_lease_end();
    if (GENERATE(false, true)) {
        world.crash();
        other.connect();
    }
    const auto waiting = other.call("lookup {name: 'n' wait: true}");
    REQUIRE(other.waits(waiting));
    owner.connect();
    CHECK(other.answers.at(waiting).value() == "own");
    owner.exit();
    owner.connect();
    CHECK(value().empty());
}

TEST_CASE_METHOD(CutOffPublisher, "a name that was taken or unpublished does not return") {
    REQUIRE_FALSE(other.ask(GENERATE("lookup {name: 'n' take: true}", "unpublish {name: 'n'}")).has_error());
    let_lease_end();
    owner.connect();
    CHECK(value().empty());
}

TEST_CASE_METHOD(CutOffPublisher, "a client that returns is told who holds its name now") {
    let_lease_end();
    other.ask("publish {name: 'n' value: 'new'}");
    owner.connect();
    CHECK(value() == "new");
    REQUIRE(owner.progress.size() == 1);
    CHECK_THAT(owner.progress.front(), Catch::Contains("name \"n\" went") && Catch::Contains("app on node2"));
}

TEST_CASE("a publication whose answer was lost with the lease does not clash with itself") {
    World world;
    auto& owner = world.client();
    world.by_hand = true;
    const auto call = owner.call("publish {name: 'n' value: 'own'}");
    world.commit();
    owner.disconnect();
    world.by_hand = false;
    world.pass(1min);
    owner.connect();
    CHECK_FALSE(owner.answers.at(call).has_error());
}

TEST_CASE_METHOD(CutOffPublisher, "a fence among known peers is not entered again after the lease has ended") {
    owner.silent = false;
    const auto fence =
        owner.call(fmt::format("depends_on: {} enter_fence {{name: 'f' size: 2 entries {{}}}}", other.lease));
    owner.silent = true;
    let_lease_end();
    owner.connect();
    CHECK(owner.answers.at(fence).error().code() == v1::Error::PEER_GONE);
}

TEST_CASE("a fence among known peers may be a client's first call, made while it dialled") {
    World world;
    const auto& peer = world.client();
    world.pass(1h);
    auto& newcomer = world.client();
    CHECK(newcomer.waits(newcomer.call(
        fmt::format("waited_ms: 100 depends_on: {} enter_fence {{name: 'f' size: 2 entries {{}}}}", peer.lease))));
}

TEST_CASE_METHOD(CutOffPublisher, "the names of a client that never returns are forgotten") {
    let_lease_end();
    other.exit();
    world.core->advance_to(world.now += std::chrono::days(7));
    world.commit();
    CHECK(world.disk.empty());
}

} // namespace
} // namespace rdv::test
