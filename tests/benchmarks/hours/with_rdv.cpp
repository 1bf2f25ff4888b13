// Carries out the planner's orders on the model scheduler. The planner is shown only the server's status and a listing
// of its own jobs, with an estimate for those that have a reservation.
#include <algorithm>

#include "supervisor/delays.h"
#include "supervisor/planner.h"
#include "supervisor/sizing.h"
#include "tests/benchmarks/hours/model_jobs.h"

namespace rdv::hours {
namespace {

/// While nothing happens a real supervisor lists the queue once a minute, which would make the model much slower.
constexpr Seconds longest_pause_with_hosts = 2 * minute;
constexpr Seconds longest_pause_without_hosts = 10 * minute;

submit::Recipe recipe_for(const Work& work, std::optional<bool> reserves) {
    submit::Recipe recipe;
    recipe.set_submission(group_name);
    recipe.set_scheduler("the model");
    recipe.set_counts_hosts(true);
    recipe.set_least_jobs(work.least_hosts);
    recipe.set_jobs(work.hosts);
    recipe.set_most_replacements(2 * work.hosts);
    recipe.set_time_ms(stretch * 1000);
    recipe.set_checkpoints(work.is_long());
    recipe.mutable_site()->set_longest_ms(work.is_long() ? stretch * 1000 : 0);
    if (reserves) {
        recipe.mutable_site()->set_reserves(*reserves);
    }
    return recipe;
}

class Run {
public:
    Run(ModelScheduler scheduler, const Work& work, std::optional<bool> reserves)
        : scheduler_(std::move(scheduler)), jobs_(work, scheduler_.now()), view_{.recipe = recipe_for(work, reserves)} {
    }

    Outcome to_its_end() {
        const auto began = scheduler_.now();
        submit_first_jobs();
        while (!jobs_.has_finished() && view_.submission.ended_ms() == 0 && scheduler_.now() - began < longest_way) {
            follow_scheduler();
            if (look() || scheduler_.now() >= next_look_) {
                supervise();
                continue;
            }
            scheduler_.advance_to(std::min({scheduler_.next_event(), jobs_.next_event(), next_look_}));
            jobs_.advance_to(scheduler_.now());
        }
        return {jobs_.first_start().value_or(scheduler_.now()) - began, scheduler_.now() - began,
                scheduler_.host_seconds(), jobs_.has_finished()};
    }

private:
    void submit_first_jobs() {
        v1::Request request;
        auto& submission = *request.mutable_create_submission()->mutable_submission();
        submission.set_id(group_name);
        submission.set_group(group_name);
        submission.set_scheduler(view_.recipe.scheduler());
        jobs_.call(request);
        for (auto missing = view_.recipe.jobs(); missing > 0;) {
            look();
            auto ledger = view_.submission.ledger();
            *ledger.mutable_sizing() = submit::sizing_of(view_.recipe);
            const auto& batch = submit::add_batch(ledger, submit::next_batch(view_.recipe, ledger, missing, false));
            missing -= batch.jobs() * batch.nodes();
            submit_last_batch(ledger);
        }
    }

    void submit_last_batch(v1::Ledger ledger) {
        const auto batch = *ledger.batches().rbegin();
        submit::SubmitOutcome outcome;
        for (std::uint32_t job = 0; job < batch.jobs(); ++job) {
            outcome.ids.push_back(std::to_string(scheduler_.submit(batch.nodes(), batch.limit_ms() / 1000)));
        }
        static_cast<void>(submit::enter_outcome(ledger, batch.offset(), outcome, view_.now_ms));
        v1::Request request;
        auto& update = *request.mutable_update_submission();
        update.set_id(group_name);
        update.set_revision(view_.submission.revision());
        *update.mutable_ledger() = std::move(ledger);
        jobs_.call(request);
    }

    /// Starts and kills launchers as the scheduler says, and ends the jobs that have none left.
    void follow_scheduler() {
        for (bool has_moved = true; std::exchange(has_moved, false);) {
            for (const auto& [id, launchers] : std::map(jobs_.launchers())) {
                if (launchers == 0 || std::ranges::count(scheduler_.running(), id, &Job::id) == 0) {
                    scheduler_.end(id);
                    jobs_.kill(id);
                    has_moved = true;
                }
            }
            for (const auto& job : scheduler_.running()) {
                if (job.id != 0 && !jobs_.launchers().contains(job.id)) {
                    jobs_.start(job);
                    has_moved = true;
                }
            }
        }
    }

    /// Returns whether the server may have news.
    bool look() {
        view_.now_ms = server_ms(scheduler_.now());
        auto status = jobs_.new_status();
        if (status) {
            view_.submission = status->submissions(0);
            view_.withdrawals = status->withdrawals();
            view_.group = status->groups().empty() ? v1::GroupStatus{} : std::move(*status->mutable_groups(0));
        }
        return status.has_value();
    }

    void supervise() {
        planner_.observe(view_);
        if (planner_.wants_listing()) {
            carry_out(planner_.plan(view_, listing()));
        }
        const auto sleep = std::chrono::ceil<std::chrono::seconds>(planner_.longest_sleep());
        next_look_ = scheduler_.now() + (sleep < submit::delay::longest_sleep ? sleep.count()
                                         : jobs_.launchers().empty()          ? longest_pause_without_hosts
                                                                              : longest_pause_with_hosts);
    }

    void carry_out(const submit::Orders& orders) {
        for (const auto& id : orders.cancel) {
            scheduler_.end(static_cast<std::uint32_t>(std::stoul(id)));
        }
        if (orders.update && orders.submits) {
            submit_last_batch(orders.update->ledger());
        } else if (orders.update) {
            v1::Request request;
            *request.mutable_update_submission() = *orders.update;
            jobs_.call(request);
        }
    }

    [[nodiscard]] submit::Queue listing() const {
        submit::Queue queue;
        for (const auto* jobs : {&scheduler_.queued(), &scheduler_.running()}) {
            for (const auto& job : *jobs) {
                if (const auto id = std::to_string(job.id); job.id != 0) {
                    queue.jobs.push_back(
                        {.id = id,
                         .submitted_as = id,
                         .own_name = id,
                         .state = jobs == &scheduler_.running() ? batch::JobState::running : batch::JobState::queued,
                         .start_ms = job.start == never || jobs == &scheduler_.running() ? 0 : server_ms(job.start)});
                }
            }
        }
        if (!view_.recipe.site().has_reserves() &&
            seems_to_starve(view_.recipe, view_.submission.ledger(), queue, view_.now_ms)) {
            queue.has_reservations =
                std::ranges::any_of(scheduler_.queued(), [](const Job& job) { return job.start != never; });
        }
        return queue;
    }

    ModelScheduler scheduler_;
    ModelJobs jobs_;
    submit::View view_;
    submit::Planner planner_;
    Seconds next_look_ = 0;
};

} // namespace

Outcome with_rdv(ModelScheduler scheduler, const Work& work, std::optional<bool> reserves) {
    return Run(std::move(scheduler), work, reserves).to_its_end();
}

} // namespace rdv::hours
