#include "supervisor/planner.h"

#include <csignal>

#include <catch2/catch.hpp>

namespace rdv::submit {
namespace {

using Verdict = Decision::Kind;

constexpr std::int64_t minute_ms = 60'000;

/// A group of three jobs as the server and the scheduler show it. All have come, and nothing runs yet.
struct SubmittedGroup {
    SubmittedGroup() {
        recipe.set_submission("ours");
        recipe.set_least_jobs(3);
        recipe.set_jobs(3);
        recipe.set_most_replacements(2);
        recipe.set_last_submitted_ms(now_ms);
        for (int job = 0; job < 3; ++job) {
            arrive(*group.add_members());
        }
    }

    void arrive(v1::Member& job) {
        job.mutable_job()->set_submission("ours");
        job.set_arrived_ms(now_ms);
        ++queue.running;
    }

    void start(std::uint32_t max_restarts) {
        group.set_state(v1::GroupStatus::RUNNING);
        group.set_id(1);
        group.mutable_policy()->set_max_restarts(max_restarts);
        group.add_steps()->set_state(v1::StepStatus::RUNNING);
    }

    void lose_job() {
        group.mutable_members()->RemoveLast();
        --queue.running;
        if (group.id() != 0) {
            group.set_vacancies(group.vacancies() + 1);
            group.mutable_steps(0)->set_state(v1::StepStatus::FAILED);
        }
    }

    /// Lets time pass until something is decided, and submits the jobs that are asked for.
    Decision pass(std::int64_t length_ms) {
        for (const auto end = now_ms + length_ms; now_ms < end; now_ms += upkeep.idle_ms()) {
            upkeep.observe(recipe, group, now_ms);
            if (!upkeep.wants_listing()) {
                continue;
            }
            ++listings;
            auto decision = upkeep.decide(recipe, queue);
            if (decision.kind == Verdict::submit && refuses) {
                upkeep.note_refusal("the queue is closed");
            } else if (decision.kind != Verdict::nothing) {
                upkeep.count_replacements(recipe, decision.jobs);
                queue.queued.resize(queue.queued.size() + decision.jobs);
                return decision;
            }
        }
        return {};
    }

    bool stays_quiet(std::int64_t length_ms = 10 * minute_ms) { return pass(length_ms).kind == Verdict::nothing; }

    std::int64_t now_ms = 1000 * minute_ms;
    Recipe recipe;
    v1::GroupStatus group;
    Queue queue;
    Upkeep upkeep;
    bool refuses = false;
    int listings = 0;
};

TEST_CASE_METHOD(SubmittedGroup, "a full group costs its scheduler one query a minute") {
    lose_job();
    queue.queued = {"3"};
    CHECK(stays_quiet(600 * minute_ms));
    CHECK(listings < 615);
}

TEST_CASE_METHOD(SubmittedGroup, "a lost waiter is replaced within seconds, once, and not for ever") {
    CHECK(stays_quiet());
    lose_job();
    CHECK(pass(3000).jobs == 1);
    CHECK(stays_quiet());
    queue.queued.clear();
    CHECK(pass(2 * minute_ms).jobs == 1);
    queue.queued.clear();
    const auto end = pass(2 * minute_ms);
    CHECK(end.kind == Verdict::give_up);
    CHECK_THAT(end.why, Catch::Contains("needs 3 jobs") && Catch::Contains("--max-replacements"));
}

TEST_CASE_METHOD(SubmittedGroup, "a job that has lost one of its nodes is replaced once, as a whole") {
    recipe.set_nodes(2);
    group.mutable_members()->MergeFrom(v1::GroupStatus(group).members());
    for (int member = 0; member < 6; ++member) {
        group.mutable_members(member)->mutable_job()->set_nodes(2);
        group.mutable_members(member)->mutable_job()->set_scheduler_job(std::to_string(member / 2));
    }
    start(5);
    CHECK(stays_quiet());
    group.mutable_members(5)->set_state(v1::Member::FAILED);
    CHECK(pass(10'000).jobs == 1);
    CHECK(stays_quiet());
}

TEST_CASE_METHOD(SubmittedGroup, "the only job of its shape is replaced while other shapes wait for it") {
    recipe.set_shape(2);
    recipe.set_jobs(1);
    recipe.set_least_jobs(1);
    queue.running = 0;
    CHECK(pass(3000).jobs == 1);
}

TEST_CASE_METHOD(SubmittedGroup, "one list that lacks a job is not acted on") {
    lose_job();
    upkeep.observe(recipe, group, now_ms);
    CHECK(upkeep.decide(recipe, queue).kind == Verdict::nothing);
    queue.queued = {"requeued"};
    CHECK(stays_quiet());
}

TEST_CASE_METHOD(SubmittedGroup, "a job that is being ended is replaced only when it has not been requeued") {
    lose_job();
    queue.in_transit = 1;
    CHECK(stays_quiet());
    queue.in_transit = 0;
    CHECK(pass(2 * minute_ms).jobs == 1);
}

TEST_CASE_METHOD(SubmittedGroup, "jobs that were all cancelled are not brought back") {
    start(5);
    lose_job();
    lose_job();
    lose_job();
    CHECK(pass(minute_ms).kind == Verdict::give_up);
}

TEST_CASE_METHOD(SubmittedGroup, "jobs that were started by hand count") {
    group.mutable_members(0)->mutable_job()->clear_submission();
    --queue.running;
    CHECK(stays_quiet());
}

TEST_CASE_METHOD(SubmittedGroup, "a group whose scheduler takes no more jobs gives up with the scheduler's words") {
    refuses = true;
    lose_job();
    CHECK_THAT(pass(5 * minute_ms).why, Catch::EndsWith("the queue is closed"));
    CHECK(listings < 20);
}

TEST_CASE_METHOD(SubmittedGroup, "queued spares go as soon as no restart is left to need them") {
    recipe.set_spares(1);
    queue.queued = {"4"};
    start(1);
    CHECK(stays_quiet());
    group.set_restarts(1);
    CHECK(pass(1000).kind == Verdict::withdraw_queued);
}

TEST_CASE_METHOD(SubmittedGroup, "requeued jobs are left in the queue to form their group again") {
    start(0);
    queue = {.queued = {"1", "2", "3"}};
    CHECK(stays_quiet());
    group.set_state(v1::GroupStatus::FAILED);
    group.mutable_cause()->set_kind(v1::Failure::INTERRUPTED);
    CHECK(stays_quiet());
    group.set_state(v1::GroupStatus::FINISHED);
    for (auto& job : *group.mutable_members()) {
        job.set_interrupted_by(SIGTERM);
    }
    CHECK(stays_quiet());
    group.set_state(v1::GroupStatus::FAILED);
    group.mutable_cause()->set_kind(v1::Failure::CANCELLED);
    CHECK(pass(1000).kind == Verdict::withdraw_queued);
}

TEST_CASE_METHOD(SubmittedGroup, "a job that runs for the scheduler but is lost to the group is replaced") {
    start(1);
    lose_job();
    ++queue.running;
    CHECK(stays_quiet(10'000));
    CHECK(pass(minute_ms).jobs == 1);
}

TEST_CASE_METHOD(SubmittedGroup, "jobs that have done their work are not replaced") {
    start(1);
    group.mutable_members(0)->set_state(v1::Member::LEFT);
    --queue.running;
    CHECK(stays_quiet());
}

TEST_CASE_METHOD(SubmittedGroup, "successors come ahead of each time limit, by the queue's wait") {
    const auto waited = GENERATE(0, 45, 600);
    const auto lead = waited == 0 ? 2 : waited == 45 ? 45 : 115;
    recipe.set_most_replacements(3);
    group.mutable_policy()->set_warn_ms(10 * minute_ms);
    start(100);
    for (std::uint32_t restarts = 0; restarts < 42; ++restarts) {
        recipe.set_last_submitted_ms(now_ms - waited * minute_ms);
        group.set_restarts(restarts);
        queue = {};
        for (auto& job : *group.mutable_members()) {
            arrive(job);
            job.set_deadline_ms(now_ms + 240 * minute_ms);
        }
        REQUIRE(stays_quiet((230 - lead) * minute_ms - 5000));
        REQUIRE(pass(minute_ms).jobs == 3);
        REQUIRE(stays_quiet(lead * minute_ms));
    }
}

TEST_CASE_METHOD(SubmittedGroup, "without restarts a time limit brings no successor") {
    start(0);
    group.mutable_members(0)->set_deadline_ms(now_ms + minute_ms);
    CHECK(stays_quiet());
    CHECK(listings == 1);
}

TEST_CASE_METHOD(SubmittedGroup, "a held group that cannot be filled goes on until a step waits for hosts") {
    recipe.set_most_replacements(0);
    start(0);
    group.mutable_policy()->set_held(true);
    lose_job();
    CHECK(stays_quiet());
    group.add_steps()->set_state(v1::StepStatus::QUEUED);
    CHECK(pass(minute_ms).kind == Verdict::give_up);
}

} // namespace
} // namespace rdv::submit
