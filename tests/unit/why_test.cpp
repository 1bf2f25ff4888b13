#include "batch/scheduler.h"
#include "cli/views/why_view.h"
#include "launcher/output/last_lines.h"
#include "status/evidence.h"
#include "tests/unit/launchers.h"

namespace rdv::test {
namespace {

using Catch::Contains;

const SchedulerQueries no_scheduler{[](const v1::Member&) { return batch::JobEnd{}; }, [] { return std::nullopt; }};

/// The diagnosis's kind, and its text.
std::pair<std::string, std::string> why_in(const World& world, const SchedulerQueries& queries = no_scheduler) {
    const auto status = world.core->status("g");
    const auto diagnosis = diagnose("g", status, queries);
    return diagnosis ? std::pair(diagnosis->kind, views::why_text(*diagnosis)) : std::pair("", "");
}

std::deque<FakeLauncher> started(World& world, int jobs, const std::string& policy = "", const std::string& job = "") {
    auto all = launchers(world, jobs, fmt::format("jobs: {} policy {{{}}}", jobs, policy), job);
    std::ranges::for_each(all, &FakeLauncher::next_part);
    return all;
}

TEST_CASE("why: errors are told from figures and from echoes") {
    for (const auto* line :
         {"ERROR: Unknown command: pair_stlye (src/input.cpp:232)", "ERROR on proc 3: Bond missing",
          "--> FOAM FATAL IO ERROR:", "ValueError: invalid literal",
          " Error in routine cdiaghg (1):", "Fortran runtime error: End of file",
          "a.out: a.c:3: main: Assertion `n' failed.", "error: 3 atoms are lost", "sh: 1: solver: not found"}) {
        CHECK(evidence::looks_like_error(line));
    }
    for (const auto* line : {"time step continuity errors : sum local = 4e-09", "relative error: 1.5e-7", "error = 0.1",
                             "the error is small", "0 errors", "forrtl: error (78): process killed (SIGTERM)", ""}) {
        INFO(line);
        CHECK_FALSE(evidence::looks_like_error(line));
    }
}

TEST_CASE("why: a rank's last lines and latest errors outlast a flood, a bar and an old error") {
    launch::LastLines lines;
    const launch::LastLines::Time start{};
    lines.add(5, true, "ERROR: long ago\n", start);
    lines.add(5, true, "ERROR: first\nError: second\n", start + 1h);
    for (int i = 0; i < 10'000; ++i) {
        lines.add(5, false, fmt::format("step {}\n", i), start + 1h + 1s);
    }
    lines.add(5, false, std::string(1 << 20, 'x') + "\n10%", start + 1h + 2s);
    lines.add(5, false, "\r20%", start + 1h + 2s);
    v1::Failure failure;
    failure.set_rank(5);
    const auto found = lines.evidence("node", failure, start + 1h + 3s);
    REQUIRE(found.errors_size() == 1);
    CHECK(found.errors(0).lines(0) == "ERROR: first");
    CHECK(found.errors(0).time_ms() == -3000);
    REQUIRE(found.last_lines_size() == 1);
    CHECK(*found.last_lines(0).lines().rbegin() == "20%");
    CHECK(lines.evidence("node", std::nullopt, start + 2h).last_lines().empty());
}

TEST_CASE("why: the evidence of 256 jobs is small, stored, and led by the earliest error") {
    World world;
    auto jobs = started(world, 256);
    jobs[0].crash();
    for (int i = 0; i < 256; ++i) {
        const auto text = i == 200     ? "ERROR: the first"
                          : i % 2 == 0 ? fmt::format("Error: rank {} is stuck", i)
                                       : "Error: " + std::string(1 + i / 2, 'a');
        jobs[i].report(fmt::format("done: true evidence {{errors {{rank: {0} host: 'h' lines: ['{1}', '{2}'] "
                                   "time_ms: {3}}} last_lines {{rank: {0} lines: '{2}'}}}}",
                                   2 * i, text, std::string(5000, 'x'), i == 200 ? -900 : i - 500));
    }
    world.crash();
    const auto evidence = group_in(world).steps(0).evidence();
    CHECK(evidence.ByteSizeLong() < 4096);
    CHECK(evidence.errors(1).ranks_alike() == 126);
    CHECK(evidence.more_errors() == 124);
    CHECK_THAT(why_in(world).second, Contains("ago: rank 400 on h printed: ERROR: the first\n  then rank 1 on node0"));
}

TEST_CASE("why: only the last failed attempts keep their evidence") {
    World world;
    auto jobs = started(world, 1, "max_restarts: 9");
    for (int i = 0; i < 7; ++i) {
        jobs[0].crash();
        jobs[0].report("done: true evidence {errors {lines: 'ERROR'}}");
        world.pass(1min);
        jobs[0].next_part();
    }
    world.crash();
    const auto group = group_in(world);
    for (const auto& step : group.steps()) {
        CHECK(step.evidence().errors_size() == (step.number() >= 4 && step.number() <= 7 ? 1 : 0));
    }
}

TEST_CASE("why: an interruption is the cause of a failure around it, and not of an earlier one") {
    World world;
    auto jobs = started(world, 2);
    jobs[0].crash();
    const auto delay = GENERATE(1s, 60s);
    world.pass(delay);
    jobs[1].tell_group("report_member", "interrupted_by: 15 notice: 'JOB 9 ON n CANCELLED AT x DUE TO PREEMPTION'");
    world.crash();
    CHECK(why_in(world).first == (delay == 1s ? "preempted" : "rank_exited"));
}

TEST_CASE("why: a job that is killed at its deadline has reached its time limit") {
    World world;
    auto jobs = started(world, 2, "", "time_left_ms: 600000");
    const auto lifetime = GENERATE(300s, 600s);
    world.pass(lifetime);
    jobs[1].client.exit();
    CHECK(why_in(world).first == (lifetime == 600s ? "time_limit" : "member_lost"));
}

TEST_CASE("why: a rank that fails while a host is silent is not blamed first") {
    World world;
    auto jobs = started(world, 3);
    jobs[2].client.silent = true;
    world.pass(world.settings.lease + 1s);
    CHECK(troubles_of(group_in(world)) == std::vector<std::string>{"1 job is out of contact: node2"});
    jobs[0].crash();
    CHECK(why_in(world).first == "out_of_contact");
}

/// What Slurm's `squeue` and `sacct` print.
batch::RunCommand slurm_saying(const std::string& queue, const std::string& accounts = "") {
    return [=](const batch::Command& command) {
        return SubprocessResult{.output = command.words[0] == "squeue" ? queue : accounts};
    };
}

TEST_CASE("why: Slurm's notices, lists and accounts") {
    const auto& slurm = batch::scheduler_named("slurm");
    CHECK(slurm.notice_in("x\nslurmstepd: error: *** JOB 17 ON a CANCELLED AT t ***\n*** JOB 171 ON b FAILED ***\n",
                          "17") == "JOB 17 ON a CANCELLED AT t");
    const auto oom =
        slurm.notice_in("slurmstepd: error: Detected 1 oom-kill event(s) in StepId=17.batch. Some\n", "17");
    CHECK(slurm.read_notice(oom).cause == batch::JobEnd::Cause::out_of_memory);
    CHECK(slurm.end_of("17", 0, {}, slurm_saying("17|16_1|PENDING|N/A|1|N/A|1|BeginTime|\n")).text == "REQUEUED");
    CHECK(slurm.end_of("17", 0, {}, slurm_saying("18|16_2|TIMEOUT|2|0|1|1|None|\nrubbish\n")).text.empty());
    const auto accounts = slurm_saying("", "17|16_1|NODE_FAIL|100|a\n17|16_1|CANCELLED by 1000|200|a\n");
    CHECK(slurm.end_of("17", 0, {}, accounts).cause == batch::JobEnd::Cause::node_failure);
    CHECK(slurm.end_of("17", 1, {}, accounts).time_ms == 200'000);
}

TEST_CASE("why: the start is that of the last job that is needed") {
    World world;
    const auto jobs = launchers(world, 1, "jobs: 3 policy {spares: 1 need_ms: 600000}", "time_left_ms: 3600000");
    const auto now = core::to_ms(world.now) / 1000;
    const auto second = GENERATE(2900, 3100);
    const auto listing = batch::scheduler_named("slurm").list(
        {"9"}, slurm_saying(fmt::format("9_0|9_0|RUNNING|2|0|1|1|None|\n9|9_1|PENDING|0|0|{}|1|Resources|\n"
                                        "9|9_2|PENDING|0|0|{}|1|Priority|\n9|9_3|PENDING|0|0|N/A|1|Priority|\n",
                                        now + 60, now + second)));
    const auto outlook = outlook_of(group_in(world), 2, listing, now * 1000);
    CHECK(outlook.absentees.size() == 2);
    CHECK(outlook.start_ms == (now + second) * 1000);
    CHECK(outlook.time_will_last == (second == 2900));
}

TEST_CASE("why: host time counts waiters that gave up, spares and pauses, across a crash") {
    World world;
    const auto* terms = "jobs: 2 policy {max_restarts: 1 spares: 1}";
    FakeLauncher first(world, "a", terms);
    world.pass(10s);
    first.client.open.clear();
    first.client.exit();
    CHECK_THAT(why_in(world).second, Contains("1 job gave up waiting"));
    FakeLauncher second(world, "b", terms);
    world.pass(100s);
    FakeLauncher third(world, "c", terms);
    const FakeLauncher spare(world, "d", terms);
    second.next_part();
    third.next_part();
    world.pass(1000s);
    second.crash();
    second.report("done: true");
    world.pass(20s);
    third.report("done: true");
    world.crash_and_reconnect();
    world.pass(5s);
    const auto group = group_in(world);
    CHECK(group.running_host_ms() == 1000U * (1000 + 1020 + 2 * 5));
    CHECK(group.waiting_host_ms() == 1000U * (10 + 100 + 20 + 1020));
}

TEST_CASE("why: a waiter that was cut off for a while counts once") {
    World world;
    const FakeLauncher job(world, "a", "jobs: 2");
    job.client.silent = true;
    world.pass(600s);
    CHECK(why_in(world).first == "gave_up");
    job.client.connect();
    CHECK(group_in(world).waiting_host_ms() == 600'000);
    CHECK_THAT(why_in(world).second, !Contains("gave up"));
}

TEST_CASE("why: a gathering that all have left is forgotten after a week") {
    World world;
    FakeLauncher(world, "a", "jobs: 2").client.exit();
    world.crash();
    CHECK(why_in(world).first == "gave_up");
    world.now += std::chrono::days(7);
    world.pass(1s);
    CHECK(why_in(world).first.empty());
    CHECK_FALSE(world.disk.contains("withdrawals/g"));
}

} // namespace
} // namespace rdv::test
