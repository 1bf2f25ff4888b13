#include "tests/unit/launchers.h"

namespace rdv::test {
namespace {

using Catch::Contains;

/// A run of launchers whose first step has begun.
struct Run {
    Run(int count, const std::string& size, const std::string& policy, const std::string& job = "")
        : terms(fmt::format("{} policy {{{}}}", size, policy)), jobs(launchers(world, count, terms, job)) {
        std::ranges::for_each(jobs, &FakeLauncher::next_part);
    }

    FakeLauncher& add(const std::string& host, const std::string& job = "") {
        return jobs.emplace_back(world, host, terms, job);
    }
    void done(std::initializer_list<std::size_t> which) {
        for (const auto index : which) {
            jobs[index].report("done: true");
        }
    }
    [[nodiscard]] v1::GroupStatus::State state() const { return group_in(world).state(); }

    World world;
    std::string terms;
    std::deque<FakeLauncher> jobs;
};

std::string requeued(int index) {
    return fmt::format("array_index: {0} scheduler_job: '9_{0}' submission: '9' restarts: 1", index);
}

TEST_CASE("restarts: the next attempt waits for every part of the last, and the restarts run out") {
    Run run(2, "jobs: 2", "max_restarts: 1");
    auto& jobs = run.jobs;
    jobs[1].crash();
    CHECK(jobs[0].step().state() == v1::StepStatus::ENDING);
    run.done({1});
    run.world.pass(1h);
    CHECK(jobs[1].news() == nullptr);
    run.done({0});
    CHECK(jobs[0].next_part().plan().restarts() == 1);
    CHECK(jobs[1].next_part().part() == 1);
    SECTION("it succeeds") {
        run.done({0});
        CHECK(jobs[0].news() == nullptr);
        run.done({1});
        CHECK_FALSE(jobs[0].news()->has_error());
        CHECK(run.state() == v1::GroupStatus::FINISHED);
        CHECK(group_in(run.world).members(0).state() == v1::Member::LEFT);
    }
    SECTION("it fails again") {
        jobs[0].crash();
        CHECK(jobs[1].bad_news().failure().host() == "node0");
        CHECK(group_in(run.world).restarts() == 1);
    }
}

TEST_CASE("restarts: a spare takes a lost job's place, whenever the server is killed") {
    const int crash_at = GENERATE(range(0, 14));
    const bool loses_batch = GENERATE(false, true);
    Run run(3, "jobs: 3", "max_restarts: 3 spares: 2");
    auto& [world, terms, jobs] = run;
    run.add("spare", "array_index: 3");
    run.add("second spare", "array_index: 4");
    CHECK(group_in(world).late_jobs_size() == 2);
    jobs[1].client.exit();
    jobs[0].news();
    jobs[2].news();
    world.by_hand = true;
    run.done({0, 2});
    for (int turn = 0; turn < 14; ++turn) {
        if (turn == crash_at) {
            if (!loses_batch) {
                world.commit();
            }
            world.crash();
            for (const std::size_t index : {0U, 2U, 3U, 4U}) {
                jobs[index].client.connect();
            }
        }
        turn % 3 == 0 ? world.commit() : (void)std::ranges::for_each(world.clients, &Client::read);
    }
    world.by_hand = false;
    world.settle();
    world.pass(1min);
    for (const auto& [index, part] : {std::pair(0U, 0U), {3U, 1U}, {2U, 2U}}) {
        CHECK(jobs[index].next_part().part() == part);
        CHECK(jobs[index].part.plan().restarts() == 1);
        CHECK(jobs[index].news() == nullptr);
    }
    CHECK(jobs[4].waits());
    CHECK(group_in(world).steps_size() == 2);
}

TEST_CASE("restarts: spares are released when they can no longer be needed") {
    Run run(2, "jobs: 2", GENERATE("spares: 1", "spares: 1 max_restarts: 1"));
    const auto& spare = run.add("spare", "array_index: 2 submission: '9'");
    if (run.terms.find("max_restarts") != std::string::npos) {
        REQUIRE(spare.waits());
        run.jobs[0].crash();
        run.done({0, 1});
    }
    CHECK(spare.refusal().code() == v1::Error::GROUP_FULL);
    CHECK_THAT(spare.refusal().message(), Contains("not needed") && !Contains("another name"));
    CHECK_THAT(run.add("stranger", "submission: '10'").refusal().message(), Contains("use another name"));
}

TEST_CASE("restarts: only the chosen causes restart, and a cancellation never does") {
    Run run(2, "jobs: 2", "max_restarts: 5 restart_on: MEMBER_LOST");
    SECTION("a crash alone") {
        run.jobs[1].crash();
        run.done({0, 1});
        CHECK(run.jobs[0].bad_news().failure().kind() == v1::Failure::RANK_EXITED);
        CHECK(group_in(run.world).members(1).state() == v1::Member::FAILED);
    }
    SECTION("a crash that a lost job has caused") {
        run.jobs[1].client.disconnect();
        run.jobs[0].crash();
        run.done({0});
        run.world.pass(10s);
        CHECK(group_in(run.world).vacancies() == 1);
        CHECK(run.add("new").next_part().part() == 1);
    }
    SECTION("a cancellation") {
        run.world.client().ask("cancel_group {name: 'g' reason: 'wrong input'}");
        CHECK_THAT(run.jobs[0].bad_news().message(), Contains("cancelled by app") && Contains(": wrong input"));
        CHECK(run.add("node0", requeued(0)).refusal().code() == v1::Error::GROUP_ENDED);
    }
}

TEST_CASE("restarts: a range of sizes goes on with what is left, and takes in late jobs") {
    Run run(3, "jobs: 4 min_jobs: 3", "max_restarts: 3");
    auto& jobs = run.jobs;
    run.add("late");
    run.add("later");
    jobs[0].crash();
    run.done({0, 1, 2});
    CHECK(jobs[3].next_part().part() == 3);
    CHECK(jobs[4].waits());
    jobs[4].client.exit();
    jobs[1].client.exit();
    for (const std::size_t index : {0U, 2U}) {
        jobs[index].next_part();
    }
    run.done({0, 2, 3});
    CHECK(jobs[3].next_part().part() == 2);
    CHECK(jobs[3].part.plan().part_sizes_size() == 3);
    run.world.crash_and_reconnect();
    CHECK(group_in(run.world).members(2).client().host() == "late");
}

TEST_CASE("restarts: a host that keeps failing gives way to a spare") {
    Run run(2, "jobs: 2", "max_restarts: 5");
    auto& spare = run.add("spare");
    for (int attempt = 0; attempt < 2; ++attempt) {
        REQUIRE(spare.waits());
        run.jobs[1].crash();
        run.done({0, 1});
        run.world.pass(1s);
        run.jobs[0].next_part();
        if (attempt == 0) {
            run.jobs[1].next_part();
        }
    }
    CHECK_THAT(run.jobs[1].bad_news().message(), Contains("lost its place") && Contains("gives way to a spare"));
    CHECK(spare.next_part().part() == 1);
}

TEST_CASE("restarts: a silent member holds the rest up as long as the policy says, and hears of it on its return") {
    Run run(2, "jobs: 2", "max_restarts: 2 death_after_ms: 20000");
    auto& spare = run.add("spare");
    run.jobs[1].news();
    run.jobs[1].client.silent = true;
    run.world.pass(45s);
    REQUIRE(run.jobs[0].step().state() == v1::StepStatus::RUNNING);
    run.world.pass(10s);
    run.done({0});
    CHECK(spare.next_part().part() == 1);
    run.jobs[1].client.connect();
    CHECK_THAT(run.jobs[1].bad_news().message(), Contains("lost its place") && Contains("was silent for 50s"));
}

TEST_CASE("restarts: a failed run does not wait for ever for a silent majority") {
    Run run(3, "jobs: 3", "max_restarts: 2");
    run.jobs[1].client.silent = run.jobs[2].client.silent = true;
    run.world.pass(1h);
    REQUIRE(group_in(run.world).vacancies() == 0);
    run.jobs[0].crash();
    run.world.pass(11min);
    CHECK(group_in(run.world).vacancies() == 2);
}

TEST_CASE("restarts: a job that is interrupted fails its step though its ranks exit with 0, if it may restart") {
    const bool may_restart = GENERATE(false, true);
    Run run(2, "jobs: 2", may_restart ? "max_restarts: 1" : "");
    run.jobs[1].tell_group("report_member", "interrupted_by: 15");
    run.done({0, 1});
    CHECK(group_in(run.world).members(1).interrupted_by() == 15);
    CHECK(run.jobs[0].step().failure().signal() == (may_restart ? 15 : 0));
    CHECK((run.jobs[0].news() == nullptr) == may_restart);
    run.jobs[1].tell_group("leave_group");
    if (may_restart) {
        CHECK(run.add("elsewhere", requeued(1)).next_part().part() == 1);
    } else {
        run.jobs[0].tell_group("leave_group");
        CHECK(run.add("elsewhere", requeued(1)).refusal().code() == v1::Error::GROUP_ENDED);
    }
}

TEST_CASE("restarts: a job whose ranks stop early for another's signal stays to hear of the failure") {
    Run run(2, "jobs: 2", "");
    run.jobs[1].tell_group("report_member", "interrupted_by: 15");
    if (GENERATE(false, true)) {
        run.world.crash_and_reconnect();
    }
    run.done({0});
    CHECK(run.jobs[0].news() == nullptr);
    run.jobs[1].report("failure {kind: INTERRUPTED signal: 15} done: true");
    CHECK(run.jobs[0].bad_news().failure().signal() == 15);
}

TEST_CASE("restarts: a requeued run replaces its earlier one at once, but never runs beside it") {
    Run run(2, "jobs: 2", "max_restarts: 2");
    auto& later = run.add("elsewhere", requeued(0));
    CHECK(later.seat().position() == 0);
    CHECK_THAT(run.jobs[0].bad_news().message(), Contains("was requeued"));
    run.done({1});
    run.world.crash_and_reconnect();
    run.world.pass(1min);
    CHECK(later.news() == nullptr);
    run.done({0});
    CHECK(later.next_part().plan().restarts() == 1);
    CHECK(run.add("node0", "array_index: 0 scheduler_job: '9_0'").refusal().code() == v1::Error::MISMATCH);
}

TEST_CASE("restarts: a run whose jobs are all requeued keeps its count and its order") {
    Run run(2, "jobs: 2", "max_restarts: 2");
    run.jobs[0].client.exit();
    run.jobs[1].client.exit();
    run.world.pass(5h);
    auto& second = run.add("a", requeued(1));
    CHECK(run.add("b", requeued(0)).next_part().part() == 0);
    CHECK(second.next_part().plan().restarts() == 1);
}

TEST_CASE("restarts: a run that nobody is left in does not keep its name from others") {
    Run run(1, "jobs: 1", "max_restarts: 2");
    SECTION("it was interrupted at a terminal") {
        run.jobs[0].tell_group("report_member", "interrupted_by: 2");
        run.jobs[0].tell_group("leave_group", "cause {kind: INTERRUPTED signal: 2}");
        CHECK(run.state() == v1::GroupStatus::FAILED);
    }
    SECTION("a group of another kind comes") {
        run.jobs[0].client.exit();
        CHECK(FakeLauncher(run.world, "other", "jobs: 1 policy {}").next_part().plan().restarts() == 0);
    }
}

TEST_CASE("restarts: requeued and retried jobs form an ended group again") {
    Run run(2, "jobs: 2", "");
    const auto first_id = run.jobs[0].seat().group_id();
    SECTION("one is requeued, and the other retries") {
        run.jobs[1].client.exit();
        run.add("node0", "array_index: 0 scheduler_job: '9_0' submission: '9'");
    }
    SECTION("a killed job retries before its death is certain") {
        run.jobs[0].client.disconnect();
        run.add("node0", "array_index: 0 scheduler_job: '9_0' submission: '9'");
        run.world.pass(6s);
    }
    SECTION("all saved their state on SIGTERM, and were requeued") {
        for (auto& job : run.jobs) {
            job.tell_group("report_member", "interrupted_by: 15");
            job.tell_group("leave_group");
        }
        run.add("elsewhere", requeued(0));
    }
    REQUIRE(run.jobs[2].waits());
    CHECK(run.add("node7", requeued(1)).seat().group_id() != first_id);
    CHECK(run.jobs[2].seat().position() == 0);
}

TEST_CASE("restarts: a job that was never a member is a straggler, until its failed group gathers again") {
    Run run(2, "jobs: 2", "");
    run.jobs[1].client.exit();
    CHECK(run.add("node2", requeued(2)).refusal().code() == v1::Error::GROUP_ENDED);
    REQUIRE(run.add("node1", requeued(1)).waits());
    CHECK(run.add("node3", "array_index: 3 submission: '9'").seat().position() == 1);
}

TEST_CASE("restarts: a waiter with too little time left gives up its place") {
    World world;
    const auto* terms = "jobs: 2 policy {need_ms: 60000}";
    CHECK(FakeLauncher(world, "a", terms, "time_left_ms: 50000").refusal().failure().kind() ==
          v1::Failure::OUT_OF_TIME);
    const FakeLauncher early(world, "b", terms, "time_left_ms: 70000");
    CHECK(group_in(world).deadline_ms() == core::to_ms(world.now + 70s));
    world.pass(5s);
    world.crash();
    early.client.connect();
    world.pass(4s);
    REQUIRE(early.waits());
    world.pass(1s);
    CHECK(early.refusal().failure().kind() == v1::Failure::OUT_OF_TIME);
    CHECK(world.core->status().groups().empty());
}

TEST_CASE("restarts: a step is warned once, and its successors take over from the jobs that are out of time") {
    Run run(2, "jobs: 2", "max_restarts: 9 warn_signal: 10 warn_ms: 60000", "time_left_ms: 3600000");
    auto& successor = run.add("next", "array_index: 0 time_left_ms: 7200000");
    run.world.pass(59min - 1s);
    CHECK(run.jobs[0].step().signal_count() == 0);
    run.world.pass(1s);
    run.world.crash_and_reconnect();
    run.world.pass(10s);
    CHECK(run.jobs[0].step().signal_count() == 1);
    run.done({0, 1});
    CHECK_THAT(run.jobs[1].last_word(), Contains("hands its place"));
    CHECK(group_in(run.world).members(1).gave_way());
    CHECK(successor.news() == nullptr);
    run.add("last", "array_index: 0");
    CHECK(successor.next_part().plan().deadline_ms() == group_in(run.world).deadline_ms());
    CHECK(successor.step().signal_count() == 0);
}

TEST_CASE("restarts: an attempt that ends after its warning is out of time, whatever its status") {
    const auto [policy, advice] = GENERATE(table<std::string, std::string>({
        {"", "no --max-restarts"},
        {"max_restarts: 1 restart_on: RANK_EXITED", "--restart-on"},
        {"max_restarts: 1 restart_on: OUT_OF_TIME", ""},
    }));
    Run run(2, "jobs: 2", policy + " warn_signal: 10 warn_ms: 60000", "time_left_ms: 3600000");
    run.world.pass(59min);
    if (GENERATE(false, true)) {
        run.jobs[1].crash();
    }
    run.done({0, 1});
    CHECK(run.jobs[0].step().failure().kind() == v1::Failure::OUT_OF_TIME);
    if (!advice.empty()) {
        CHECK_THAT(run.jobs[0].bad_news().message(), Contains("the work is not done") && Contains(advice));
        return;
    }
    CHECK(run.state() == v1::GroupStatus::RUNNING);
    for (int job = 0; job < 2; ++job) {
        run.add("next", "time_left_ms: 3600000");
    }
    run.jobs[2].next_part();
    run.jobs[3].next_part();
    run.world.pass(59min);
    run.done({2, 3});
    CHECK_THAT(run.jobs[2].bad_news().message(), Contains("its restarts are used up"));
}

TEST_CASE("restarts: a program that has ended by itself is not warned while its results come home") {
    Run run(2, "jobs: 2", "max_restarts: 1 warn_signal: 10 warn_ms: 60000", "time_left_ms: 3600000");
    for (auto& job : run.jobs) {
        job.report("exiting: true");
    }
    run.world.pass(59min + 1s);
    run.done({0, 1});
    CHECK(run.state() == v1::GroupStatus::FINISHED);
}

TEST_CASE("restarts: hundreds of attempts leave the store no larger") {
    Run run(2, "jobs: 2", "max_restarts: 1000");
    std::size_t records = 0;
    for (std::uint32_t attempt = 1; attempt <= 200; ++attempt) {
        run.jobs.back().client.exit();
        run.done({0});
        run.add("new").next_part();
        REQUIRE(run.jobs[0].next_part().plan().restarts() == attempt);
        records = attempt == 100 ? run.world.disk.size() : records;
    }
    CHECK(run.world.disk.size() <= records + 1);
}

} // namespace
} // namespace rdv::test
