// The planner at a site that has caps, holds and a sick host, second by second.
#include <csignal>
#include <span>

#include <catch2/catch.hpp>
#include <fmt/core.h>

#include "status/submission.h"
#include "supervisor/allowance.h"
#include "supervisor/planner.h"
#include "supervisor/sizing.h"

namespace rdv::submit {
namespace {

using namespace std::chrono_literals;
using batch::JobState;
using batch::Obstacle;
using Ending = batch::JobEnd::Cause;

struct Site {
    struct Job : batch::ListedJob {
        Words excluded_hosts;
        std::int64_t left_ms = 0;
        bool has_place = false;
    };

    Site() {
        view.now_ms = 1'000'000'000;
        view.submission.set_id("ours");
        view.recipe.set_submission("ours");
        view.recipe.set_most_replacements(6);
    }

    void submit(std::uint32_t size, std::uint32_t spares = 0) {
        view.recipe.set_jobs(size);
        view.recipe.set_least_jobs(size);
        view.recipe.set_spares(spares);
        add_batch(ledger, next_batch({}, ledger, size + spares, false));
        take_last_batch();
    }

    void take_last_batch() {
        auto& batch = *ledger.mutable_batches()->rbegin();
        batch.set_stored_ms(view.now_ms);
        SubmitOutcome outcome{.ids = {std::to_string(batch.offset())}};
        tries.push_back(view.now_ms);
        if (is_closed || count(JobState::queued) + count(JobState::running) + batch.jobs() > queue_cap) {
            outcome = {is_closed ? SubmitOutcome::Kind::refused : SubmitOutcome::Kind::queue_full, {}, "no"};
        }
        for (std::uint32_t index = 0; !outcome.ids.empty() && index < batch.jobs(); ++index) {
            const auto id = std::to_string(jobs.size());
            jobs.push_back({{.id = id, .submitted_as = outcome.ids[0], .own_name = id}, hosts_to_exclude(ledger)});
        }
        REQUIRE(enter_outcome(ledger, batch.offset(), outcome, view.now_ms));
    }

    [[nodiscard]] std::size_t count(JobState state) const {
        return static_cast<std::size_t>(std::ranges::count(jobs, state, &Job::state));
    }

    void end(Job& job, Ending cause) {
        job.state = JobState::ended;
        job.end.cause = tells_causes ? cause : Ending::unknown;
        job.left_ms = view.now_ms;
        runs = runs && !job.has_place;
    }

    void cancel_all() {
        for (auto& job : jobs) {
            if (job.state != JobState::ended) {
                end(job, Ending::job_cancelled);
            }
        }
    }

    void end_jobs_within(std::chrono::minutes need) {
        for (auto& job : jobs) {
            if (job.state == JobState::running && view.now_ms >= job.start_ms + (limit - need).count()) {
                end(job, Ending::time_limit);
            }
        }
    }

    void schedule() {
        end_jobs_within(0min);
        // At a restart, those that are near their limit give way too.
        end_jobs_within(runs || starts == 0 ? 0min : 6min);
        for (auto& job : jobs) {
            if (job.state != JobState::queued || count(JobState::running) >= running_cap) {
                job.obstacle = job.state == JobState::queued ? reason_at_cap : job.obstacle;
                job.reason = job.state == JobState::queued ? "TheCap" : job.reason;
                continue;
            }
            job.state = JobState::running;
            job.obstacle = Obstacle::none;
            job.start_ms = view.now_ms;
            job.host = "host" + job.id;
            if (has_sick_host && job.excluded_hosts.empty()) {
                job.host = "sick";
                end(job, Ending::failure);
                job.start_ms = 0;
            }
        }
    }

    /// Starts the program when enough jobs run, and shows them as the server would.
    void gather() {
        if (!runs && !is_saving && count(JobState::running) >= view.recipe.jobs()) {
            auto places = view.recipe.jobs();
            for (auto& job : jobs) {
                job.has_place = job.state == JobState::running && places > 0 && places-- > 0;
            }
            runs = true;
            ++starts;
            started_ms = view.now_ms;
        }
        auto& group = view.group = {};
        if (starts > 0) {
            group.set_state(v1::GroupStatus::RUNNING);
            group.set_id(1);
            group.set_restarts(starts - 1);
            group.set_vacancies(runs ? 0 : 1);
            group.mutable_policy()->set_max_restarts(1000);
            group.add_steps()->set_state(runs ? v1::StepStatus::RUNNING : v1::StepStatus::FAILED);
            group.mutable_steps(0)->set_started_ms(started_ms);
        }
        for (const auto& job : jobs) {
            if (job.state == JobState::running || job.has_place) {
                auto& member = *(job.has_place || starts == 0 ? group.add_members() : group.add_late_jobs());
                member.mutable_job()->set_submission("ours");
                member.mutable_job()->set_scheduler_job(job.own_name);
                member.mutable_client()->set_host(job.host);
                member.set_arrived_ms(job.start_ms);
                member.set_seated_ms(job.has_place ? started_ms : 0);
                member.set_deadline_ms(job.start_ms + limit.count());
                member.set_state(job.left_ms == 0 ? v1::Member::RUNNING : v1::Member::FAILED);
                member.set_interrupted_by(job.left_ms == 0 ? 0 : SIGTERM);
                member.set_interrupted_ms(job.left_ms);
                member.set_left_ms(job.left_ms);
            }
        }
    }

    /// Stops early at the submission's end.
    void pass(std::chrono::milliseconds length) {
        for (const auto until = view.now_ms + length.count(); view.now_ms < until && why_ended.empty();
             view.now_ms += step.count()) {
            schedule();
            gather();
            planner.observe(view);
            if (!planner.wants_listing()) {
                continue;
            }
            ++listings;
            const auto orders = planner.plan(
                view, Queue{{jobs.begin(), jobs.end()}, {}, count(JobState::running) + other_running_jobs});
            for (const auto& id : orders.cancel) {
                end(jobs.at(std::stoul(id)), Ending::job_cancelled);
            }
            const auto update = orders.update.value_or(v1::UpdateSubmission{});
            ledger = update.has_ledger() ? update.ledger() : ledger;
            why_ended = update.end();
            if (orders.submits) {
                take_last_batch();
            }
        }
    }

    std::chrono::milliseconds step = 2s;
    std::chrono::milliseconds limit = 1h;
    std::size_t running_cap = 1000;
    Obstacle reason_at_cap = Obstacle::none;
    std::size_t other_running_jobs = 0;
    std::size_t queue_cap = 1000;
    bool is_closed = false;
    bool has_sick_host = false;
    bool tells_causes = true;

    View view;
    v1::Ledger& ledger = *view.submission.mutable_ledger();
    Planner planner;
    std::vector<Job> jobs;
    bool runs = false;
    bool is_saving = false;
    std::uint32_t starts = 0;
    std::int64_t started_ms = 0;
    std::vector<std::int64_t> tries;
    int listings = 0;
    std::string why_ended;
};

TEST_CASE_METHOD(Site, "waiters are released when the queue says that the user's cap lets no more jobs run") {
    running_cap = 2;
    reason_at_cap = Obstacle::user_cap;
    submit(3);
    SECTION("at once") {
        pass(3min);
    }
    SECTION("but not while other jobs of the user's may make room") {
        other_running_jobs = 1;
        pass(40min);
        CHECK(why_ended.empty());
        other_running_jobs = 0;
        pass(4min);
    }
    CHECK_THAT(why_ended, Catch::Contains("no more than 2") && Catch::Contains("TheCap"));
    CHECK(jobs.size() == 3);
}

TEST_CASE_METHOD(Site, "a cap that is shared with others ends the wait only if it may be too low") {
    running_cap = 2;
    reason_at_cap = Obstacle::shared_cap;
    view.recipe.set_fits_caps(GENERATE(true, false));
    submit(3);
    pass(25min);
    CHECK(why_ended.empty());
    pass(10min);
    CHECK(why_ended.empty() == view.recipe.fits_caps());
}

TEST_CASE_METHOD(Site, "a cap that holds back only successors ends nothing") {
    running_cap = 2;
    reason_at_cap = Obstacle::user_cap;
    submit(2);
    pass(150min);
    CHECK(why_ended.empty());
    CHECK(starts == 3);
}

TEST_CASE_METHOD(Site, "no successors follow a whole set that has expired without a start") {
    running_cap = 2;
    view.recipe.set_most_replacements(100);
    submit(3);
    pass(10h);
    CHECK_THAT(why_ended, Catch::Contains("a whole set"));
    CHECK(jobs.size() == 5);
}

TEST_CASE_METHOD(Site, "a run outlives its limits under a cap on queued jobs, even one that leaves it no job") {
    queue_cap = GENERATE(4, 5, 7);
    tells_causes = GENERATE(true, false);
    view.recipe.set_most_replacements(8);
    submit(4);
    pass(185min);
    CHECK(why_ended.empty());
    CHECK(starts == 4);
    CHECK(runs);
    CHECK(tries.size() < 45);
}

TEST_CASE_METHOD(Site, "cancelling all jobs is final") {
    tells_causes = GENERATE(true, false);
    queue_cap = 2;
    submit(2);
    SECTION("while successors wait for room") {
        pass(59min);
        REQUIRE(ledger.was_queue_full());
    }
    SECTION("when only the successors are left") {
        pass(59min);
        running_cap = 0;
        pass(5min);
        REQUIRE(count(JobState::queued) == 2);
    }
    SECTION("when the successors stand by while the others still save") {
        queue_cap = 4;
        pass(59min + 58s);
        for (auto& job : std::span(jobs).first(2)) {
            end(job, Ending::time_limit);
        }
        is_saving = true;
        pass(10s);
    }
    const auto submitted = jobs.size();
    cancel_all();
    pass(5min);
    CHECK_THAT(why_ended, Catch::Contains("none left"));
    CHECK(jobs.size() == submitted);
}

TEST_CASE_METHOD(Site, "the first jobs that found no room follow before any has started") {
    running_cap = 0;
    queue_cap = 5;
    submit(4, 2);
    add_batch(ledger, next_batch({}, ledger, 3, false));
    take_last_batch();
    pass(2min);
    CHECK(count(JobState::queued) == 5);
}

TEST_CASE_METHOD(Site, "a run whose only job dies on a sick host after a limit goes on") {
    queue_cap = 1;
    submit(1);
    pass(1min);
    has_sick_host = true;
    pass(65min);
    CHECK(starts == 2);
}

TEST_CASE_METHOD(Site, "a run goes on after all its jobs were preempted") {
    submit(2);
    pass(10min);
    for (auto& job : jobs) {
        end(job, Ending::preempted);
    }
    pass(1min);
    CHECK(starts == 2);
}

TEST_CASE_METHOD(Site, "a job whose start has failed is replaced and withdrawn, even if it is the only one") {
    submit(GENERATE(1, 3));
    jobs[0].state = JobState::blocked;
    jobs[0].obstacle = Obstacle::failed_start;
    pass(1min);
    CHECK(starts == 1);
    CHECK(jobs[0].state == JobState::ended);
}

TEST_CASE_METHOD(Site, "a job that the user holds is replaced only after the others have waited long") {
    submit(3);
    jobs[0].state = JobState::blocked;
    jobs[0].obstacle = Obstacle::hold;
    pass(9min);
    CHECK(jobs.size() == 3);
    pass(3min);
    CHECK(starts == 1);
    CHECK(jobs[0].state == JobState::blocked);
}

TEST_CASE_METHOD(Site, "a host that kills its jobs is avoided after the second") {
    SECTION("as spares") {
        submit(2);
        pass(1min);
        view.recipe.set_spares(1);
        planner = {};
        has_sick_host = true;
    }
    SECTION("as the first jobs, before any has come") {
        has_sick_host = true;
        submit(2);
    }
    pass(2min);
    CHECK(avoided_hosts(ledger) == Words{"sick"});
    CHECK(std::ranges::count(jobs, "sick", &Job::host) == 2);
    CHECK(count(JobState::running) == 2 + view.recipe.spares());
}

TEST_CASE_METHOD(Site, "spares that keep dying come ever more rarely, and leave enough to replace a member") {
    limit = 100h;
    submit(2);
    pass(1min);
    view.recipe.set_spares(1);
    planner = {};
    has_sick_host = true;
    tells_causes = false;
    pass(GENERATE(5min, 240min));
    CHECK(tries.size() < 14);
    has_sick_host = false;
    end(jobs[0], Ending::failure);
    pass(2min);
    CHECK(starts == 2);
}

TEST_CASE_METHOD(Site, "a program that runs earns its allowance back") {
    limit = 100h;
    submit(2, 1);
    for (int loss = 0; loss < 10; ++loss) {
        pass(15min);
        REQUIRE(count(JobState::running) == 3);
        end(jobs.back(), Ending::job_cancelled);
    }
}

TEST_CASE_METHOD(Site, "a run that holds no host outlasts a queue that is closed for hours, with few tries") {
    submit(2);
    is_closed = true;
    pass(6h);
    CHECK(tries.size() < 20);
    is_closed = false;
    pass(61min);
    CHECK(starts == 2);
}

TEST_CASE_METHOD(Site, "however many of 256 jobs are lost, the queue is listed 30 times a minute at most") {
    step = 250ms;
    view.recipe.set_most_replacements(1000);
    submit(256);
    for (std::size_t second = 0; second < 120; ++second) {
        pass(1s);
        end(jobs[second], Ending::job_cancelled);
        REQUIRE(listings <= 30 + static_cast<int>(second / 60 * 15));
    }
    CHECK(listings > 30);
}

TEST_CASE("a submitted job keeps some time beyond its warning, unless --need says how much") {
    const auto need_minutes = [](int left, int warn, int need, bool is_submitted = true) {
        v1::Job job;
        job.set_submitted(is_submitted);
        job.set_time_left_ms(left * 60'000ULL);
        v1::Policy policy;
        policy.set_warn_ms(warn * 60'000ULL);
        policy.set_need_ms(need * 60'000ULL);
        return need_ms_of(job, policy) / 60'000;
    };
    CHECK(need_minutes(240, 0, 0) == 10);
    CHECK(need_minutes(30, 10, 0) == 12);
    CHECK(need_minutes(240, 10, 1) == 1);
    CHECK(need_minutes(240, 10, 0, false) == 0);
    CHECK(need_minutes(0, 10, 0) == 0);
}

} // namespace
} // namespace rdv::submit
