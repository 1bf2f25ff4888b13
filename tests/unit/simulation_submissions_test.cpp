// Seeded histories of one submission: its real supervisors, and a scheduler that is slow, down or forgetful, or that
// takes jobs and reports a failure.
#include <catch2/catch.hpp>
#include <fmt/format.h>

#include "status/submission.h"
#include "supervisor/delays.h"
#include "supervisor/supervisor.h"
#include "tests/unit/simulation.h"

namespace rdv::simulation {
namespace {

using batch::JobState;
using submit::SubmitOutcome;
using submit::Supervisor;

#ifdef __SANITIZE_ADDRESS__
constexpr unsigned submission_histories = 60;
#else
constexpr unsigned submission_histories = 300;
#endif
constexpr int moves_with_submissions = 250;
constexpr std::uint32_t submitted_size = 2;
constexpr std::uint32_t allowance = 3;

struct SubmissionCoverage {
    std::size_t replacements = 0;
    std::size_t found_by_tag = 0;
    std::size_t outdated_writes = 0;
    std::size_t withdrawn_jobs = 0;
    std::size_t ends_in_an_outage = 0;
    std::size_t refilled_groups = 0;
};

class SubmissionHistory {
public:
    SubmissionHistory(Cluster& cluster, SubmissionCoverage& coverage) : cluster_(cluster), coverage_(coverage) {}

    void run() {
        submit();
        for (int move = 0; move < moves_with_submissions; ++move) {
            make_a_move();
            check_record();
        }
        is_calm_ = true;
        is_down_ = false;
        cluster_.calm_down();
        let_pass(8min);
        check_group_is_supplied();
        cancel();
        let_pass(8min);
        // `rdv cancel` does not wait for jobs that may never turn up, so only a later one can close their record.
        cancel();
        let_pass(1min);
        guarantee("an end is carried out", std::ranges::none_of(jobs_, &Job::is_live) && record() == nullptr);
        cluster_.check_memory_is_back();
    }

private:
    /// A supervisor with its process, as a driver would run it.
    struct Agent {
        Process& process;
        Supervisor supervisor;
        /// It is a command that exits when the jobs that it has asked for are submitted.
        bool only_submits = false;
        /// The scheduler does not answer its host.
        bool is_shut_out = false;
        bool awaits_reply = false;
        std::uint64_t call = 0;
        core::Time busy_until{};
        /// Tells the supervisor how its command has ended.
        std::function<void()> finish{};
        bool saw_blank_listing = false;
    };

    struct Job {
        std::string id;
        std::string array;
        std::uint32_t offset = 0;
        /// The scheduler shows it from then on.
        core::Time accepted;
        /// The scheduler has claimed to refuse it.
        bool is_denied = false;
        JobState state = JobState::queued;
        Process* launcher = nullptr;
        Agent* agent = nullptr;
        bool is_leaving = false;
        std::uint64_t group = 0;
        std::optional<v1::Assignment> part{};
        bool must_end_part = false;

        [[nodiscard]] bool is_live() const { return state != JobState::ended; }
    };

    // What users do.

    void submit() {
        auto& process = cluster_.start_process();
        submit::Recipe recipe;
        recipe.set_jobs(submitted_size);
        recipe.set_least_jobs(submitted_size);
        recipe.set_spares(cluster_.pick(2));
        recipe.set_most_replacements(allowance);
        recipe.set_largest_array(cluster_.pick(3));
        v1::Request request;
        auto& submission = *request.mutable_create_submission()->mutable_submission();
        submission.set_id("ours");
        submission.set_group("group");
        submission.set_scheduler("simulated");
        submission.set_recipe(recipe.SerializeAsString());
        process.call(request);
        cluster_.settle();
        const bool waits = cluster_.one_in(2);
        auto& agent = start_agent(process, waits ? Supervisor::Turn::preferred : Supervisor::Turn::ignored);
        agent.only_submits = !waits;
        are_jobs_shut_out_ = waits && cluster_.one_in(3);
        request_jobs(agent, submitted_size + recipe.spares());
    }

    void request_jobs(Agent& agent, std::uint32_t jobs) {
        cluster_.note(agent.process, fmt::format("asks for {} jobs", jobs));
        agent.supervisor.request_jobs(0, jobs, jobs);
        requested_jobs_ += jobs;
    }

    void cancel() {
        auto& process = cluster_.start_process();
        cluster_.note(process, "cancels");
        coverage_.ends_in_an_outage += is_down_ ? 1 : 0;
        v1::Request request;
        request.mutable_cancel_group()->set_name("group");
        process.call(request, [this, &process](const v1::Reply&) { start_agent(process, Supervisor::Turn::ignored); });
    }

    void make_a_move() {
        const auto choice = cluster_.pick(400);
        if (choice < 2) {
            auto& agent = start_agent(cluster_.start_process(), Supervisor::Turn::ignored);
            agent.only_submits = true;
            request_jobs(agent, 1);
        } else if (choice < 3) {
            cancel();
        } else if (choice < 9) {
            is_down_ = !is_down_ && cluster_.one_in(2);
            cluster_.note(is_down_ ? "the scheduler is down" : "the scheduler is up");
        } else if (choice < 13) {
            auto& agent = *std::next(agents_.begin(), cluster_.pick(agents_.size()));
            cluster_.note(agent.process, "is stopped for a while");
            agent.busy_until = std::max(agent.busy_until, cluster_.now() + (cluster_.one_in(4) ? 400s : 40s));
        } else if (choice < 70 && !jobs_.empty()) {
            move_job(*std::next(jobs_.begin(), cluster_.pick(jobs_.size())));
        } else if (choice < 82) {
            cluster_.cause_trouble();
        } else if (choice < 170) {
            cluster_.pass(cluster_.one_in(8) ? 25s : 2s);
        } else {
            run_processes();
            cluster_.make_progress();
            run_processes();
            cluster_.make_progress();
        }
    }

    /// Everything works, and each queued job starts.
    void let_pass(core::Duration duration) {
        for (const auto end = cluster_.now() + duration; cluster_.now() < end;) {
            for (auto& job : jobs_) {
                if (job.state == JobState::queued && is_shown(job)) {
                    start(job);
                }
            }
            for (int round = 0; round < 20 && run_processes(); ++round) {
                cluster_.settle();
            }
            check_record();
            if (record() == nullptr && cluster_.living().empty()) {
                return;
            }
            cluster_.pass(10s);
        }
    }

    // The scheduler.

    [[nodiscard]] bool is_shown(const Job& job) const { return job.accepted <= cluster_.now(); }

    void move_job(Job& job) {
        if (!is_shown(job) || !job.is_live()) {
            return;
        }
        if (job.state == JobState::queued && !cluster_.one_in(8)) {
            start(job);
        } else if (job.part && cluster_.one_in(4)) {
            end_part(job, /*fails=*/!cluster_.one_in(4));
        } else if (job.state == JobState::queued || cluster_.one_in(3)) {
            remove(job);
        }
    }

    void remove(Job& job) {
        cluster_.note("the scheduler ends job " + job.id);
        job.state = job.launcher == nullptr ? JobState::ended : JobState::ending;
        if (job.launcher != nullptr) {
            job.launcher->kill();
        }
        if (job.launcher != nullptr && cluster_.one_in(2)) {
            job.agent->process.kill();
        }
    }

    SubmitOutcome take_batch(const v1::Batch& batch, core::Duration takes) {
        using Kind = SubmitOutcome::Kind;
        const auto mood = is_calm_ ? 9 : cluster_.pick(10);
        if (is_down_ || mood == 0) {
            return {.kind = cluster_.one_in(4) ? Kind::uncertain : Kind::refused, .complaint = "no"};
        }
        // A busy scheduler may get to the request only after its command has given up.
        const auto late = mood == 1 ? takes + submit::delay::late_acceptance - 1s : cluster_.one_in(2) ? takes : 0s;
        const auto array = std::to_string(++arrays_);
        for (std::uint32_t index = 1; index <= batch.jobs(); ++index) {
            jobs_.push_back(
                {fmt::format("{}_{}", array, index), array, batch.offset(), cluster_.now() + late, mood == 3});
        }
        cluster_.note(fmt::format("the scheduler takes {} jobs as {}, in mood {}", batch.jobs(), array, mood));
        coverage_.replacements += batch.has_replaces_in_start() ? batch.jobs() : 0;
        guarantee("none beyond the allowance", jobs_.size() <= requested_jobs_ + allowance * (most_starts_ + 1));
        return mood <= 3 ? SubmitOutcome{.kind = mood == 3 ? Kind::refused : Kind::uncertain, .complaint = "timed out"}
                         : SubmitOutcome{.ids = {array}};
    }

    std::optional<submit::Queue> list(Agent& agent) {
        if (is_down_ || agent.is_shut_out) {
            return std::nullopt;
        }
        // A scheduler that fails over may know no job for a moment.
        agent.saw_blank_listing = !is_calm_ && !agent.saw_blank_listing && cluster_.one_in(10);
        submit::Queue queue;
        for (const auto& batch : agent.supervisor.view().submission.ledger().batches()) {
            for (const auto& job : jobs_) {
                // It forgets a job at its end. If it did so after claiming to refuse it, nobody could count that job.
                if (!is_shown(job) || (!job.is_live() && !job.is_denied)) {
                    continue;
                }
                const bool is_found = submit::is_unconfirmed(batch) && job.offset == batch.offset();
                if (is_found) {
                    queue.found[batch.offset()] = {job.array};
                    ++coverage_.found_by_tag;
                }
                if ((is_found || std::ranges::count(batch.ids(), job.array) > 0) && !agent.saw_blank_listing) {
                    queue.jobs.push_back({.id = job.id, .submitted_as = job.array, .state = job.state});
                }
            }
        }
        return queue;
    }

    bool cancel_jobs(const Words& ids) {
        for (auto& job : jobs_) {
            if (!is_down_ && job.is_live() &&
                std::ranges::count(ids, job.id) + std::ranges::count(ids, job.array) > 0) {
                coverage_.withdrawn_jobs += job.state == JobState::queued ? 1 : 0;
                remove(job);
            }
        }
        return !is_down_;
    }

    // Supervisors.

    Agent& start_agent(Process& process, Supervisor::Turn turn) {
        const auto tell = [this, &process](const std::string& text) { cluster_.note(process, "says: " + text); };
        return agents_.emplace_back(Agent{process, Supervisor("group", "ours", process.lease, turn, tell)});
    }

    /// Returns whether any has done something.
    bool run_processes() {
        bool has_moved = false;
        for (auto& job : jobs_) {
            has_moved = tend(job) || has_moved;
        }
        for (auto& agent : agents_) {
            while (agent.process.is_alive() && !agent.awaits_reply && agent.busy_until <= cluster_.now()) {
                step(agent);
                has_moved = true;
            }
        }
        return has_moved;
    }

    void step(Agent& agent) {
        auto& supervisor = agent.supervisor;
        if (agent.finish) {
            std::exchange(agent.finish, {})();
        }
        if (supervisor.is_done() || (agent.only_submits && supervisor.has_no_requests())) {
            agent.process.exit();
            return;
        }
        auto task = supervisor.next(cluster_.now().time_since_epoch());
        const core::Duration takes = is_calm_ || !cluster_.one_in(6) ? 0s : cluster_.one_in(4) ? 55s : 5s;
        agent.busy_until = cluster_.now() + takes;
        if (auto* call = std::get_if<submit::CallServer>(&task)) {
            agent.awaits_reply = true;
            agent.busy_until = {};
            agent.call = agent.process.call(call->request, [this, &agent](const v1::Reply& reply) {
                coverage_.outdated_writes += reply.error().code() == v1::Error::MISMATCH ? 1 : 0;
                agent.awaits_reply = false;
                agent.supervisor.on_reply(reply);
                note_end(agent.supervisor);
            });
        } else if (std::holds_alternative<submit::ListJobs>(task)) {
            agent.finish = [&supervisor, queue = list(agent)] { supervisor.on_listing(queue); };
        } else if (const auto* batch = std::get_if<submit::SubmitBatch>(&task)) {
            agent.finish = [&supervisor, outcome = take_batch(batch->batch, takes)] {
                supervisor.on_submitted(outcome);
            };
        } else if (const auto* jobs = std::get_if<submit::CancelJobs>(&task)) {
            agent.finish = [&supervisor, succeeded = !agent.is_shut_out && cancel_jobs(jobs->ids)] {
                supervisor.on_cancelled(succeeded);
            };
        } else {
            agent.busy_until = cluster_.now() + std::get<submit::Sleep>(task).longest;
        }
    }

    // Jobs.

    void start(Job& job) {
        job.state = JobState::running;
        job.launcher = &cluster_.start_process();
        job.agent = &start_agent(cluster_.start_process(), Supervisor::Turn::awaited);
        job.agent->is_shut_out = are_jobs_shut_out_;
        cluster_.note(*job.launcher, "is the launcher of job " + job.id + ", and the next process its supervisor");
        v1::Request request;
        auto& join = *request.mutable_join_group();
        join.set_name("group");
        join.set_jobs(submitted_size);
        join.mutable_job()->set_ranks(1);
        join.mutable_job()->set_submission("ours");
        join.mutable_job()->set_submitted(true);
        join.mutable_job()->set_scheduler_job(job.id);
        join.mutable_policy()->set_max_restarts(3);
        join.mutable_policy()->set_spares(1);
        join.mutable_policy()->set_death_after_ms(2000);
        job.launcher->call(request, [this, &job, is_too_late = jobs_at_end_.has_value()](const v1::Reply& reply) {
            guarantee("an end is final", !is_too_late || !reply.has_seat());
            job.group = reply.seat().group_id();
            reply.has_seat() ? await_step(job, 0) : job.launcher->exit();
        });
    }

    void await_step(Job& job, std::uint64_t after) {
        v1::Request request;
        request.mutable_await_step()->set_group_id(job.group);
        request.mutable_await_step()->set_after(after);
        job.launcher->call(request, [this, &job](const v1::Reply& reply) {
            if (!reply.has_assignment()) {
                v1::Request leave;
                leave.mutable_leave_group()->set_group_id(job.group);
                job.launcher->call(leave);
                job.launcher->exit();
                return;
            }
            job.part = reply.assignment();
            job.must_end_part = false;
            follow_step(job, job.part->plan().step_id(), 0);
            await_step(job, job.part->plan().sequence());
        });
    }

    void follow_step(Job& job, std::uint64_t step, std::uint64_t known_revision) {
        v1::Request request;
        request.mutable_follow_step()->set_step_id(step);
        request.mutable_follow_step()->set_known_revision(known_revision);
        job.launcher->call(request, [this, &job, step](const v1::Reply& reply) {
            if (job.part && job.part->plan().step_id() == step && reply.has_step()) {
                job.must_end_part = reply.step().has_failure();
                follow_step(job, step, reply.step().revision());
            }
        });
    }

    void end_part(Job& job, bool fails) {
        v1::Request request;
        auto& report = *request.mutable_report_step();
        report.set_step_id(job.part.value().plan().step_id());
        report.set_part(job.part.value().part());
        report.set_done(true);
        if (fails) {
            report.mutable_failure()->set_kind(v1::Failure::RANK_EXITED);
            report.mutable_failure()->set_status(1);
        }
        job.part.reset();
        if (job.launcher->is_alive()) {
            cluster_.note(*job.launcher, fails ? "fails its part" : "ends its part");
            job.launcher->call(request);
        }
    }

    /// A job's supervisor leaves after its launcher, and then the job has ended.
    bool tend(Job& job) {
        if (job.launcher == nullptr || !job.is_live()) {
            return false;
        }
        auto& agent = *job.agent;
        if (job.launcher->is_alive() && job.part && job.must_end_part) {
            end_part(job, /*fails=*/true);
        } else if (!job.launcher->is_alive() && !agent.process.is_alive()) {
            job.state = JobState::ended;
        } else if (!job.launcher->is_alive() && !std::exchange(job.is_leaving, true)) {
            if (agent.awaits_reply) {
                agent.process.link().cancel(agent.process.lease, agent.call);
            }
            if (agent.finish) {
                std::exchange(agent.finish, {})();
            }
            agent.supervisor.leave();
        } else {
            return false;
        }
        return true;
    }

    // The guarantees.

    [[nodiscard]] const v1::Submission* record() {
        status_ = cluster_.status("group");
        return status_.submissions().empty() ? nullptr : &status_.submissions(0);
    }

    /// What a client has been told of an end is stored.
    void note_end(const Supervisor& supervisor) {
        if (const auto& seen = supervisor.view().submission;
            seen.ended_ms() != 0 && seen.revision() != 0 && cluster_.is_stored()) {
            const auto* now = record();
            if (now == nullptr || now->ended_ms() != 0) {
                jobs_at_end_ = jobs_at_end_.value_or(now != nullptr ? now->ledger().jobs() : UINT32_MAX);
            }
        }
    }

    void check_record() {
        const auto* submission = record();
        for (const auto& group : status_.groups()) {
            most_starts_ = std::max(most_starts_, submit::starts_of(group));
        }
        guarantee("an end is final", !jobs_at_end_ || submission == nullptr ||
                                         (submission->ended_ms() != 0 && submission->ledger().jobs() <= *jobs_at_end_));
        for (const auto& job : jobs_) {
            const auto leads_to_it = [&](const v1::Batch& batch) {
                return std::ranges::count(batch.ids(), job.array) > 0 ||
                       (submit::is_unconfirmed(batch) && batch.offset() == job.offset);
            };
            const bool is_found =
                submission != nullptr && std::ranges::any_of(submission->ledger().batches(), leads_to_it);
            guarantee("every job can be found", is_found || !job.is_live() || job.state == JobState::ending);
            guarantee("an end is carried out",
                      job.state != JobState::queued || submission == nullptr || !submission->withdrawn());
        }
    }

    void check_group_is_supplied() {
        const auto* submission = record();
        const auto supervises = [](const Agent& agent) {
            return agent.process.is_alive() && !agent.only_submits && !agent.is_shut_out;
        };
        if (submission == nullptr || std::ranges::none_of(agents_, supervises)) {
            return;
        }
        // A supervisor that lives has withdrawn the jobs of a submission that has ended, or has ended one without any.
        guarantee("an end is carried out", submission->ended_ms() == 0 || submission->withdrawn());
        guarantee("a group that needs a job gets one", std::ranges::any_of(jobs_, &Job::is_live));
        const auto group = status_.groups().empty() ? v1::GroupStatus{} : status_.groups(0);
        const auto jobs =
            submit::count_at_server(submit::recipe_of(*submission), {.group = group, .now_ms = status_.now_ms()});
        const bool could_use_jobs = submit::phase_of(group) <= submit::GroupPhase::open && submission->ended_ms() == 0;
        if (could_use_jobs && jobs.has_any &&
            (submit::starts_of(group) > submission->ledger().starts() ||
             submission->ledger().replacements() < allowance)) {
            guarantee("a group that needs a job gets one", jobs.healthy >= submitted_size);
            coverage_.refilled_groups += jobs_.size() > requested_jobs_ ? 1 : 0;
        }
    }

    Cluster& cluster_;
    SubmissionCoverage& coverage_;
    std::list<Agent> agents_;
    std::list<Job> jobs_;
    unsigned arrays_ = 0;
    bool are_jobs_shut_out_ = false;
    bool is_down_ = false;
    bool is_calm_ = false;
    std::size_t requested_jobs_ = 0;
    std::uint32_t most_starts_ = 0;
    /// How many jobs had been submitted when a client first learned of the end.
    std::optional<std::uint32_t> jobs_at_end_;
    v1::Status status_;
};

TEST_CASE("the guarantees hold in seeded histories of submissions") {
    SubmissionCoverage coverage;
    for_each_seed(submission_histories, [&](Cluster& cluster) { SubmissionHistory(cluster, coverage).run(); });
    CHECK(coverage.replacements > submission_histories / 2);
    CHECK(coverage.found_by_tag > submission_histories / 2);
    CHECK(coverage.outdated_writes > submission_histories / 20);
    CHECK(coverage.withdrawn_jobs > submission_histories / 20);
    CHECK(coverage.ends_in_an_outage > submission_histories / 60);
    CHECK(coverage.refilled_groups > submission_histories / 20);
}

} // namespace
} // namespace rdv::simulation
