// Runs that nobody watches: silences, pauses, checks of the work, and losses that a program outlives.
#include "launcher/watch/silence_clock.h"
#include "proto/steps.h"
#include "tests/unit/launchers.h"

namespace rdv::test {
namespace {

using Catch::Contains;

struct UnattendedRun {
    UnattendedRun(int count, const std::string& policy)
        : terms(fmt::format("jobs: {} policy {{{}}}", count, policy)), jobs(launchers(world, count, terms)) {
        start();
    }

    void start() { std::ranges::for_each(jobs, &FakeLauncher::next_part); }
    void all_report(const std::string& what) {
        std::ranges::for_each(jobs, [&](FakeLauncher& job) { job.report(what); });
    }
    /// Fails the attempt after `length`, and returns the pause until the next. Nothing if the group has failed instead.
    std::optional<std::chrono::seconds> crash_after(core::Duration length) {
        world.pass(length);
        jobs[0].crash();
        all_report("done: true");
        auto pause = 0s;
        for (; jobs[0].news() == nullptr; ++pause) {
            world.pass(1s);
        }
        if (jobs[0].news()->has_error()) {
            return std::nullopt;
        }
        start();
        return pause;
    }
    std::uint64_t report_silence(std::size_t index, int ms) {
        auto& job = jobs[index];
        return job.client
            .ask(
                fmt::format("report_step {{step_id: {} part: {} silent_ms: {}}}", job.part.plan().step_id(), index, ms))
            .step()
            .silent_ms();
    }
    void maybe_crash() {
        if (GENERATE(false, true)) {
            world.crash_and_reconnect();
        }
    }

    World world;
    std::string terms;
    std::deque<FakeLauncher> jobs;
};

TEST_CASE("pauses: they grow from nothing, and after five minutes rdv gives up with the cause") {
    UnattendedRun run(2, "max_restarts: 60");
    for (const auto expected : {0s, 1s, 2s, 4s, 8s, 16s, 32s, 60s, 60s, 60s}) {
        CHECK(run.crash_after(1s) == expected);
    }
    run.maybe_crash();
    CHECK(run.crash_after(1s) == 60s);
    CHECK_FALSE(run.crash_after(1s));
    CHECK_THAT(group_in(run.world).failure(), Contains("exited with status 7; rdv gives up, since 12 attempts in 5m") &&
                                                  Contains("soon after their start"));
}

TEST_CASE("pauses: an attempt that has run for a while is restarted at once, and begins the count anew") {
    UnattendedRun run(1, "max_restarts: 60");
    for (int round = 0; round < 10; ++round) {
        CHECK(run.crash_after(1s) == 0s);
        CHECK(run.crash_after(1s) == 1s);
        CHECK(run.crash_after(2min) == 0s);
    }
}

TEST_CASE("pauses: the user's own is kept, and is tried ten times") {
    UnattendedRun run(1, "max_restarts: 60 restart_pause_ms: 120000");
    for (int attempt = 0; attempt < 10; ++attempt) {
        CHECK(run.crash_after(1s) == 120s);
    }
    CHECK_FALSE(run.crash_after(1s));
}

TEST_CASE("pauses: with --progress, long attempts that change no file are given up at the third") {
    UnattendedRun run(2, "max_restarts: 60 watches_progress: true");
    for (int attempt = 0; attempt < 5; ++attempt) {
        run.jobs[1].report("progressed: true");
        CHECK(run.crash_after(10min) == 0s);
    }
    CHECK(run.crash_after(10min));
    CHECK(run.crash_after(10min));
    CHECK_FALSE(run.crash_after(10min));
    CHECK_THAT(group_in(run.world).failure(), Contains("changed no file of --progress"));
}

TEST_CASE("silence: it counts only as far as every part has reported it") {
    UnattendedRun run(3, "");
    run.world.pass(100s);
    CHECK(run.report_silence(1, 100'000) == 0);
    CHECK(run.report_silence(0, 30'000) == 0);
    CHECK(group_in(run.world).steps(0).silent_ms() == 0);
    run.report_silence(2, 100'000);
    run.world.pass(20s);
    CHECK(run.report_silence(0, 50'000) == 30'000);
    CHECK(group_in(run.world).steps(0).silent_ms() == 50'000);
    run.report_silence(2, 0);
    CHECK(run.report_silence(0, 50'000) == 0);
}

TEST_CASE("silence: a launcher that has been suspended begins anew, and one without a limit reports seldom") {
    const auto start = launch::SilenceClock::Time{};
    launch::SilenceClock limited(60s, start);
    CHECK(limited.tick(start + 6s, false) == 6s);
    CHECK(limited.tick(start + 12s, false) == 12s);
    CHECK(limited.tick(start + 1h, false) == 0s);
    CHECK_FALSE(limited.tick(start + 1h + 6s, true));

    launch::SilenceClock unlimited(0s, start);
    int reports = 0;
    for (auto now = start + 10s; now <= start + 10min; now += 10s) {
        reports += unlimited.tick(now, false) ? 1 : 0;
    }
    CHECK(reports == 5);
}

TEST_CASE("until: the check follows the last part, and its answer decides, also across a restart of the server") {
    UnattendedRun run(2, "max_restarts: 1 until: 'test -e done'");
    run.jobs[0].report("done: true");
    CHECK(run.jobs[0].news() == nullptr);
    run.jobs[1].report("done: true");
    CHECK(run.jobs[0].next_part().plan().order().kind() == v1::CHECK);
    run.maybe_crash();
    CHECK(group_in(run.world).steps_size() == 1);
    SECTION("yes") {
        run.jobs[0].report("done: true");
        CHECK(group_in(run.world).state() == v1::GroupStatus::FINISHED);
    }
    SECTION("no") {
        run.jobs[0].report("failure {kind: RANK_EXITED rank: 0 status: 1} done: true");
        run.world.pass(1min);
        CHECK(run.jobs[1].next_part().plan().restarts() == 1);
        CHECK(group_in(run.world).steps(0).failure().kind() == v1::Failure::NOT_DONE);
    }
    SECTION("none") {
        run.jobs[0].client.exit();
        CHECK(run.jobs[1].next_part().plan().order().kind() == v1::CHECK);
        CHECK(group_in(run.world).state() == v1::GroupStatus::RUNNING);
    }
}

TEST_CASE("losses: a fence goes on without a part that is lost, before or after it has entered") {
    UnattendedRun run(3, "tolerance: TOLERATE_RANKS");
    run.jobs[0].report("survives_losses: true");
    run.maybe_crash();
    const auto enter = [&](std::size_t index) {
        return run.jobs[index].client.call(
            fmt::format("enter_fence {{name: 'f' size: 3 step_id: {} without_lost_parts: true entries {{rank: {}}}}}",
                        run.jobs[0].part.plan().step_id(), index));
    };
    const auto first = enter(0);
    if (GENERATE(false, true)) {
        enter(2);
    }
    run.jobs[2].client.exit();
    CHECK(run.jobs[0].client.waits(first));
    enter(1);
    CHECK(run.jobs[0].client.answers.at(first).has_fence());
    CHECK(run.jobs[0].step().lost_ranks_size() == 2);
    run.jobs[0].report("done: true");
    run.jobs[1].report("done: true");
    CHECK(group_in(run.world).state() == v1::GroupStatus::FINISHED);
}

TEST_CASE("losses: a run has failed unless a rank ends well after the last of them") {
    UnattendedRun run(2, "tolerance: TOLERATE_RANKS");
    run.jobs[0].report("survives_losses: true done: true");
    run.jobs[1].report("loss {kind: RANK_KILLED rank: 2 signal: 9}");
    run.maybe_crash();
    run.jobs[1].report("loss {kind: RANK_KILLED rank: 3 signal: 11} done: true");
    CHECK(run.jobs[0].bad_news().failure().signal() == 11);
}

TEST_CASE("losses: one that comes before MPI runs fails the run") {
    UnattendedRun run(2, "tolerance: TOLERATE_RANKS");
    run.jobs[1].client.exit();
    CHECK(run.jobs[0].bad_news().failure().kind() == v1::Failure::MEMBER_LOST);
}

} // namespace
} // namespace rdv::test
