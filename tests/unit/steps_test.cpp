#include "proto/steps.h"
#include "tests/unit/launchers.h"

namespace rdv::test {
namespace {

std::deque<FakeLauncher> plain_run(World& world, int jobs) {
    auto all = launchers(world, jobs, fmt::format("jobs: {} policy {{}}", jobs));
    std::ranges::for_each(all, &FakeLauncher::next_part);
    return all;
}

std::uint64_t enter_step_fence(FakeLauncher& job, int size) {
    return job.client.call(fmt::format("enter_fence {{name: 'f' size: {} step_id: {} entries {{rank: {}}}}}", size,
                                       job.part.plan().step_id(), job.part.part()));
}

TEST_CASE("steps: a run gets one on all its members, each told its own part") {
    World world;
    const auto* terms = "jobs: 3 policy {}";
    FakeLauncher last(world, "a", terms, "index: 2 ranks: 3 machine: 'm' devices: 'gpu1' addresses: ['1', 'bridge']");
    FakeLauncher middle(world, "b", terms, "index: 1 machine: 'n' addresses: ['2', 'bridge'] time_left_ms: 5000");
    FakeLauncher first(world, "a", terms, "index: 0 machine: 'm' devices: 'gpu0' addresses: ['1', 'bridge']");
    if (GENERATE(false, true)) {
        world.crash_and_reconnect();
    }
    CHECK(last.seat().position() == 2);
    CHECK(last.seat().layout().empty());
    REQUIRE(last.seat().ambiguous_addresses_size() == 1);
    const auto& own = last.next_part();
    CHECK(own.part() == 2);
    CHECK(own.ranks_on_machine() == 5);
    CHECK(own.slots_size() == 3);
    REQUIRE(own.neighbors_size() == 2);
    CHECK(own.neighbors(0).devices(0) == "gpu0");
    CHECK(own.neighbors(1).part() == 2);
    CHECK(own.plan().part_sizes_size() == 3);
    CHECK(own.plan().part_sizes(2) == 3);
    CHECK(own.plan().hosts(1) == "b");
    CHECK(own.plan().ambiguous_addresses(0) == "bridge");
    CHECK(own.plan().deadline_ms() == core::to_ms(world.now + 5s));
    CHECK(first.next_part().plan().SerializeAsString() == own.plan().SerializeAsString());
    CHECK(middle.next_part().neighbors().empty());
    CHECK(middle.news() == nullptr);
    CHECK(first.client.ask(fmt::format("describe_step {{step_id: {}}}", own.plan().step_id())).assignment().has_plan());
}

TEST_CASE("steps: a seat that was stored and not delivered is the same after a crash") {
    World world;
    const FakeLauncher first(world, "a", "jobs: 2");
    world.by_hand = true;
    const FakeLauncher second(world, "b", "jobs: 2", "ranks: 3");
    first.client.read();
    second.client.read();
    world.commit();
    world.by_hand = false;
    world.crash_and_reconnect();
    CHECK(first.seat().position() == 0);
    CHECK(second.seat().position() == 1);
    CHECK(second.seat().layout(1).ranks() == 3);
}

TEST_CASE("steps: members leave a run one by one, and their reports show in its status") {
    World world;
    auto jobs = plain_run(world, 2);
    jobs[1].report("staged: true wired_up: true ranks {pid: 41} ranks {pid: 42}");
    world.crash_and_reconnect();
    CHECK(group_in(world).members(1).ranks(1).pid() == 42);
    CHECK(group_in(world).members(1).staged_ms() != 0);
    CHECK(group_in(world).members(0).wired_up_ms() == 0);
    const auto brief = jobs[0].client.ask("get_status {group: 'g' without_ranks: true}").status().groups(0);
    CHECK((brief.members(1).ranks().empty() && brief.steps(0).parts().empty() && brief.members(1).staged_ms() != 0));

    const auto fence = enter_step_fence(jobs[0], 2);
    jobs[1].report("done: true");
    CHECK_THAT(jobs[0].client.answers.at(fence).error().message(), Catch::Contains("node1, pid 2) has left"));
    jobs[1].tell_group("leave_group");
    jobs[1].client.exit();
    CHECK(jobs[0].step().state() == v1::StepStatus::RUNNING);
    jobs[0].report("done: true");
    CHECK(jobs[0].step().state() == v1::StepStatus::FINISHED);
    jobs[0].tell_group("leave_group");
    CHECK(group_in(world).state() == v1::GroupStatus::FINISHED);
}

TEST_CASE("steps: without restarts a failure ends the group at once, in words and as data") {
    World world;
    auto jobs = plain_run(world, 2);
    const auto id = jobs[0].part.plan().step_id();
    const auto fence = enter_step_fence(jobs[0], 2);
    const auto reading = jobs[0].client.call(fmt::format("read_chunk {{step_id: {} stream: 's'}}", id));
    jobs[1].crash();
    for (const auto& error : {jobs[0].bad_news(), jobs[0].client.answers.at(fence).error()}) {
        CHECK(error.message() == "group \"g\" failed: rank 1 on node1 exited with status 7");
        CHECK(error.failure().status() == 7);
    }
    CHECK(group_in(world).members(1).state() == v1::Member::FAILED);
    world.crash_and_reconnect();
    CHECK(jobs[0].step().state() == v1::StepStatus::ENDING);
    CHECK(jobs[0].client.waits(reading));
    jobs[0].report("done: true");
    jobs[1].client.exit();
    CHECK(jobs[0].step().state() == v1::StepStatus::FAILED);
    CHECK(jobs[0].client.answers.at(reading).error().code() == v1::Error::GROUP_FAILED);
    CHECK(jobs[0].client.ask(fmt::format("read_chunk {{step_id: {} stream: 's'}}", id)).has_error());
    jobs[0].client.exit();
    world.pass(1min);
    CHECK(world.core->status().held_bytes() == 0);
}

TEST_CASE("steps: a call can depend on a part that has not yet opened its lease") {
    World world;
    auto jobs = plain_run(world, 2);
    world.pass(1min);
    const auto lookup = jobs[0].client.call(
        fmt::format("depends_on: {} lookup {{name: 'n' wait: true}}", lease_of_part(jobs[0].part.plan().step_id(), 1)));
    world.pass(1min);
    REQUIRE(jobs[0].client.waits(lookup));
    jobs[1].report("done: true");
    CHECK(jobs[0].client.answers.at(lookup).error().code() == v1::Error::PEER_GONE);
}

TEST_CASE("steps: a signal reaches the followers once") {
    World world;
    auto jobs = plain_run(world, 1);
    const auto id = jobs[0].part.plan().step_id();
    const auto follow = jobs[0].client.call(
        fmt::format("follow_step {{step_id: {} known_revision: {}}}", id, jobs[0].step().revision()));
    auto& user = world.client();
    CHECK(user.ask(fmt::format("signal_step {{step_id: {} signal: 0}}", id)).error().code() == v1::Error::INVALID);
    world.by_hand = true;
    user.call(fmt::format("signal_step {{step_id: {} signal: 10}}", id));
    world.commit();
    world.by_hand = false;
    world.crash_and_reconnect();
    CHECK(jobs[0].client.answers.at(follow).step().signals(0) == 10);
    CHECK(jobs[0].step().signal_count() == 1);
}

TEST_CASE("steps: jobs that disagree on the policy are told the flag") {
    World world;
    const FakeLauncher first(world, "node1", "jobs: 2 policy {}");
    const auto [policy, complaint] = GENERATE(table<std::string, std::string>({
        {"", "this job joins through the library"},
        {"policy {held: true}", "`rdv hold`"},
        {"policy {max_restarts: 2}", "--max-restarts: this one has 2"},
        {"policy {restart_on: MEMBER_LOST}", "--restart-on: this one has member lost"},
        {"policy {spares: 1}", "--spares"},
        {"policy {grace_ms: 5000}", "--grace: this one has 5s"},
        {"policy {need_ms: 1000}", "--need"},
        {"policy {warn_signal: 10 warn_ms: 2000}", "--warn: this one has SIGUSR1@2s"},
        {"policy {death_after_ms: 1000}", "--death-after"},
        {"policy {idle_exit_ms: 1000}", "--idle-exit"},
        {"policy {staged_paths: 1}", "give every job the same number of --stage options"},
    }));
    const FakeLauncher odd(world, "node2", "jobs: 2 " + policy);
    CHECK(odd.refusal().code() == v1::Error::MISMATCH);
    CHECK_THAT(odd.refusal().message(), Catch::Contains(complaint) && Catch::Contains("node1"));
    CHECK(first.waits());
}

TEST_CASE("steps: three times as many uneven jobs store at most four times the bytes") {
    const std::string policy = GENERATE("", "policy {}");
    const auto bytes_for = [&](int jobs) {
        World world;
        world.by_hand = true;
        for (int i = 0; i < jobs; ++i) {
            FakeLauncher(world, fmt::format("node{}", i), fmt::format("jobs: {} {}", jobs, policy),
                         i % 2 == 0 ? "ranks: 32" : "ranks: 48");
        }
        std::ranges::for_each(world.clients, &Client::read);
        world.commit();
        REQUIRE(group_in(world).state() == v1::GroupStatus::RUNNING);
        std::size_t bytes = 0;
        for (const auto& [key, value] : world.disk) {
            bytes += key.size() + value.size();
        }
        return bytes;
    };
    const auto few = bytes_for(667);
    CHECK(bytes_for(2001) <= 4 * few);
}

} // namespace
} // namespace rdv::test
