#include <catch2/catch.hpp>
#include <fmt/core.h>

#include "tests/unit/world.h"

namespace rdv::test {
namespace {

using Catch::Contains;

/// A client whose first call joins group "g".
struct Joiner {
    Joiner(World& world, const std::string& terms, const std::string& job = "", const std::string& host = "node")
        : client(world.client(host)),
          join(client.call(fmt::format("report_progress: true join_group {{name: 'g' {} job {{{} {}}}}}", terms,
                                       job.find("ranks") == std::string::npos ? "ranks: 1" : "", job))) {}

    [[nodiscard]] bool waits() const { return client.waits(join); }
    [[nodiscard]] const v1::Error& error() const { return client.answers.at(join).error(); }
    [[nodiscard]] const v1::Seat& seat() const {
        REQUIRE(client.answers.at(join).has_seat());
        return client.answers.at(join).seat();
    }
    std::uint64_t call(const std::string& operation, const std::string& more = "") {
        return client.call(fmt::format("{} {{group_id: {} {}}}", operation, seat().group_id(), more));
    }

    Client& client;
    std::uint64_t join;
};

std::vector<Joiner> running_group(World& world, int jobs, const std::string& job = "") {
    std::vector<Joiner> members;
    members.reserve(static_cast<std::size_t>(jobs));
    for (int i = 0; i < jobs; ++i) {
        members.emplace_back(world, fmt::format("jobs: {}", jobs), fmt::format("array_index: {} {}", i, job),
                             fmt::format("node{}", i));
    }
    return members;
}

v1::GroupStatus::State state_of_group(const World& world) {
    return world.core->status("g").groups(0).state();
}

TEST_CASE("jobs are ordered by index, else naturally by host, else by arrival") {
    World world;
    const Joiner node66(world, "jobs: 5", "ranks: 3", "node66");
    const Joiner first_on_node7(world, "jobs: 5", "", "node7");
    const Joiner array(world, "jobs: 5", "array_index: 40", "zeta");
    const Joiner second_on_node7(world, "jobs: 5", "", "node7");
    REQUIRE(node66.waits());
    const Joiner indexed(world, "jobs: 5", "index: -2 array_index: 99", "zeta");

    CHECK(indexed.seat().position() == 0);
    CHECK(array.seat().position() == 1);
    CHECK(first_on_node7.seat().position() == 2);
    CHECK(second_on_node7.seat().position() == 3);
    CHECK(node66.seat().position() == 4);
    REQUIRE(array.seat().layout_size() == 2);
    CHECK(array.seat().layout(0).jobs() == 4);
    CHECK(array.seat().layout(1).ranks() == 3);
}

TEST_CASE("a job that disagrees is told why, and the others keep waiting") {
    World world;
    const Joiner first(world, "jobs: 2", "index: 0 mpi: 'Open MPI 4' mpi_job: '77'", "node1");
    const auto [terms, job, complaint] = GENERATE(table<std::string, std::string, std::string>({
        {"jobs: 3", "mpi: 'Open MPI 4'", "asks for 3 jobs"},
        {"jobs: 2", "mpi: 'MPICH 5'", "MPICH 5"},
        {"jobs: 2", "mpi: 'Open MPI 4' array_index: 0", "index 0 is taken"},
        {"jobs: 2", "mpi: 'Open MPI 4' mpi_job: '77'", "same MPI job id"},
    }));
    const Joiner odd(world, terms, job);
    CHECK(odd.error().code() == v1::Error::MISMATCH);
    CHECK_THAT(odd.error().message(), Contains(complaint) && Contains("node1"));
    CHECK(first.waits());
    CHECK(Joiner(world, "jobs: 2", "mpi: 'Open MPI 4'").seat().position() == 1);
}

TEST_CASE("a roster holds nobody who had already gone") {
    World world;
    const Joiner dead(world, "jobs: 2");
    dead.client.silent = true;
    const Joiner second(world, "jobs: 2");
    world.pass(10s);
    REQUIRE(second.waits());
    const Joiner third(world, "jobs: 2");
    CHECK(second.seat().position() == 0);
    CHECK(third.seat().position() == 1);
}

TEST_CASE("a confirmation from before the last job came does not count") {
    World world;
    const Joiner dead(world, "jobs: 2");
    dead.client.silent = true;
    const Joiner dying(world, "jobs: 2");
    dying.client.silent = true;
    CHECK(Joiner(world, "jobs: 2").waits());
}

TEST_CASE("a dead job's replacement takes its index as soon as the death is certain") {
    World world;
    const Joiner other(world, "jobs: 2", "index: 1");
    other.client.silent = true;
    const Joiner replacement(world, "jobs: 2", "index: 1");
    const Joiner last(world, "jobs: 2", "index: 0");
    REQUIRE(replacement.waits());
    world.pass(30s);
    CHECK(replacement.seat().position() == 1);
}

TEST_CASE("a requeued job replaces its earlier run, even one that still lives") {
    World world;
    const Joiner earlier(world, "jobs: 2", "scheduler_job: '12'");
    const Joiner later(world, "jobs: 2", "scheduler_job: '12' restarts: 1");
    CHECK_THAT(earlier.error().message(), Contains("requeued"));
    CHECK(later.waits());
    CHECK_THAT(Joiner(world, "jobs: 2", "scheduler_job: '12'").error().message(), Contains("requeued"));
}

TEST_CASE("a timeout says who came and who is missing") {
    World world;
    const Joiner other(world, "jobs: 8", "array_index: 0", "node1");
    auto& client = world.client("node2");
    const auto join = client.call("timeout_ms: 90000 join_group {name: 'g' jobs: 8 job {ranks: 1 array_index: 3}}");
    world.pass(50s);
    world.crash_and_reconnect();
    world.pass(40s);
    CHECK(client.answers.at(join).error().message() == "timed out after 90s waiting for group \"g\": 2 of 8 jobs have "
                                                       "arrived (node1, node2); 6 missing: index 1-2,4-7");
    CHECK(other.waits());
}

TEST_CASE("a wait of 48 hours ends in a seal, with few words on the way") {
    World world;
    const Joiner first(world, "jobs: 3");
    world.pass(24h);
    const Joiner second(world, "jobs: 3");
    world.pass(24h);
    REQUIRE(first.waits());
    CHECK(first.client.progress.size() == 2);
    CHECK(Joiner(world, "jobs: 3").seat().position() == 2);
    CHECK(first.seat().position() == 0);
}

TEST_CASE("the order of arrival survives a restart") {
    World world;
    const Joiner first(world, "jobs: 3");
    world.pass(5s);
    const Joiner second(world, "jobs: 3");
    world.pass(5s);
    world.crash();
    const Joiner wrong_size(world, "jobs: 4");
    second.client.connect();
    first.client.connect();
    CHECK(wrong_size.error().code() == v1::Error::MISMATCH);
    const Joiner third(world, "jobs: 3");
    CHECK(first.seat().position() == 0);
    CHECK(second.seat().position() == 1);
}

TEST_CASE("a death fails the group and its fences, and all hear who died") {
    World world;
    auto members = running_group(world, 3, "ranks: 2");
    world.crash_and_reconnect();
    const auto end = members[0].call("await_group_end");
    const auto fence = members[2].call("enter_fence", "name: 'f' size: 3 entries {rank: 2}");
    members[1].client.exit();
    for (const auto& error : {members[0].client.answers.at(end).error(), members[2].client.answers.at(fence).error()}) {
        CHECK(error.code() == v1::Error::GROUP_FAILED);
        CHECK_THAT(error.message(), Contains("node1") && Contains("ranks 2-3"));
    }
}

TEST_CASE("a failure names the members that were out of contact, which may have caused it") {
    World world;
    auto members = running_group(world, 4);
    std::string failure = "rank 0 aborted";
    SECTION("a broken connection") {
        members[2].client.disconnect();
        failure = "while job 2 (app on node2, pid 3) with rank 2 was out of contact, rank 0 aborted";
    }
    SECTION("two silent hosts") {
        members[1].client.silent = members[3].client.silent = true;
        world.pass(1min);
        failure = "while job 1 (app on node1, pid 2) with rank 1 and 1 other job were out of contact, rank 0 aborted";
    }
    SECTION("not one that has come back") {
        members[2].client.disconnect();
        members[2].client.connect();
    }
    SECTION("not one that had left") {
        members[2].call("leave_group");
        members[2].client.disconnect();
    }
    SECTION("not those that a restarted server still expects") {
        world.crash();
        members[0].client.connect();
    }
    SECTION("one that has not come back to a restarted server") {
        world.crash();
        for (const std::size_t index : {0U, 1U, 3U}) {
            members[index].client.connect();
        }
        world.pass(5s);
        failure = "while job 2 (app on node2, pid 3) with rank 2 was out of contact, rank 0 aborted";
    }
    SECTION("one that was unreachable before a restart") {
        members[2].client.silent = true;
        world.pass(1min);
        world.crash();
        members[0].client.connect();
        failure = "while job 2 (app on node2, pid 3) with rank 2 was out of contact, rank 0 aborted";
    }
    members[0].call("leave_group", "failure: 'rank 0 aborted'");
    CHECK(world.core->status("g").groups(0).failure() == failure);
}

TEST_CASE("a clean exit is no death, but ends a fence that needs every job") {
    World world;
    auto members = running_group(world, 2);
    const auto end = members[0].call("await_group_end");
    const auto fence = members[0].call("enter_fence", "name: 'f' size: 2 entries {rank: 0}");
    members[1].call("leave_group");
    members[1].client.exit();
    CHECK(members[0].client.waits(end));
    CHECK_THAT(members[0].client.answers.at(fence).error().message(), Contains("has left"));
    members[0].call("leave_group");
    CHECK_FALSE(members[0].client.answers.at(end).has_error());
    CHECK(state_of_group(world) == v1::GroupStatus::FINISHED);
}

TEST_CASE("silence is a death only after long, and only while most others are heard") {
    World world;
    auto members = running_group(world, 3);
    members[0].client.silent = true;
    SECTION("one host is cut off") {
        world.pass(10min);
        CHECK(world.core->status().groups(0).members(0).state() == v1::Member::UNREACHABLE);
        CHECK(state_of_group(world) == v1::GroupStatus::RUNNING);
        world.pass(1min);
        CHECK(state_of_group(world) == v1::GroupStatus::FAILED);
    }
    SECTION("the server is cut off from most") {
        members[1].client.silent = true;
        world.pass(5h);
        members[0].client.connect();
        members[1].client.connect();
        world.pass(1h);
        CHECK(state_of_group(world) == v1::GroupStatus::RUNNING);
    }
    SECTION("the server is cut off from most, and is restarted") {
        members[1].client.silent = true;
        world.pass(1min);
        world.crash();
        members[2].client.connect();
        world.pass(5h);
        CHECK(state_of_group(world) == v1::GroupStatus::RUNNING);
    }
    SECTION("most have gone while the server was away") {
        for (int restarts = 0; restarts < 2; ++restarts) {
            world.crash();
            members[2].client.connect();
            world.pass(10min);
            CHECK(state_of_group(world) == v1::GroupStatus::RUNNING);
        }
        world.pass(1min);
        CHECK(state_of_group(world) == v1::GroupStatus::FAILED);
    }
    SECTION("a group of which nobody is heard gives up its name") {
        members[1].client.silent = members[2].client.silent = true;
        world.pass(5min);
        CHECK(Joiner(world, "jobs: 1").error().code() == v1::Error::GROUP_FULL);
        world.pass(6min);
        CHECK(Joiner(world, "jobs: 1").seat().position() == 0);
    }
}

TEST_CASE("a member that was killed together with the server is soon dead, unless the group is suspended") {
    World world;
    auto members = running_group(world, 3);
    world.settings.killed_host = "node0";
    world.crash();
    world.pass(GENERATE(0h, 5h));
    members[1].client.connect();
    world.pass(5s);
    REQUIRE(state_of_group(world) == v1::GroupStatus::RUNNING);
    SECTION("it stays away") {
        world.pass(5s);
        CHECK_THAT(world.core->status().groups(0).failure(),
                   Contains("node0, pid 1) with rank 0 was killed together with the server"));
    }
    SECTION("it comes back") {
        members[0].client.connect();
        world.pass(5min);
        CHECK(state_of_group(world) == v1::GroupStatus::RUNNING);
    }
}

TEST_CASE("a wait for a group that has gone silent as a whole ends, and the group stays") {
    World world;
    auto members = running_group(world, 1);
    auto& waiter = world.client("other");
    const auto wait =
        waiter.call(fmt::format("depends_on: {} lookup {{name: 'n' wait: true}}", members[0].client.lease));
    members[0].client.silent = true;
    SECTION("the waiter is heard") {
        world.pass(world.settings.death_after);
        REQUIRE(waiter.waits(wait));
        world.pass(3 * world.settings.lease);
        CHECK_THAT(waiter.answers.at(wait).error().message(), Contains("node0") && Contains("was silent for"));
    }
    SECTION("the server was cut off from both, and the waiter is back first") {
        waiter.silent = true;
        world.pass(2 * world.settings.death_after);
        waiter.silent = false;
        waiter.connect();
        world.pass(world.settings.lease / 2);
        members[0].client.silent = false;
        members[0].client.connect();
        world.pass(2 * world.settings.death_after);
        CHECK(waiter.waits(wait));
    }
    CHECK(state_of_group(world) == v1::GroupStatus::RUNNING);
}

TEST_CASE("the nodes of one job share its index, and keep their order") {
    World world;
    const Joiner last(world, "jobs: 3", "array_index: 2");
    const Joiner second(world, "jobs: 3", "array_index: 1 node: 1 nodes: 2");
    CHECK(Joiner(world, "jobs: 3", "array_index: 1 nodes: 2").seat().position() == 0);
    CHECK(second.seat().position() == 1);
}

TEST_CASE("a group that has shrunk closes its ranks, and can grow again") {
    World world;
    const auto* terms = "jobs: 3 growable: true";
    std::deque<Joiner> members;
    for (const auto* job : {"time_left_ms: 1000", "ranks: 2", "ranks: 3 time_left_ms: 9000"}) {
        members.emplace_back(world, terms, job);
    }
    for (const auto* positions : {"positions: 3", "positions: [0, 1, 2]"}) {
        CHECK(members[0].client.answers.at(members[0].call("shrink_group", positions)).has_error());
    }
    members[1].call("leave_group");
    const auto& seat = members[0].client.answers.at(members[0].call("shrink_group", "positions: [0, 1]")).seat();
    CHECK(seat.layout(0).ranks() == 3);
    CHECK(seat.deadline_ms() == core::to_ms(world.now + 9s));
    world.crash_and_reconnect();
    CHECK_FALSE(members[0].client.answers.at(members[0].call("leave_group")).has_error());
    members[0].client.exit();
    CHECK(members[2].client.answers.at(members[2].call("enter_fence", "name: 'f' size: 1 entries {}")).has_fence());
    const Joiner late(world, terms);
    members[2].call("admit_late_jobs");
    CHECK(late.seat().position() == 1);
}

TEST_CASE("captured output says that a restart has lost it") {
    World world;
    const bool captures = GENERATE(false, true);
    auto members = running_group(world, 1, captures ? "captures: true" : "");
    CHECK_FALSE(members[0].client.ask("read_output {group: 'g'}").output().lost_in_restart());
    world.crash_and_reconnect();
    CHECK(members[0].client.ask("read_output {group: 'g'}").output().lost_in_restart() == captures);
}

TEST_CASE("a fence past a limit fails for all who wait there, and for those who come just after") {
    World world({.memory_bytes = 10'000});
    const auto enter = [](Client& client, std::size_t bytes) {
        return client.call(
            fmt::format("enter_fence {{name: 'f' size: 4 entries {{data: '{}'}}}}", std::string(bytes, 'x')));
    };
    std::vector<Client*> clients;
    for (const std::size_t bytes : {4000U, 4000U, 4000U, 1U}) {
        enter(*clients.emplace_back(&world.client()), bytes);
    }
    for (auto* client : clients) {
        CHECK(client->answers.at(1).error().code() == v1::Error::LIMIT);
        enter(*client, 1);
    }
    CHECK(entries(clients[0]->answers.at(2)).size() == 4);
}

TEST_CASE("an ended group's name can be used again, but not by its stragglers") {
    World world;
    auto members = running_group(world, 2, "submission: '100'");
    CHECK(Joiner(world, "jobs: 2", "array_index: 2 submission: '100'").error().code() == v1::Error::GROUP_FULL);
    members[0].call("leave_group");
    const Joiner next_step(world, "jobs: 2", "array_index: 0 submission: '100'", "node0");
    members[1].call("leave_group");
    world.crash_and_reconnect();

    CHECK(Joiner(world, "jobs: 2", "array_index: 3 submission: '100'").error().code() == v1::Error::GROUP_ENDED);
    const Joiner newcomer(world, "jobs: 2", "array_index: 1 submission: '101'");
    CHECK(next_step.seat().group_id() == newcomer.seat().group_id());
    CHECK(next_step.seat().group_id() != members[0].seat().group_id());
}

TEST_CASE("a group with a least size starts with what has come by the last call") {
    World world;
    const auto* terms = "jobs: 4 min_jobs: 2 last_call_ms: 60000";
    const Joiner first(world, terms);
    world.pass(1h);
    const Joiner second(world, terms);
    world.pass(59s);
    const Joiner third(world, terms);
    REQUIRE(first.waits());
    world.pass(1s);
    CHECK(first.seat().layout(0).jobs() == 3);
    CHECK(Joiner(world, terms).error().code() == v1::Error::GROUP_FULL);
}

TEST_CASE("late jobs are admitted behind the members, as far as there is room") {
    World world;
    const auto* terms = "jobs: 3 min_jobs: 1 growable: true";
    Joiner founder(world, terms, "index: 5");
    const auto count = founder.call("await_late_jobs", "known: 0");
    const Joiner late(world, terms, "index: 2");
    const Joiner later(world, terms, "index: 1");
    const Joiner surplus(world, terms, "index: 0");
    CHECK(founder.client.answers.at(count).late_jobs() == 1);
    REQUIRE(late.waits());

    const auto& grown = founder.client.answers.at(founder.call("admit_late_jobs")).seat();
    CHECK(grown.first_admitted() == 1);
    CHECK(grown.layout(0).jobs() == 3);
    CHECK(later.seat().position() == 1);
    CHECK(late.seat().position() == 2);
    CHECK(surplus.error().code() == v1::Error::GROUP_FULL);
}

TEST_CASE("cancelling releases the waiting jobs and refuses the rest of their submission") {
    World world;
    const Joiner waiting(world, "jobs: 3", "submission: '7'");
    REQUIRE(world.client().ask("cancel_group {name: 'g'}").has_status());
    CHECK_THAT(waiting.error().message(), Contains("cancelled"));
    CHECK(Joiner(world, "jobs: 3", "submission: '7'").error().code() == v1::Error::GROUP_ENDED);
    CHECK(Joiner(world, "jobs: 3", "submission: '8'").waits());
}

TEST_CASE("captured output is bounded and says what it dropped") {
    World world;
    auto members = running_group(world, 1);
    constexpr std::uint64_t lines = 12;
    v1::Request request;
    request.mutable_append_output()->set_group_id(members[0].seat().group_id());
    request.mutable_append_output()->add_lines()->set_text(std::string(limits::mebibyte, 'x'));
    for (std::uint64_t i = 0; i < lines; ++i) {
        members[0].client.call(request);
    }
    members[0].call("leave_group");
    std::uint64_t read = 0;
    std::uint64_t dropped = 0;
    for (v1::Output output; !output.ended();) {
        output = members[0].client.ask(fmt::format("read_output {{group: 'g' from: {}}}", output.next())).output();
        read += static_cast<std::uint64_t>(output.lines_size());
        dropped += output.dropped();
    }
    CHECK(read == 7);
    CHECK(dropped == lines - read);
}

} // namespace
} // namespace rdv::test
