// Growing, handing over, and the time that --time allows.
#include <csignal>

#include "status/submission.h"
#include "tests/unit/launchers.h"

namespace rdv::test {
namespace {

/// Jobs of four hours for one group, whose program saves for ten minutes at most.
struct Succession {
    using Job = std::deque<FakeLauncher>;

    void ask_for(const std::string& size, const std::string& policy) {
        terms = fmt::format("{} policy {{warn_signal: {} warn_ms: 600000 {}}}", size, SIGUSR1, policy);
    }

    Job start_job(int nodes, std::chrono::milliseconds limit = 4h) {
        Job job;
        ++jobs;
        for (int node = 0; node < nodes; ++node) {
            job.emplace_back(world, fmt::format("node{}.{}", jobs, node), terms,
                             fmt::format("array_index: {0} scheduler_job: '{0}' node: {1} nodes: {2} time_left_ms: {3}",
                                         jobs, node, nodes, limit.count()));
        }
        return job;
    }

    static void take_parts(Job& job) { std::ranges::for_each(job, &FakeLauncher::next_part); }
    static void save(Job& job) {
        REQUIRE(job.front().step().warned());
        for (auto& launcher : job) {
            launcher.report("done: true");
        }
    }

    /// Heartbeats would make hours slow.
    World world{{.lease = 6h}};
    std::string terms;
    int jobs = 0;
};

TEST_CASE_METHOD(Succession, "a range grows after its interval, also across a restart of the server, and for free") {
    ask_for("jobs: 4 min_jobs: 2", "max_restarts: 1");
    auto first = start_job(2);
    world.pass(1s);
    take_parts(first);
    auto second = start_job(2);
    world.pass(29min);
    CHECK_FALSE(first[0].step().warned());
    world.pass(2min);
    world.crash_and_reconnect();
    save(first);
    world.pass(10s);
    CHECK(second[0].next_part().plan().part_sizes_size() == 4);
    CHECK(group_in(world).restarts() == 1);
    CHECK(group_in(world).free_restarts() == 1);
}

TEST_CASE_METHOD(Succession, "no restart is made for hosts that would not earn it back, or on the last attempt") {
    const auto [policy, nodes] = GENERATE(std::pair("max_restarts: 5", 1), std::pair("max_restarts: 0", 8));
    ask_for("jobs: 32 min_jobs: 16", policy);
    auto first = start_job(16);
    world.pass(1s);
    take_parts(first);
    world.pass(2h);
    start_job(nodes);
    world.pass(1h);
    CHECK_FALSE(first[0].step().warned());
}

TEST_CASE_METHOD(Succession, "a program that ignores the early warning is ended when its time to save is over") {
    ask_for("jobs: 2 min_jobs: 1", "max_restarts: 1 grow_every_ms: 1000");
    auto first = start_job(1);
    world.pass(1s);
    take_parts(first);
    start_job(1);
    world.pass(9min);
    CHECK(first[0].step().state() == v1::StepStatus::RUNNING);
    world.pass(2min);
    CHECK_THAT(first[0].step().failure().detail(), Catch::Contains("to save were over"));
}

TEST_CASE_METHOD(Succession, "a whole successor takes over at once, and restarts count by the time that was run") {
    ask_for("jobs: 2", "max_restarts: 2 counts_hosts: true stretch_ms: 14400000");
    auto job = start_job(2);
    for (const std::uint32_t counted : {0, 0, 1, 1, 1, 2}) {
        take_parts(job);
        world.pass(80min);
        auto successor = start_job(2);
        save(job);
        CHECK_THAT(job[1].last_word(), Catch::Contains("hosts with more time left"));
        CHECK(group_in(world).restarts() - group_in(world).free_restarts() == counted);
        job = std::move(successor);
    }
}

TEST_CASE_METHOD(Succession, "the successors of --jobs stand by as before") {
    ask_for("jobs: 2", "max_restarts: 2");
    auto job = start_job(2);
    take_parts(job);
    world.pass(1h);
    const auto successor = start_job(2);
    world.pass(1h);
    CHECK_FALSE(job[0].step().warned());
    CHECK(successor[0].waits());
}

TEST_CASE_METHOD(Succession, "a second job that starts together with the first is let go, and disturbs nothing") {
    ask_for("jobs: 2", "max_restarts: 2 counts_hosts: true");
    auto job = start_job(2);
    take_parts(job);
    world.pass(5s);
    for (const auto& launcher : start_job(2)) {
        CHECK(launcher.refusal().code() == v1::Error::GROUP_FULL);
    }
    world.pass(1h);
    CHECK_FALSE(job[0].step().warned());
}

TEST_CASE_METHOD(Succession, "--time ends a program whose jobs have longer, also after a restart of the server") {
    ask_for("jobs: 1", "stretch_ms: 3600000");
    auto job = start_job(1, 28h);
    CHECK(job[0].next_part().plan().deadline_ms() == core::to_ms(world.now + 1h));
    world.pass(51min);
    CHECK(job[0].step().warned());
    world.crash_and_reconnect();
    world.pass(10min);
    job[0].report("done: true");
    CHECK_THAT(group_in(world).failure(), Catch::Contains("the 1h00m that --time allows"));
}

TEST_CASE_METHOD(Succession, "a job that was given time to wait leaves while it could still run for all of --time") {
    ask_for("jobs: 2", "stretch_ms: 3600000");
    const FakeLauncher waiter(world, "node", terms, "submitted: false time_left_ms: 10800000");
    v1::Job job;
    job.set_submitted(true);
    job.set_time_left_ms(10'800'000);
    CHECK(need_ms_of(job, group_in(world).policy()) == 3'600'000);
    job.set_time_left_ms(3'599'000);
    CHECK(need_ms_of(job, group_in(world).policy()) < 1'000'000);
}

} // namespace
} // namespace rdv::test
