#include "supervisor/planner.h"

#include <csignal>

#include <catch2/catch.hpp>

#include "supervisor/allowance.h"
#include "supervisor/sizing.h"

namespace rdv::submit {
namespace {

using batch::JobState;

constexpr std::int64_t minute_ms = 60'000;

/// A group of three jobs as the server and the scheduler show it. All have come, and nothing runs yet.
struct SubmittedGroup {
    SubmittedGroup() {
        view.now_ms = 1000 * minute_ms;
        recipe.set_submission("ours");
        recipe.set_least_jobs(3);
        recipe.set_jobs(3);
        recipe.set_most_replacements(2);
        add_batch(ledger, next_batch({}, ledger, 3, false));
        accept_last_batch();
        for (int job = 0; job < 3; ++job) {
            arrive(*group.add_members());
        }
    }

    /// The scheduler lists all jobs under one id, which the first batch has.
    void accept_last_batch() {
        auto& batch = *ledger.mutable_batches()->rbegin();
        batch.set_state(v1::Batch::SUBMITTED);
        batch.set_stored_ms(view.now_ms);
        batch.add_ids(ledger.batches_size() == 1 ? "array" : "other");
    }

    void arrive(v1::Member& job) {
        job.mutable_job()->set_submission("ours");
        job.set_arrived_ms(view.now_ms);
        ++running;
    }

    void start(std::uint32_t max_restarts) {
        group.set_state(v1::GroupStatus::RUNNING);
        group.set_id(1);
        group.mutable_policy()->set_max_restarts(max_restarts);
        group.add_steps()->set_state(v1::StepStatus::RUNNING);
    }

    void lose_job() {
        group.mutable_members()->RemoveLast();
        --running;
        if (group.id() != 0) {
            group.set_vacancies(group.vacancies() + 1);
            group.mutable_steps(0)->set_state(v1::StepStatus::FAILED);
        }
    }

    [[nodiscard]] Queue queue() const {
        Queue all;
        for (const auto& [count, state] : {std::pair(queued, JobState::queued),
                                           {running, JobState::running},
                                           {ending, JobState::ending},
                                           {failed, JobState::failed}}) {
            all.jobs.insert(all.jobs.end(), count,
                            {.id = "job", .submitted_as = "array", .own_name = "name", .state = state});
        }
        return all;
    }

    /// What the planner has ordered.
    struct Outcome {
        std::uint32_t jobs = 0;
        std::size_t cancelled = 0;
        std::string end;
        bool is_closed = false;
    };

    /// Lets time pass until something is ordered, and submits the jobs that are asked for.
    Outcome pass(std::int64_t length_ms) {
        for (const auto end = view.now_ms + length_ms; view.now_ms < end;
             view.now_ms += planner.longest_sleep().count()) {
            planner.observe(view);
            if (!planner.wants_listing()) {
                continue;
            }
            ++listings;
            const auto orders = planner.plan(view, is_down ? std::nullopt : std::optional(queue()));
            const auto update = orders.update.value_or(v1::UpdateSubmission{});
            ledger = update.has_ledger() ? update.ledger() : ledger;
            if (orders.submits && refuses) {
                REQUIRE(enter_outcome(ledger, ledger.batches().rbegin()->offset(),
                                      {.kind = SubmitOutcome::Kind::refused, .complaint = "the queue is closed"},
                                      view.now_ms));
                continue;
            }
            view.submission.set_withdrawn(view.submission.withdrawn() || update.withdrawn());
            if (orders.submits) {
                accept_last_batch();
                queued += ledger.batches().rbegin()->jobs();
                return {.jobs = ledger.batches().rbegin()->jobs()};
            }
            if (!orders.cancel.empty() || !update.end().empty() || update.close()) {
                return {.cancelled = orders.cancel.size(), .end = update.end(), .is_closed = update.close()};
            }
        }
        return {};
    }

    bool stays_quiet(std::int64_t length_ms = 10 * minute_ms) {
        const auto outcome = pass(length_ms);
        return outcome.jobs == 0 && outcome.cancelled == 0 && outcome.end.empty() && !outcome.is_closed;
    }

    void cancel(std::int64_t grace_ms) {
        view.submission.set_ended_ms(view.now_ms);
        view.submission.set_cancelled(true);
        view.submission.set_grace_over_ms(view.now_ms + grace_ms);
    }

    View view;
    Recipe& recipe = view.recipe;
    v1::GroupStatus& group = view.group;
    v1::Ledger& ledger = *view.submission.mutable_ledger();
    std::size_t queued = 0;
    std::size_t running = 0;
    std::size_t ending = 0;
    std::size_t failed = 0;
    Planner planner;
    bool refuses = false;
    bool is_down = false;
    int listings = 0;
};

TEST_CASE_METHOD(SubmittedGroup, "a full group costs its scheduler one query a minute") {
    lose_job();
    queued = 1;
    CHECK(stays_quiet(600 * minute_ms));
    CHECK(listings < 615);
}

TEST_CASE_METHOD(SubmittedGroup, "a lost waiter is replaced within seconds, once, and not for ever") {
    CHECK(stays_quiet());
    lose_job();
    CHECK(pass(3000).jobs == 1);
    CHECK(stays_quiet());
    queued = 0;
    CHECK(pass(2 * minute_ms).jobs == 1);
    queued = 0;
    const auto end = pass(2 * minute_ms);
    CHECK_THAT(end.end, Catch::Contains("needs 3 jobs") && Catch::Contains("--max-replacements"));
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
    running = 0;
    CHECK(pass(3000).jobs == 1);
}

TEST_CASE_METHOD(SubmittedGroup, "one list that lacks a job is not acted on") {
    lose_job();
    planner.observe(view);
    CHECK_FALSE(planner.plan(view, queue()).update);
    queued = 1;
    CHECK(stays_quiet());
}

TEST_CASE_METHOD(SubmittedGroup, "a job that is being ended is replaced only when it has not been requeued") {
    lose_job();
    ending = 1;
    CHECK(stays_quiet());
    ending = 0;
    CHECK(pass(2 * minute_ms).jobs == 1);
}

TEST_CASE_METHOD(SubmittedGroup, "jobs that were all cancelled are not brought back") {
    start(5);
    lose_job();
    lose_job();
    lose_job();
    CHECK_THAT(pass(minute_ms).end, Catch::Contains("needs 3 jobs"));
}

TEST_CASE_METHOD(SubmittedGroup, "a group whose hosts have all fallen silent is given up once its jobs have ended") {
    start(GENERATE(0U, 5U));
    CHECK(stays_quiet());
    for (auto& job : *group.mutable_members()) {
        job.set_state(v1::Member::UNREACHABLE);
    }
    CHECK(stays_quiet());
    running = 0;
    CHECK_THAT(pass(2 * minute_ms).end, Catch::Contains("none left"));
}

TEST_CASE_METHOD(SubmittedGroup, "jobs that were started by hand count") {
    group.mutable_members(0)->mutable_job()->clear_submission();
    --running;
    CHECK(stays_quiet());
}

TEST_CASE_METHOD(SubmittedGroup, "a group whose scheduler takes no more jobs gives up with the scheduler's words") {
    refuses = true;
    lose_job();
    CHECK(stays_quiet(14 * minute_ms));
    CHECK_THAT(pass(3 * minute_ms).end, Catch::EndsWith("the queue is closed"));
    CHECK(ledger.setbacks() < 22);
}

TEST_CASE_METHOD(SubmittedGroup, "queued spares go as soon as no restart is left to need them") {
    recipe.set_spares(1);
    queued = 1;
    start(1);
    CHECK(stays_quiet());
    group.set_restarts(1);
    CHECK(pass(1000).cancelled == 1);
}

TEST_CASE_METHOD(SubmittedGroup, "requeued jobs are left in the queue to form their group again") {
    start(0);
    queued = std::exchange(running, 0);
    CHECK(stays_quiet());
    group.set_state(v1::GroupStatus::FAILED);
    group.mutable_cause()->set_kind(v1::Failure::INTERRUPTED);
    CHECK(stays_quiet());
    CHECK(planner.is_settled());
    group.mutable_members(0)->mutable_job()->set_scheduler_job("name");
    CHECK(stays_quiet());
    CHECK_FALSE(planner.is_settled());
    group.set_state(v1::GroupStatus::FINISHED);
    for (auto& job : *group.mutable_members()) {
        job.set_interrupted_by(SIGTERM);
    }
    CHECK(stays_quiet());
    queued = 0;
    CHECK(pass(minute_ms).end == "none of its jobs is left");
}

TEST_CASE_METHOD(SubmittedGroup, "a job that runs for the scheduler but is lost to the group is replaced") {
    start(1);
    lose_job();
    ++running;
    CHECK(stays_quiet(10'000));
    CHECK(pass(minute_ms).jobs == 1);
}

TEST_CASE_METHOD(SubmittedGroup, "jobs that have done their work are not replaced") {
    start(1);
    group.mutable_members(0)->set_state(v1::Member::LEFT);
    --running;
    CHECK(stays_quiet());
}

TEST_CASE_METHOD(SubmittedGroup, "successors come ahead of each time limit, by the queue's wait") {
    const auto waited = GENERATE(0, 45, 600);
    const auto lead = waited == 0 ? 2 : waited == 45 ? 45 : 115;
    recipe.set_most_replacements(3);
    group.mutable_policy()->set_warn_ms(10 * minute_ms);
    start(100);
    for (std::uint32_t restarts = 0; restarts < 42; ++restarts) {
        ledger.mutable_batches()->rbegin()->set_stored_ms(view.now_ms - waited * minute_ms);
        group.set_restarts(restarts);
        queued = running = 0;
        for (auto& job : *group.mutable_members()) {
            arrive(job);
            job.mutable_job()->set_array_index(ledger.jobs());
            job.set_deadline_ms(view.now_ms + 240 * minute_ms);
        }
        REQUIRE(stays_quiet((230 - lead) * minute_ms - 5000));
        REQUIRE(pass(minute_ms).jobs == 3);
        REQUIRE(stays_quiet(lead * minute_ms));
    }
}

TEST_CASE_METHOD(SubmittedGroup, "without restarts a time limit brings no successor") {
    start(0);
    group.mutable_members(0)->set_deadline_ms(view.now_ms + minute_ms);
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
    CHECK_THAT(pass(minute_ms).end, Catch::Contains("needs 3 jobs"));
}

TEST_CASE_METHOD(SubmittedGroup, "a scheduler that is down for hours is asked rarely, and soon after its return") {
    lose_job();
    is_down = true;
    CHECK(stays_quiet(120 * minute_ms));
    CHECK(listings < 370);
    is_down = false;
    CHECK(pass(25'000).jobs == 1);
}

TEST_CASE_METHOD(SubmittedGroup, "a batch whose answer was lost holds its place for a while, and stays counted") {
    lose_job();
    auto& batch = add_batch(ledger, next_batch({}, ledger, 1, false));
    count_as_replacements(ledger, view.now_ms);
    batch.set_state_ms(view.now_ms);
    SECTION("the scheduler has timed out") {
        batch.set_state(v1::Batch::UNCERTAIN);
        CHECK(stays_quiet(2 * minute_ms));
        CHECK(pass(minute_ms).jobs == 1);
        CHECK(ledger.replacements() == 2);
    }
    SECTION("the scheduler has said no") {
        batch.set_state(v1::Batch::REFUSED);
        CHECK(pass(3000).jobs == 1);
        CHECK(ledger.replacements() == 1);
    }
}

TEST_CASE_METHOD(SubmittedGroup,
                 "a cancellation withdraws the queued jobs at once, and kills the others after their grace") {
    queued = 2;
    cancel(5 * minute_ms);
    CHECK(pass(1).cancelled == 2);
    queued = 0;
    CHECK(stays_quiet(5 * minute_ms));
    CHECK(view.submission.withdrawn());
    CHECK(pass(15'000).cancelled == 3);
    running = 0;
    CHECK(pass(minute_ms).is_closed);
}

TEST_CASE_METHOD(SubmittedGroup, "a failed job is replaced, and stays in the queue until a cancellation") {
    lose_job();
    failed = 1;
    CHECK(pass(minute_ms).jobs == 1);
    queued = 0;
    arrive(*group.add_members());
    CHECK(stays_quiet());
    running = 0;
    cancel(0);
    CHECK(pass(1).cancelled == 1);
    failed = 0;
    CHECK(pass(minute_ms).is_closed);
}

TEST_CASE_METHOD(SubmittedGroup, "a scheduler that cannot list is asked to cancel only when no rank is saving") {
    is_down = true;
    cancel(5 * minute_ms);
    CHECK(stays_quiet(5 * minute_ms));
    CHECK(pass(minute_ms).cancelled == 1);
}

} // namespace
} // namespace rdv::submit
