#include <numeric>

#include <catch2/catch.hpp>

#include "cli/inspect/process_view.h"
#include "cli/views/terminal.h"
#include "cli/views/views.h"
#include "status/attendance.h"
#include "status/status_json.h"
#include "status/timing.h"

using namespace rdv;
using Catch::Contains;

namespace {

/// Job N is on nodeN, has two ranks, and arrives at second N + 1.
v1::GroupStatus gathering(std::uint32_t jobs, const std::vector<int>& indices) {
    v1::GroupStatus group;
    group.set_name("ocean");
    group.set_jobs(jobs);
    for (const int index : indices) {
        auto& member = *group.add_members();
        member.mutable_client()->set_host("node" + std::to_string(index));
        member.mutable_job()->set_array_index(index);
        member.mutable_job()->set_ranks(2);
        member.mutable_job()->set_mpi("some MPI");
        member.set_arrived_ms(1000 * (index + 1));
    }
    return group;
}

/// Three jobs, sealed at second 3.
v1::GroupStatus running() {
    auto group = gathering(3, {0, 1, 2});
    group.set_state(v1::GroupStatus::RUNNING);
    group.set_sealed_ms(3000);
    for (auto& member : *group.mutable_members()) {
        member.set_state(v1::Member::RUNNING);
        member.set_seated_ms(3000);
    }
    return group;
}

void finish(v1::Member& member, std::int64_t wired_up_ms, std::int64_t exiting_ms, std::int64_t left_ms) {
    member.set_state(v1::Member::LEFT);
    member.set_wired_up_ms(wired_up_ms);
    member.set_exiting_ms(exiting_ms);
    member.set_left_ms(left_ms);
}

/// Of two ranks, on node1.
v1::StepStatus& add_step(v1::GroupStatus& group, v1::StepStatus::State state, std::int64_t started_ms) {
    auto& step = *group.add_steps();
    step.set_number(static_cast<std::uint64_t>(group.steps_size()));
    step.set_state(state);
    step.set_program("solver");
    step.set_ranks(2);
    step.set_ordered_ms(3000);
    step.set_started_ms(started_ms);
    if (started_ms != 0) {
        step.set_part_count(1);
        step.add_parts()->set_rank_count(2);
        step.mutable_parts(0)->add_ranks()->set_host("node1");
    }
    if (state == v1::StepStatus::FAILED) {
        step.set_ended_ms(started_ms + 2000);
        step.mutable_failure()->set_kind(v1::Failure::RANK_EXITED);
        step.mutable_failure()->set_rank(0);
        step.mutable_failure()->set_host("node1");
        step.mutable_failure()->set_status(7);
    }
    return step;
}

v1::Status status_with(const v1::GroupStatus& group) {
    v1::Status status;
    status.set_now_ms(61'000);
    *status.add_groups() = group;
    return status;
}

} // namespace

TEST_CASE("the absent are named only where the numbering tells who they are") {
    CHECK(absence_in(gathering(8, {0, 1, 3, 4})).text() == "4 missing: index 2,5-7");
    CHECK(absence_in(gathering(4, {2, 4})).text() == "2 missing: index 1,3");
    CHECK(absence_in(gathering(4, {1, 2})).text() == "2 missing: index 0,3, if they count from 0");
    CHECK(absence_in(gathering(4, {0, 4})).text() == "2 missing");
    CHECK(absence_in(gathering(4, {10, 20})).text() == "2 missing");
    CHECK(absence_in(gathering(4, {})).text() == "4 missing");
    CHECK(absence_in(running()).jobs == 0);
}

TEST_CASE("a gathering group shows how long it has waited, and for whom") {
    const auto status = status_with(gathering(4, {0, 2}));
    CHECK_THAT(views::status_text(status, {}), Contains("gathering for 60s\n  2 of 4 jobs; 2 missing: index 1,3\n"));
    CHECK_THAT(views::status_text(status, {.progress_bars = true}), Contains("[##########..........] 2 of 4 jobs"));
}

TEST_CASE("a large group shows its unreachable and its latest jobs, unless all are asked for") {
    std::vector<int> indices(40);
    std::iota(indices.begin(), indices.end(), 0);
    auto group = gathering(50, indices);
    group.mutable_members(3)->set_state(v1::Member::UNREACHABLE);
    CHECK_THAT(views::status_text(status_with(group), {}),
               Contains("node3 ") && Contains("node39 ") && !Contains("node4 ") && Contains("and 24 more"));
    CHECK_THAT(views::status_text(status_with(group), {.all = true}), Contains("node4 ") && !Contains("more"));
}

TEST_CASE("rdv's own names are hidden unless asked for, but not those of hydra clients") {
    v1::Status status;
    status.add_names()->set_name("rdv/job/7");
    status.add_names()->set_name("rdv/hydra/port");
    status.add_fences()->set_name("rdv/merge/0-1");
    CHECK_THAT(views::status_text(status, {}),
               Contains("rdv/hydra/port") && !Contains("rdv/job") && !Contains("rdv/merge") && Contains("(2)"));
    CHECK_THAT(views::status_text(status, {.all = true}), Contains("rdv/job/7") && Contains("rdv/merge/0-1"));
}

TEST_CASE("a group whose jobs are all queued shows as submitted, and its record stays text") {
    v1::Status status;
    status.set_now_ms(90'000);
    auto& submission = *status.add_submissions();
    submission.set_group("oc\033ean");
    submission.set_scheduler("slurm");
    submission.set_submitted_ms(30'000);
    submission.mutable_ledger()->add_batches()->add_ids("\03317");
    CHECK_THAT(views::status_text(status, {}),
               Contains("submitted 60s ago as slurm job") && !Contains("\033") && !Contains("No groups"));
}

TEST_CASE("no view lets users' text steer the terminal") {
    const std::string text = "a\x1b[2J\xc2\x9b";
    auto group = gathering(2, {0});
    group.set_name(text);
    auto& member = *group.mutable_members(0);
    member.mutable_client()->set_host(text);
    member.mutable_client()->set_program(text);
    member.mutable_job()->set_scheduler_job(text);
    auto status = status_with(group);
    status.add_names()->set_name(text);
    status.add_fences()->set_group(text);
    group.set_state(v1::GroupStatus::FAILED);
    group.set_failure(text);
    group.set_sealed_ms(1);
    *status.add_groups() = group;
    v1::Event event;
    event.set_text(text);
    for (const auto& view : {views::status_text(status, {.all = true}), inspect::ps_text(status.groups(0)),
                             views::timing_text(group, 0), views::event_text(event), status_json(status)}) {
        CHECK_THAT(view, Contains("[2J") && !Contains("\x1b") && !Contains("\x9b"));
    }
}

TEST_CASE("ranks are numbered through the jobs, reported or not") {
    auto group = running();
    group.mutable_members()->RemoveLast();
    auto& rank = *group.mutable_members(1)->add_ranks();
    rank.set_host("nöde9");
    rank.set_pid(4242);
    rank.set_program("solver");
    group.mutable_members(1)->set_exiting_ms(5000);
    CHECK(inspect::ps_text(group) == "RANK  INDEX  HOST   PID   PROGRAM  STATE\n"
                                     "0     0      -      -     -        running\n"
                                     "1     0      -      -     -        running\n"
                                     "2     1      nöde9  4242  solver   exiting\n"
                                     "3     1      -      -     -        exiting\n");
}

TEST_CASE("each phase ends with its slowest job") {
    auto group = running();
    finish(*group.mutable_members(0), 3500, 9000, 10'000);
    finish(*group.mutable_members(1), 3200, 9500, 9600);
    finish(*group.mutable_members(2), 3100, 8000, 11'000);
    CHECK(views::timing_text(group, 99'000) == "PHASE      TIME  STATE  SLOWEST\n"
                                               "gathering  2s    done   node2 (index 2)\n"
                                               "wire-up    0.5s  done   node0 (index 0)\n"
                                               "running    6s    done   node1 (index 1)\n"
                                               "exit       1.5s  done   node2 (index 2)\n"
                                               "total      10s\n");
}

TEST_CASE("an unfinished phase names the job that holds it up, or that failed it") {
    auto group = running();
    group.mutable_members(0)->set_wired_up_ms(3100);
    CHECK_THAT(views::timing_text(group, 8000), Contains("wire-up    5s    under way    node1 (index 1)\n") &&
                                                    Contains("running    -     not reached  -\n"));
    group.set_state(v1::GroupStatus::FAILED);
    group.set_ended_ms(4000);
    group.mutable_members(2)->set_state(v1::Member::FAILED);
    group.mutable_members(2)->set_left_ms(4000);
    CHECK_THAT(views::timing_text(group, 8000), Contains("wire-up    1s    failed       node2 (index 2)\n"));
    CHECK(activity_of(group, group.members(0)) == "interrupted");
}

TEST_CASE("jobs that never wire up, or come late, do not distort the start") {
    auto group = running();
    for (auto& member : *group.mutable_members()) {
        finish(member, 0, 0, 9000);
    }
    group.mutable_members(2)->set_arrived_ms(7000);
    group.mutable_members(2)->set_seated_ms(7100);
    const auto phases = phases_of(group, 99'000);
    CHECK(phases[0].slowest == &group.members(1));
    CHECK(phases[1].state == Phase::State::not_reported);
    CHECK(phases[2].duration_ms == 6000);
}

TEST_CASE("an array's own start tells which of its jobs is absent") {
    for (const auto& [first, absent] : {std::pair(1, "3"), std::pair(0, "0"), std::pair(100, "102")}) {
        auto group = gathering(3, {std::max(first, 1), std::max(first, 1) + 1});
        for (auto& member : *group.mutable_members()) {
            member.mutable_job()->set_first_index(first);
        }
        CHECK(absence_in(group).text() == std::string("1 missing: index ") + absent);
        group.mutable_policy()->set_spares(1);
        CHECK(absence_in(group).text() == "1 missing");
    }
}

TEST_CASE("staging is a phase of its own, and no part of the wire-up") {
    auto group = running();
    group.mutable_policy()->set_staged_paths(1);
    CHECK_THAT(views::timing_text(group, 8000), Contains("staging    5s    under way"));
    for (auto& member : *group.mutable_members()) {
        member.set_staged_ms(23'000);
        finish(member, 23'500, 30'000, 31'000);
    }
    CHECK_THAT(views::timing_text(group, 99'000), Contains("staging    20s ") && Contains("wire-up    0.5s "));
    CHECK_THAT(timing_json(group, 99'000),
               Contains(R"("staging":{"name":"staging","state":"done","duration_ms":20000)") &&
                   !Contains(R"(},{"name":"staging")"));
}

TEST_CASE("a group that restarts shows its attempts, places, spares, interruptions and deadline") {
    auto group = running();
    group.mutable_policy()->set_max_restarts(3);
    group.set_vacancies(1);
    group.set_deadline_ms(661'000);
    group.mutable_members(0)->set_deadline_ms(661'000);
    group.mutable_members(2)->set_interrupted_by(15);
    *group.add_late_jobs() = gathering(9, {8}).members(0);
    add_step(group, v1::StepStatus::FAILED, 3000);
    CHECK_THAT(views::status_text(status_with(group), {}),
               Contains("\n  attempt 1 of at most 4; attempt 1 failed: rank 0 on node1 exited with status 7\n"
                        "  the job on node2 was interrupted by SIGTERM\n"
                        "  1 place to fill\n"
                        "  1 spare standing by\n"
                        "  the earliest deadline is in 10m00s\n") &&
                   Contains("TIME LEFT"));
    group.mutable_members(0)->set_is_idle(true);
    CHECK(activity_of(group, group.members(0)) == "idle");
    CHECK(activity_of(group, group.members(2)) == "interrupted");
    CHECK(activity_of(group, group.late_jobs(0)) == "spare");
}

TEST_CASE("a held group shows its steps in every view") {
    auto group = running();
    group.mutable_policy()->set_held(true);
    add_step(group, v1::StepStatus::FAILED, 3000);
    auto& part = *add_step(group, v1::StepStatus::RUNNING, 5000).mutable_parts(0);
    part.set_staged_ms(8000);
    part.set_wired_up_ms(9000);
    add_step(group, v1::StepStatus::QUEUED, 0);
    CHECK_THAT(views::status_text(status_with(group), {}),
               Contains("1 step running on 2 of 6 slots; 1 queued") && !Contains("status 7"));
    CHECK_THAT(views::status_text(status_with(group), {.all = true}), Contains("status 7"));
    CHECK(inspect::ps_text(group) == "RANK  STEP  HOST   PID  PROGRAM  STATE\n"
                                     "0     2     node1  0    -        running\n"
                                     "1     2     -      -    -        running\n");
    CHECK_THAT(views::timing_text(group, 20'000),
               Contains("STEP  PROGRAM  QUEUED  STAGING  WIRE-UP  RUNNING  STATE\n"
                        "1     solver   0s      -        -        2s       failed\n"
                        "2     solver   2s      3s       1s       11s      running\n"
                        "3     solver   17s     -        -        -        queued\n"));
}

TEST_CASE("a progress bar is neither empty nor full in between") {
    CHECK(views::progress_bar(0, 1000) == "[....................]");
    CHECK(views::progress_bar(1, 1000) == "[#...................]");
    CHECK(views::progress_bar(999, 1000) == "[###################.]");
    CHECK(views::progress_bar(1000, 1000) == "[####################]");
}

TEST_CASE("a frame never scrolls the terminal") {
    const auto frame = views::repaint("a\nb\nc\nd\ne\n", 4);
    CHECK(std::ranges::count(frame, '\n') == 3);
    CHECK_THAT(frame, Contains("b\n") && !Contains("c\n") && Contains("3 more lines"));
}

TEST_CASE("the status JSON is exactly as promised") {
    auto status = status_with(gathering(2, {0}));
    status.add_names()->set_name("n");
    status.add_fences()->set_name("f");
    CHECK(status_json(status) ==
          R"({"revision":0,"now_ms":61000,"leases":0,"waiting_calls":0,"held_bytes":0,"groups":[{"name":"ocean",)"
          R"("id":null,"state":"gathering","began_ms":null,)"
          R"("jobs":2,"min_jobs":null,"last_call_ms":null,"growable":false,"ranks":2,)"
          R"("missing_jobs":1,"missing":"1","missing_assumes_zero":false,"sealed_ms":null,"ended_ms":null,)"
          R"("failure":null,"members":[{"client":{"host":"node0","pid":0,"program":""},"job":{"index":0,"ranks":2,)"
          R"("scheduler_job":null,"submission":null,"restarts":0,"mpi":"some MPI","slots":2},"state":"waiting",)"
          R"("arrived_ms":1000,"seated_ms":null,"wired_up_ms":null,"exiting_ms":null,"left_ms":null,)"
          R"("staged_ms":null,"deadline_ms":null,"interrupted_by":null,"activity":"waiting","notice":null,)"
          R"("output_files":[]}],"late_jobs":[],)"
          R"("cause":null,"held":false,"restarts":0,"max_restarts":0,"spares":0,"vacancies":0,"deadline_ms":null,)"
          R"("steps":[],"summary":["gathering for 60s","1 of 2 jobs; 1 missing: index 1"],"trouble":[],)"
          R"("first_index":0,"waiting_host_ms":0,"running_host_ms":0,"idle_share":0.0,"free_restarts":0,)"
          R"("restart_in_ms":null,"scripts":[]}],)"
          R"("names":[{"name":"n","value_bytes":0,"persistent":false,"publisher":{"host":"",)"
          R"("pid":0,"program":""},"published_ms":0}],"fences":[{"name":"f","round":0,"group":null,"size":0,)"
          R"("arrived":0,"missing":null,"opened_ms":0}],"queued_groups":[],"submissions":[],"ports":[]})"
          "\n");
}
