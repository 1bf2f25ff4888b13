// A server with many clients asks for fewer heartbeats, and waits longer for them.
#include <catch2/catch.hpp>

#include "tests/unit/world.h"

namespace rdv::test {
namespace {

/// 2,000 streams add 16 seconds to the time between heartbeats.
struct Crowd {
    Crowd() {
        for (int i = 2; i < 2000; ++i) {
            others.push_back(&world.client());
        }
        owner.ask("publish {name: 'n' value: 'own'}");
    }

    [[nodiscard]] bool has_name() { return watcher.ask("lookup {name: 'n'}").value() == "own"; }

    World world;
    Client& owner = world.client("node1");
    Client& watcher = world.client("node2");
    std::vector<Client*> others;
};

TEST_CASE("heartbeats: each thousand streams add eight seconds, and a stream is told once") {
    core::Core core({}, core::Time{}, 0, {});
    for (core::StreamId stream = 1; stream < 1000; ++stream) {
        core.receive(stream, {});
    }
    CHECK(core.take_effects().extensions.empty());
    CHECK(core.lease_period() == 30s);
    for (const core::StreamId stream : {1000U, 1U, 1U}) {
        core.receive(stream, {});
    }
    const auto told = core.take_effects().extensions;
    REQUIRE(told.size() == 2);
    CHECK((told[1].stream == 1 && told[1].length == 8s));
    CHECK(core.lease_period() == 38s);
}

TEST_CASE_METHOD(Crowd, "heartbeats: a silent client of a crowded server lasts for its lease and the extension") {
    owner.silent = true;
    world.pass(45s);
    CHECK(has_name());
    world.pass(2s);
    CHECK_FALSE(has_name());
}

TEST_CASE_METHOD(Crowd, "heartbeats: the next server waits for clients that notice its predecessor's end late") {
    for (int restarts = GENERATE(1, 2); restarts > 0; --restarts) {
        world.crash();
        watcher.connect();
    }
    world.pass(45s);
    CHECK(has_name());
    world.pass(2s);
    CHECK_FALSE(has_name());
    CHECK(world.core->lease_period() == 30s);
    CHECK_FALSE(world.disk.contains("heartbeats"));
}

TEST_CASE_METHOD(Crowd, "heartbeats: when the crowd has gone, leases are short again once every client knows") {
    for (auto* other : others) {
        other->disconnect();
    }
    watcher.send({});
    CHECK(world.core->lease_period() == 46s);
    owner.send({});
    CHECK(world.core->lease_period() == 30s);
}

} // namespace
} // namespace rdv::test
