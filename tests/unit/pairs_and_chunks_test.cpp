#include <catch2/catch.hpp>
#include <fmt/core.h>

#include "tests/unit/world.h"

namespace rdv::test {
namespace {

std::uint64_t offer_to(const char* verb, Client& client, const std::string& more = "") {
    return client.call(fmt::format("pair {{ place: 'port' accepts: {} offer: '{}' route: 'rdv run' }} {}",
                                   std::string(verb) == "accept", client.host, more));
}

std::string write_chunk(int number, int readers) {
    return fmt::format("write_chunk {{ step_id: 7 stream: 'out' readers: {} chunk {{ number: {} data: 'data{}' }} }}",
                       readers, number, number);
}

std::string read_chunk(int taken) {
    return fmt::format("read_chunk {{ step_id: 7 stream: 'out' taken {{ number: {} }} }}", taken);
}

TEST_CASE("pairing serves connectors in the order of their arrival") {
    World world;
    auto& first = world.client("first");
    auto& second = world.client("second");
    auto& server = world.client("server");
    offer_to("connect", first);
    offer_to("connect", second);
    CHECK(server.answers.at(offer_to("accept", server)).partner().offer() == "first");
    CHECK(first.answers.at(1).partner().lease() == server.lease);
    CHECK(second.waits(1));
    CHECK(server.answers.at(offer_to("accept", server)).partner().offer() == "second");
}

TEST_CASE("pairing passes over paused and dead callers, and the paused keep their turn") {
    World world;
    auto& dead = world.client("dead");
    auto& paused = world.client("paused");
    auto& also_paused = world.client("also");
    auto& awake = world.client("awake");
    for (auto* client : {&dead, &paused, &also_paused, &awake}) {
        offer_to("connect", *client);
    }
    dead.disconnect();
    paused.silent = also_paused.silent = true;
    auto& server = world.client("server");
    offer_to("accept", server);
    world.pass(1s);
    CHECK(server.answers.at(1).partner().offer() == "awake");
    offer_to("connect", awake);
    paused.silent = false;
    paused.read();
    CHECK(server.answers.at(offer_to("accept", server)).partner().offer() == "paused");
}

TEST_CASE("pairing does not trust an answer from before the partner came, and keeps its timeout") {
    World world;
    auto& paused = world.client("paused");
    auto& server = world.client("server");
    offer_to("connect", paused);
    paused.silent = true;
    offer_to("accept", server);
    server.silent = true;
    auto& late = world.client("late");
    offer_to("connect", late, "timeout_ms: 4000");
    world.pass(2s);
    world.crash();
    late.connect();
    world.pass(2s);
    CHECK(late.answers.at(1).error().code() == v1::Error::TIMED_OUT);
}

TEST_CASE("pairing gives a retry the same partner after a crash") {
    World world;
    auto& client = world.client("client");
    auto& server = world.client("server");
    offer_to("connect", client);
    world.by_hand = true;
    offer_to("accept", server);
    client.read();
    server.read();
    CHECK(server.inbox.empty());
    world.commit();
    world.by_hand = false;
    world.crash();
    offer_to("connect", world.client("other"));
    server.connect();
    client.connect();
    CHECK(server.answers.at(1).partner().offer() == "client");
    CHECK(client.answers.at(1).partner().offer() == "server");
}

TEST_CASE("pairing tells both sides when their routes differ") {
    World world;
    auto& server = world.client("server");
    offer_to("accept", server);
    const auto error = world.client("client").ask("pair { place: 'port' route: 'rdv exec' }").error();
    CHECK(error.code() == v1::Error::MISMATCH);
    CHECK_THAT(error.message(), Catch::Contains("uses \"rdv run\"") && Catch::Contains("uses \"rdv exec\""));
    CHECK(server.answers.at(1).error().message() == error.message());
}

TEST_CASE("a child lease outlasts the silence that its parent does, and no more") {
    World world;
    auto& member = world.client();
    member.ask("join_group { name: 'g' jobs: 1 job { ranks: 1 } }");
    auto& child = world.child(member, 100);
    child.ask("publish { name: 'port' }");
    CHECK(world.core->status().leases() == 1);
    member.silent = true;
    world.pass(5min);
    CHECK(world.core->status().names_size() == 1);
    member.connect();
    SECTION("it is opened again") {
        child.connect();
        world.pass(1min);
        CHECK(world.core->status().names_size() == 1);
        member.exit();
    }
    SECTION("it was closed during the silence") {
        world.pass(6s);
    }
    CHECK(world.core->status().names_size() == 0);
}

TEST_CASE("a chunk waits for all its readers, and is never stored") {
    World world;
    auto& writer = world.client();
    auto& quick = world.client();
    auto& slow = world.client();
    const auto held = world.core->status().held_bytes();
    writer.call(write_chunk(1, 2));
    writer.call(write_chunk(2, 2));
    CHECK(world.core->status().held_bytes() > held);
    CHECK(quick.ask(read_chunk(0)).chunk().data() == "data1");
    CHECK(quick.ask(read_chunk(1)).chunk().data() == "data2");
    const auto standing = quick.call(read_chunk(2));
    CHECK(slow.ask(read_chunk(0)).chunk().data() == "data1");
    CHECK(writer.waits(1));
    CHECK(slow.ask(read_chunk(1)).chunk().data() == "data2");
    CHECK_FALSE(writer.waits(1));
    CHECK(writer.waits(2));
    CHECK(world.disk.empty());

    world.crash_and_reconnect();
    slow.call(read_chunk(2));
    CHECK_FALSE(writer.waits(2));
    CHECK(quick.waits(standing));
}

TEST_CASE("a chunk counts against the server's memory") {
    World world({.memory_bytes = 4096});
    v1::Request request;
    request.mutable_write_chunk()->set_stream("out");
    request.mutable_write_chunk()->set_readers(1);
    request.mutable_write_chunk()->mutable_chunk()->set_data(std::string(5000, 'x'));
    auto& writer = world.client();
    CHECK(writer.answers.at(writer.call(request)).error().code() == v1::Error::LIMIT);
}

} // namespace
} // namespace rdv::test
