#include <catch2/catch.hpp>
#include <fmt/core.h>

#include "tests/unit/world.h"

namespace rdv::test {
namespace {

using Catch::Contains;
using Texts = std::vector<std::string>;

std::string fence_entry(int size, int rank, const std::string& more = "") {
    return fmt::format("enter_fence {{name: 'f' size: {0} entries {{rank: {1} data: 'r{1}'}} {2}}}", size, rank, more);
}

TEST_CASE("the first publisher wins, and a second is told who holds the name") {
    World world;
    auto& first = world.client("node7");
    auto& second = world.client();
    REQUIRE_FALSE(first.ask("publish {name: 'n' value: 'one'}").has_error());

    const auto& refused = second.ask("publish {name: 'n' value: 'two'}").error();
    CHECK(refused.code() == v1::Error::EXISTS);
    CHECK_THAT(refused.message(), Contains("app on node7"));
    CHECK(second.ask("lookup {name: 'n'}").value() == "one");

    second.ask("publish {name: 'n' value: 'two' replace: true}");
    first.exit();
    CHECK(second.ask("lookup {name: 'n'}").value() == "two");
}

TEST_CASE("a name goes with its lease unless it is persistent") {
    World world;
    auto& owner = world.client();
    auto& reader = world.client();
    owner.ask("publish {name: 'owned' value: 'x'}");
    owner.ask("publish {name: 'kept' value: 'y' persistent: true}");
    const auto has_owned = [&] { return reader.ask("lookup {name: 'owned'}").has_value(); };

    SECTION("at once when it exits") {
        owner.exit();
    }
    SECTION("a few seconds after its stream broke") {
        owner.disconnect();
        world.pass(4s);
        CHECK(has_owned());
        world.pass(1s);
    }
    SECTION("after a silence") {
        owner.silent = true;
        world.pass(29s);
        CHECK(has_owned());
        world.pass(1s);
    }
    SECTION("a whole lease after a restart") {
        world.pass(1h);
        world.crash();
        reader.connect();
        world.pass(29s);
        CHECK(has_owned());
        world.pass(1s);
    }
    CHECK_FALSE(has_owned());
    CHECK(reader.ask("lookup {name: 'kept'}").value() == "y");
}

TEST_CASE("a server that was itself stopped blames nobody for the silence") {
    World world;
    auto& owner = world.client();
    owner.ask("publish {name: 'n' value: 'x'}");
    world.now += 1h;
    world.core->wake_at(world.now);
    CHECK(owner.ask("lookup {name: 'n'}").value() == "x");
}

TEST_CASE("a call that comes just as its stream is given up is left to be repeated, not refused") {
    World world;
    auto& late = world.client();
    world.now += world.settings.lease;
    world.core->advance_to(world.now);
    std::size_t replies = 0;
    world.on_reply = [&](const auto& /*delivery*/, const auto& /*reply*/) { ++replies; };
    const auto call = late.call("publish {name: 'n' value: 'x'}");
    CHECK(replies == 0);
    late.connect();
    CHECK_FALSE(late.answers.at(call).has_error());
}

TEST_CASE("every waiting reader gets a value, and only the longest waiting taker") {
    World world;
    auto& early = world.client();
    auto& late = world.client();
    const auto first_take = early.call("lookup {name: 'n' wait: true take: true}");
    world.pass(1s);
    const auto second_take = late.call("lookup {name: 'n' wait: true take: true}");
    const auto read = late.call("lookup {name: 'n' wait: true}");

    SECTION("in the ordinary way") {
        world.client().ask("publish {name: 'n' value: 'v'}");
        CHECK(early.answers.at(first_take).value() == "v");
        CHECK(late.waits(second_take));
    }
    SECTION("but not one whose stream has broken") {
        early.disconnect();
        world.client().ask("publish {name: 'n' value: 'v'}");
        CHECK(late.answers.at(second_take).value() == "v");
    }
    CHECK(late.answers.at(read).value() == "v");
    CHECK(world.core->status().names().empty());
}

TEST_CASE("a take whose answer was lost in a crash gets the same value again") {
    World world;
    auto& taker = world.client();
    taker.ask("publish {name: 'n' value: 'v' persistent: true}");
    world.by_hand = true;
    const auto take = taker.call("lookup {name: 'n' take: true}");
    world.commit();
    world.by_hand = false;
    world.crash_and_reconnect();
    CHECK(taker.answers.at(take).value() == "v");
    CHECK(taker.ask("lookup {name: 'n'}").error().code() == v1::Error::NOT_FOUND);
}

TEST_CASE("nothing is acknowledged or shown before it is stored") {
    World world;
    auto& client = world.client();
    world.by_hand = true;
    client.call("publish {name: 'n' value: 'v'}");
    client.call("lookup {name: 'n'}");
    CHECK(client.inbox.empty());
    world.commit();
    CHECK(client.inbox.size() == 2);
}

TEST_CASE("a refusal past a limit gives the size and the limit") {
    World world({.memory_bytes = 10'000});
    auto& client = world.client();
    CHECK_THAT(client.ask(fmt::format("lookup {{name: '{}'}}", std::string(2049, 'n'))).error().message(),
               Contains("2049") && Contains("2048"));
    const auto& full = client.ask(fmt::format("publish {{name: 'n' value: '{}'}}", std::string(20'000, 'v'))).error();
    CHECK(full.code() == v1::Error::LIMIT);
    CHECK_THAT(full.message(), Contains("10000") && Contains("--max-memory"));
    CHECK_FALSE(client.ask("publish {name: 'n' value: 'small'}").has_error());
}

TEST_CASE("a call that depends on a peer ends when the peer does") {
    World world;
    auto& waiter = world.client();
    auto& peer = world.client("node2");
    const auto request = fmt::format("depends_on: {} lookup {{name: 'n' wait: true}}", peer.lease);
    const auto call = waiter.call(request);
    world.pass(GENERATE(1s, 60s));
    REQUIRE(waiter.waits(call));
    peer.exit();
    CHECK_THAT(waiter.answers.at(call).error().message(), Contains("app on node2") && Contains("exited"));

    // A call that arrives after the peer's end names it too, until the server has forgotten the peer.
    for (const auto pause : {0s, 20s}) {
        world.pass(pause);
        const auto late = waiter.ask(request).error();
        CHECK(late.code() == v1::Error::PEER_GONE);
        CHECK_THAT(late.message(), Contains("app on node2") && Contains("exited"));
    }
    world.pass(60s);
    CHECK_THAT(waiter.ask(request).error().message(), Contains("its peer is gone"));
}

TEST_CASE("a watcher misses no change, or is told that it has") {
    World world;
    auto& client = world.client();
    const auto watch = [](std::uint64_t after) { return fmt::format("watch {{after_revision: {}}}", after); };
    const auto start = world.core->status().revision();
    const auto waiting = client.call(watch(start));
    client.ask("publish {name: 'n'}");
    client.ask("unpublish {name: 'n'}");

    const auto& first = client.answers.at(waiting).events().events(0);
    CHECK(first.kind() == v1::Event::NAME_PUBLISHED);
    CHECK(client.ask(watch(first.revision())).events().events(0).kind() == v1::Event::NAME_REMOVED);
    world.crash_and_reconnect();
    CHECK(client.ask(watch(first.revision())).error().code() == v1::Error::HISTORY_DROPPED);
}

TEST_CASE("a rank that enters twice is counted once") {
    World world;
    auto& one = world.client();
    const auto call = one.call(fence_entry(2, 1));
    one.connect();
    REQUIRE(one.waits(call));
    CHECK(entries(world.client().ask(fence_entry(2, 0))) == Texts{"r0", "r1"});
    CHECK(entries(one.answers.at(call)) == Texts{"r0", "r1"});
}

TEST_CASE("a retry after the release gets the same result, even from a restarted server") {
    World world;
    auto& unlucky = world.client();
    const auto call = unlucky.call(fence_entry(2, 0));
    unlucky.disconnect();
    world.client().ask(fence_entry(2, 1));
    world.crash_and_reconnect();
    CHECK(entries(unlucky.answers.at(call)) == Texts{"r0", "r1"});
    CHECK(world.core->status().fences().empty());
}

TEST_CASE("a timeout or a death releases all the others with the absent") {
    World world;
    auto& patient = world.client();
    auto& other = world.client("node9");
    const auto call = patient.call(fence_entry(6, 0));
    const auto other_call = other.call("timeout_ms: 60000 " + fence_entry(6, 2));
    SECTION("timeout") {
        world.pass(60s);
        CHECK_THAT(other.answers.at(other_call).error().message(), Contains("after 60s") && Contains("missing 1,3-5"));
        CHECK(patient.answers.at(call).error().code() == v1::Error::TIMED_OUT);
    }
    SECTION("death") {
        other.exit();
        CHECK(patient.answers.at(call).error().code() == v1::Error::PEER_GONE);
    }
    CHECK_THAT(patient.answers.at(call).error().message(),
               Contains("node9") && Contains("2 of 6 arrived; missing 1,3-5"));
}

TEST_CASE("a caller that disagrees with an open fence is refused, and the fence goes on") {
    World world;
    auto& first = world.client();
    const auto call = first.call(fence_entry(2, 0));
    auto& second = world.client();
    CHECK_THAT(second.ask(fence_entry(3, 1)).error().message(), Contains("size 2, not 3"));
    CHECK_THAT(second.ask(fence_entry(2, 0)).error().message(), Contains("rank 0 already"));
    CHECK(second.ask(fence_entry(2, 2)).error().code() == v1::Error::INVALID);
    CHECK(second.waits(second.call(fence_entry(2, 1, "round: 2"))));
    second.ask(fence_entry(2, 1));
    CHECK(entries(first.answers.at(call)).size() == 2);
}

TEST_CASE("a fence that sets the reserved field `queue` is refused, and enters nothing") {
    World world;
    v1::Request request;
    auto& fence = *request.mutable_enter_fence();
    // Field 6 as a varint with the value 1.
    REQUIRE(fence.ParseFromString("\x30\x01"));
    fence.set_name("f");
    fence.set_size(2);
    fence.add_entries();
    auto& client = world.client();
    const auto error = client.answers.at(client.call(request)).error();
    CHECK(error.code() == v1::Error::UNSUPPORTED);
    CHECK_THAT(error.message(), Catch::Contains("no field 6") && Catch::Contains("Pair"));
    CHECK(world.core->status().fences().empty());
}

TEST_CASE("a large fence result is packed, and unpacks to every entry") {
    World world;
    v1::Request request;
    auto& fence = *request.mutable_enter_fence();
    fence.set_name("f");
    fence.set_size(5000);
    Texts sent;
    for (std::uint32_t rank = 0; rank < fence.size(); ++rank) {
        fence.add_entries()->set_data(sent.emplace_back(fmt::format("{:0100}", rank)));
    }
    auto& client = world.client();
    const auto& reply = client.answers.at(client.call(request));
    CHECK(reply.fence().blocks_size() > 1);
    CHECK(reply.ByteSizeLong() < request.ByteSizeLong() / 10);
    CHECK(entries(reply) == sent);
}

TEST_CASE("a stopping server answers every waiter") {
    World world;
    auto& client = world.client();
    client.call("lookup {name: 'n' wait: true}");
    client.call(fence_entry(2, 0));
    client.call("join_group {name: 'g' jobs: 2 job {ranks: 1}}");
    world.core->stop("stopped");
    world.settle();
    REQUIRE(client.answers.size() == 3);
    for (const auto& [id, reply] : client.answers) {
        CHECK(reply.error().code() == v1::Error::STOPPED);
    }
}

} // namespace
} // namespace rdv::test
