// Which jobs rdv asks for with --nodes, and when it changes its mind.
#include "supervisor/sizing.h"

#include <catch2/catch.hpp>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "supervisor/planner.h"

namespace rdv::submit {
namespace {

constexpr std::int64_t hour_ms = 3'600'000;

Recipe hosts_for_four_hours(std::uint32_t least, std::uint32_t most, std::optional<bool> reserves) {
    Recipe recipe;
    recipe.set_submission("ours");
    recipe.set_scheduler("slurm");
    recipe.set_counts_hosts(true);
    recipe.set_least_jobs(least);
    recipe.set_jobs(most);
    recipe.set_most_replacements(2 * most);
    recipe.set_time_ms(4 * hour_ms);
    if (reserves) {
        recipe.mutable_site()->set_reserves(*reserves);
    }
    return recipe;
}

std::string text_of(const v1::Batch& batch) {
    return fmt::format("{}x{} {}h", batch.jobs(), batch.nodes(), batch.limit_ms() / hour_ms);
}

std::string first_batches(const Recipe& recipe) {
    Words batches;
    for (auto missing = recipe.jobs() + recipe.spares(); missing > 0;) {
        const auto batch = next_batch(recipe, {}, missing, false);
        batches.push_back(text_of(batch));
        missing -= batch.jobs() * batch.nodes();
    }
    return fmt::format("{}", fmt::join(batches, ", "));
}

TEST_CASE("the jobs follow from what the site reveals") {
    CHECK(first_batches(hosts_for_four_hours(64, 64, true)) == "1x64 4h");
    CHECK(first_batches(hosts_for_four_hours(64, 64, {})) == "1x64 4h");
    auto recipe = hosts_for_four_hours(64, 64, false);
    CHECK(first_batches(recipe) == "64x1 76h");
    SECTION("a cap on the number of jobs") {
        recipe.mutable_site()->set_most_jobs(10);
        CHECK(first_batches(recipe) == "9x7 76h, 1x1 76h");
    }
    SECTION("a limit that leaves no time to wait") {
        recipe.mutable_site()->set_longest_ms(5 * hour_ms);
        CHECK(first_batches(recipe) == "1x64 4h");
    }
    SECTION("a long run") {
        recipe.set_checkpoints(true);
        CHECK(first_batches(recipe) == "1x64 4h");
    }
    SECTION("a cap on a job's size") {
        recipe.mutable_site()->set_reserves(true);
        recipe.mutable_site()->set_most_nodes(30);
        CHECK(first_batches(recipe) == "2x22 28h, 1x20 28h");
    }
}

TEST_CASE("a range goes in quarters, and in smaller jobs first if it can start on fewer") {
    CHECK(first_batches(hosts_for_four_hours(16, 64, true)) == "4x16 4h");
    CHECK(first_batches(hosts_for_four_hours(2, 64, true)) == "2x2 4h, 1x4 4h, 1x8 4h, 3x16 4h");
    CHECK(first_batches(hosts_for_four_hours(48, 64, true)) == "1x48 4h, 1x16 4h");
    CHECK(next_batch(hosts_for_four_hours(48, 64, true), {}, 16, /*must_run_alone=*/true).jobs() == 0);
}

/// A submission of four hosts whose first jobs are queued.
struct QueuedHosts {
    void begin(std::optional<bool> reserves, bool checkpoints = false) {
        view.recipe = hosts_for_four_hours(4, 4, reserves);
        view.recipe.set_checkpoints(checkpoints);
        view.submission.set_id("ours");
        view.now_ms = 100 * hour_ms;
        *ledger.mutable_sizing() = sizing_of(view.recipe);
        accept(add_batch(ledger, next_batch(view.recipe, ledger, 4, false)));
    }

    void accept(v1::Batch& batch) {
        batch.set_state(v1::Batch::SUBMITTED);
        batch.set_stored_ms(view.now_ms);
        for (std::uint32_t job = 1; job <= batch.jobs(); ++job) {
            const auto id = std::to_string(batch.offset() + job);
            batch.add_ids(id);
            queue.jobs.push_back({.id = id, .submitted_as = id, .own_name = id});
        }
    }

    /// The first job in the queue starts.
    void start_job(std::uint32_t nodes) {
        auto& job = *std::ranges::find_if(queue.jobs, &batch::ListedJob::is_pending);
        job.state = batch::JobState::running;
        for (std::uint32_t node = 0; node < nodes; ++node) {
            auto& member = *view.group.add_members();
            member.mutable_job()->set_submission("ours");
            member.mutable_job()->set_scheduler_job(job.id);
            member.mutable_job()->set_array_index(std::stoi(job.id));
            member.mutable_job()->set_nodes(nodes);
            member.set_arrived_ms(view.now_ms);
            member.set_deadline_ms(view.now_ms + ledger.sizing().limit_ms());
        }
    }

    void run_with_restarts() {
        start_job(4);
        view.group.set_id(1);
        view.group.set_state(v1::GroupStatus::RUNNING);
        view.group.mutable_policy()->set_max_restarts(10);
        view.group.add_steps()->set_state(v1::StepStatus::RUNNING);
    }

    /// Carries out the orders, and returns them in words.
    std::string pass(double hours) {
        Words done;
        for (const auto end = view.now_ms + static_cast<std::int64_t>(hours * hour_ms); view.now_ms < end;
             view.now_ms += 60'000) {
            planner.observe(view);
            const auto orders = planner.plan(view, queue);
            for (const auto& id : orders.cancel) {
                done.push_back("cancel " + id);
                std::erase_if(queue.jobs, [&](const batch::ListedJob& job) { return job.id == id; });
            }
            const auto update = orders.update.value_or(v1::UpdateSubmission{});
            REQUIRE(update.end().empty());
            ledger = update.has_ledger() ? update.ledger() : ledger;
            if (orders.submits) {
                accept(*ledger.mutable_batches()->rbegin());
                done.push_back(text_of(*ledger.batches().rbegin()));
            }
        }
        return fmt::format("{}", fmt::join(done, ", "));
    }

    View view;
    v1::Ledger& ledger = *view.submission.mutable_ledger();
    Queue queue;
    Planner planner;
};

TEST_CASE_METHOD(QueuedHosts, "a large job is split only if it waits where no hosts are reserved") {
    SECTION("the scheduler is known to reserve") {
        begin(true);
        CHECK(pass(60).empty());
    }
    SECTION("it gives an estimate") {
        begin({});
        queue.has_reservations = false;
        queue.jobs[0].start_ms = view.now_ms + 99 * hour_ms;
        CHECK(pass(60).empty());
        CHECK(ledger.expected_start_ms() == queue.jobs[0].start_ms);
    }
    SECTION("it has once reserved hosts for somebody") {
        begin({});
        queue.has_reservations = true;
        CHECK(pass(2).empty());
        queue.has_reservations = false;
        CHECK(pass(60).empty());
    }
    SECTION("it reserves none for anybody") {
        const bool checkpoints = GENERATE(false, true);
        begin({}, checkpoints);
        queue.has_reservations = false;
        CHECK(pass(checkpoints ? 47.9 : 0.9).empty());
        CHECK(pass(1) == "cancel 1, 4x1 28h");
    }
}

TEST_CASE_METHOD(QueuedHosts, "a job that turns out to be too large is cut") {
    begin(true);
    queue.jobs[0].obstacle = batch::Obstacle::request;
    queue.jobs[0].reason = "QOSMaxNodePerJobLimit";
    CHECK(pass(1) == "cancel 1, 2x2 28h");
}

TEST_CASE_METHOD(QueuedHosts, "separate jobs that may not all run become one, and stay one") {
    begin(false);
    start_job(1);
    queue.users_running_jobs = 1;
    queue.jobs[1].obstacle = batch::Obstacle::user_cap;
    CHECK(pass(0.2) == "cancel 1, cancel 2, cancel 3, cancel 4, 1x4 4h");
    view.group.Clear();
    CHECK(pass(60).empty());
}

TEST_CASE_METHOD(QueuedHosts,
                 "a lost host is replaced alone and for the time that is left, and the successor is whole") {
    begin(true, /*checkpoints=*/true);
    run_with_restarts();
    CHECK(pass(1).empty());
    view.group.mutable_members(3)->set_state(v1::Member::FAILED);
    CHECK(pass(1) == "1x1 3h");
    CHECK(pass(2) == "1x4 4h");
    for (auto& member : *view.group.mutable_members()) {
        member.set_state(v1::Member::FAILED);
        member.set_gave_way(true);
    }
    queue.jobs.erase(queue.jobs.begin());
    CHECK(pass(1) == "cancel 2");
}

TEST_CASE_METHOD(QueuedHosts,
                 "in a slow queue the jobs of three stretches wait, but never more than there are restarts") {
    const auto restarts = GENERATE(1U, 10U);
    begin(true, /*checkpoints=*/true);
    CHECK(pass(20).empty());
    run_with_restarts();
    view.group.mutable_policy()->set_max_restarts(restarts);
    CHECK(pass(0.5) == "1x4 4h");
    CHECK(pass(30) == (restarts == 1 ? "" : "1x4 4h, 1x4 4h"));
}

TEST_CASE_METHOD(QueuedHosts, "a replacement that has started makes way when the job that it was for goes too") {
    begin(true, /*checkpoints=*/true);
    run_with_restarts();
    view.group.mutable_members(0)->set_state(v1::Member::FAILED);
    CHECK(pass(0.1) == "1x1 4h");
    for (auto& member : *view.group.mutable_members()) {
        member.set_state(v1::Member::FAILED);
    }
    view.group.set_vacancies(3);
    view.group.mutable_steps(0)->set_state(v1::StepStatus::FAILED);
    queue.jobs.erase(queue.jobs.begin());
    start_job(1);
    CHECK(pass(0.05) == "1x4 4h, cancel 2");
}

TEST_CASE_METHOD(QueuedHosts, "a successor that could not take over is not submitted hours ahead") {
    begin(true);
    CHECK(pass(20).empty());
    run_with_restarts();
    CHECK(pass(3.7).empty());
    CHECK(pass(0.2) == "1x4 4h");
}

} // namespace
} // namespace rdv::submit
