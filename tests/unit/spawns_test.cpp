#include "proto/steps.h"
#include "tests/unit/launchers.h"

namespace rdv::test {
namespace {

using Catch::Contains;

/// The lease of a launcher's last part, from which its ranks spawn.
struct SpawningPart {
    SpawningPart(World& world, FakeLauncher& job)
        : step(job.part.plan().step_id()), client(world.child(job.client, lease_of_part(step, job.part.part()))) {}

    const v1::Reply& spawn(const std::string& apps = "apps {program: 'child' ranks: 1}") {
        return client.ask(fmt::format("start_step {{group: 'g' order {{parent: {} {}}}}}", step, apps));
    }
    v1::StepStatus news_of(std::uint64_t id) {
        return client.ask(fmt::format("follow_step {{step_id: {}}}", id)).step();
    }

    std::uint64_t step;
    Client& client;
};

/// One rank on "a", and two slots on "b".
struct ParentAndPool {
    explicit ParentAndPool(const std::string& policy = "")
        : parent(world, "a", fmt::format("jobs: 2 policy {{{}}}", policy), "ranks: 1"),
          pool(world, "b.example", fmt::format("jobs: 2 policy {{{}}}", policy), "ranks: 0 slots: 2"),
          root(parent.next_part()), ranks(world, parent) {}

    void maybe_crash() {
        if (GENERATE(false, true)) {
            world.crash_and_reconnect();
        }
    }

    World world;
    FakeLauncher parent;
    FakeLauncher pool;
    v1::Assignment root;
    SpawningPart ranks;
};

/// "a:1 b:2" for the newest step.
std::string newest_parts(const World& world) {
    const auto group = group_in(world);
    std::string text;
    for (const auto& part : group.steps().rbegin()->parts()) {
        text += fmt::format("{}{}:{}", text.empty() ? "" : " ", part.host().front(), part.rank_count());
    }
    return text;
}

TEST_CASE_METHOD(ParentAndPool, "spawns: free slots go first, and then the members take turns") {
    CHECK(root.plan().universe() == 3);
    CHECK(pool.news() == nullptr);
    for (const auto* expected : {"b:1", "b:1", "a:1", "b:1", "a:1"}) {
        ranks.spawn();
        CHECK(newest_parts(world) == expected);
    }
    ranks.spawn("apps {ranks: 2} apps {ranks: 3}");
    CHECK(newest_parts(world) == "a:2 b:3");
    CHECK(ranks.spawn("apps {ranks: 2049}").error().code() == v1::Error::LIMIT);
    CHECK(ranks.spawn("apps {ranks: 0}").error().code() == v1::Error::INVALID);
    CHECK_THAT(ranks.spawn("apps {ranks: 1 hosts: 'c'}").error().message(), Contains("its hosts are a, b.example"));
    const auto order = fmt::format("start_step {{group: 'g' order {{parent: {} apps {{ranks: 1}}}}}}", ranks.step);
    CHECK(world.client().ask(order).error().code() == v1::Error::INVALID);
}

TEST_CASE_METHOD(ParentAndPool, "spawns: a member gets several parts where programs take turns between hosts") {
    const auto id =
        ranks.spawn("apps {ranks: 1 hosts: 'b'} apps {ranks: 1 hosts: 'a'} apps {ranks: 2 hosts: 'b'}").step().id();
    maybe_crash();
    CHECK(pool.next_part().part() == 0);
    CHECK(pool.part.plan().first_part() == 1);
    pool.report("ready: true");
    CHECK(pool.next_part().part() == 2);
    CHECK(pool.part.slots(0) == 1);
    pool.report("ready: true");
    CHECK_FALSE(ranks.news_of(id).ready());
    CHECK(parent.next_part().part() == 1);
    parent.report("ready: true");
    CHECK(ranks.news_of(id).ready());
}

TEST_CASE_METHOD(ParentAndPool, "spawns: a child's failure is its root's only once it is ready") {
    const auto id = ranks.spawn().step().id();
    pool.next_part();
    pool.crash();
    pool.report("done: true");
    maybe_crash();
    CHECK(ranks.news_of(id).failure().status() == 7);
    CHECK(parent.step().state() == v1::StepStatus::RUNNING);

    ranks.spawn();
    pool.next_part();
    pool.report("ready: true");
    world.crash_and_reconnect();
    pool.crash();
    CHECK_THAT(parent.bad_news().message(), Contains("rank 1 of the spawned \"child\" on b.example"));
}

TEST_CASE_METHOD(ParentAndPool,
                 "spawns: a root ends after its family, and a member stays only while it may be needed") {
    const auto id = ranks.spawn().step().id();
    pool.next_part();
    pool.report("ready: true");
    CHECK(ranks.news_of(id).ready());
    SpawningPart child(world, pool);
    parent.report("done: true");
    ranks.client.exit();
    maybe_crash();
    REQUIRE(parent.news() != nullptr);
    CHECK(parent.news()->outcome_case() == v1::Reply::OUTCOME_NOT_SET);

    CHECK(child.spawn("apps {ranks: 3}").step().root() == root.plan().step_id());
    CHECK(newest_parts(world) == "b:3");
    pool.report("done: true");
    pool.next_part();
    CHECK(parent.step().state() == v1::StepStatus::RUNNING);
    CHECK(pool.news() == nullptr);
    pool.report("ready: true done: true");
    CHECK(parent.step().state() == v1::StepStatus::FINISHED);
    CHECK(pool.news() != nullptr);
}

TEST_CASE("spawns: a restart waits for the whole family, however many steps it has") {
    ParentAndPool run("max_restarts: 1");
    std::vector<v1::Assignment> children;
    for (int count = 0; count < 40; ++count) {
        run.ranks.spawn("apps {ranks: 1 hosts: 'b'}");
        children.push_back(run.pool.next_part());
        run.pool.report("ready: true");
        CHECK(run.ranks.news_of(run.pool.part.plan().step_id()).ready());
    }
    run.parent.client.call(fmt::format("signal_step {{step_id: {} signal: 10}}", run.ranks.step));
    CHECK(run.pool.step().signals(0) == 10);
    run.pool.crash();
    CHECK(run.ranks.spawn().error().code() == v1::Error::GROUP_FAILED);
    run.parent.report("done: true");
    run.maybe_crash();
    for (const auto& child : children) {
        CHECK(run.parent.news() == nullptr);
        run.pool.part = child;
        CHECK(run.pool.step().failure().status() == 7);
        run.pool.report("done: true");
    }
    CHECK(run.parent.next_part().plan().restarts() == 1);
}

TEST_CASE_METHOD(ParentAndPool, "spawns: a member that leaves without having run its child fails the group") {
    ranks.spawn();
    pool.tell_group("leave_group");
    CHECK_THAT(parent.bad_news().message(), Contains("left before it had finished"));
}

} // namespace
} // namespace rdv::test
