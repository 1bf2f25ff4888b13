#include "supervisor/planner.h"

#include <algorithm>

#include <fmt/core.h>

#include "status/outlook.h"
#include "status/submission.h"
#include "supervisor/allowance.h"
#include "supervisor/delays.h"
#include "supervisor/sizing.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

using std::chrono::milliseconds;

v1::UpdateSubmission& update_in(Orders& orders, const View& view) {
    if (!orders.update) {
        orders.update.emplace().set_id(view.submission.id());
        orders.update->set_revision(view.submission.revision());
    }
    return *orders.update;
}

/// From then on the jobs of a submission that has ended have had all the time that they need to leave.
std::int64_t overdue_ms(const v1::Submission& submission) {
    return std::max(submission.ended_ms(), submission.grace_over_ms()) + delay::job_exit.count();
}

/// The ledger is stored at each change, so an estimate that moves by less than a minute stays as it is.
void note_expected_start(v1::Ledger& ledger, const View& view, const Queue& queue) {
    std::int64_t start_ms = 0;
    if (phase_of(view.group) == GroupPhase::waiting && std::ranges::any_of(queue.jobs, &batch::ListedJob::start_ms)) {
        const auto needed = view.group.members().empty() ? view.recipe.least_jobs() : members_needed(view.group);
        start_ms = outlook_of(view.group, needed, queue.jobs, view.now_ms, ledger).start_ms;
    }
    start_ms = start_ms > view.now_ms ? start_ms : 0;
    if (std::abs(start_ms - ledger.expected_start_ms()) >= delay::longest_listing_pause.count()) {
        ledger.set_expected_start_ms(start_ms);
    }
}

} // namespace

void Planner::observe(const View& view) {
    now_ms_ = view.now_ms;
    const auto& ledger = view.submission.ledger();
    bool has_news = std::exchange(phase_, phase_of(view.group)) != phase_of(view.group);
    has_news |= !std::exchange(has_ended_, view.submission.ended_ms() != 0) && has_ended_;
    has_news |= !std::exchange(is_cancelled_, view.submission.cancelled()) && is_cancelled_;
    // Jobs that somebody adds during the last attempt are to be withdrawn as well.
    has_news |= std::exchange(jobs_submitted_, ledger.jobs()) != ledger.jobs() && next_listing_ms_ == INT64_MAX;
    for (auto number = static_cast<std::uint32_t>(supplies_.size()); number < count_shapes(view.recipe); ++number) {
        supplies_.emplace_back(of_shape(view.recipe, number));
    }
    for (auto& supply : supplies_) {
        has_news |= supply.observe(view);
    }
    losses_.observe(view);
    if (has_news) {
        next_listing_ms_ = now_ms_;
        listing_pause_ = {};
        is_settled_ = false;
    }
}

std::int64_t Planner::listing_due_ms() const {
    return std::max(next_listing_ms_,
                    listings_saved_ms_ - (delay::most_saved_listings - 1) * delay::time_per_listing.count());
}

bool Planner::wants_history(const View& view) const {
    using Kind = Proposal::Kind;
    const bool may_have_died = !supplies_.front().at_server().has_any || view.submission.ledger().setbacks() > 1;
    return last_proposal_ == Kind::inquire || (last_proposal_ == Kind::submit && may_have_died);
}

milliseconds Planner::longest_sleep() const {
    return std::clamp(milliseconds(listing_due_ms() - now_ms_), milliseconds(1), delay::longest_sleep);
}

void Planner::schedule_listing(bool is_busy, milliseconds longest_pause) {
    const bool is_over = has_ended_ || phase_ == GroupPhase::ending;
    const auto shortest = is_over ? delay::shortest_ending_pause : delay::shortest_listing_pause;
    listing_pause_ = std::clamp(is_busy ? shortest : listing_pause_ * 2, shortest, longest_pause);
    next_listing_ms_ = now_ms_ + listing_pause_.count();
    listings_saved_ms_ = std::max(listings_saved_ms_, now_ms_) + delay::time_per_listing.count();
}

Orders Planner::plan(const View& view, const std::optional<Queue>& queue) {
    using Kind = Proposal::Kind;
    if (!queue) {
        return plan_without_answer(view);
    }
    Orders orders;
    auto ledger = view.submission.ledger();
    enter_findings(ledger, *queue, now_ms_);
    const auto jobs = count_at_scheduler(ledger, *queue);
    is_settled_ = false;
    next_try_ms_ = 0;
    const auto proposal = has_ended_ ? plan_ended(view, jobs, orders) : plan_open(view, ledger, *queue, orders);
    if (ledger.SerializeAsString() != view.submission.ledger().SerializeAsString()) {
        *update_in(orders, view).mutable_ledger() = ledger;
    }
    drop_ended_batches(ledger, *queue);
    // A listing that shows any of the jobs is not one of a scheduler that has lost sight of them for a moment.
    const bool is_confirmed =
        proposal.kind == last_proposal_ || (proposal.kind == Kind::withdrawn && jobs.listed() > 0);
    last_proposal_ = is_confirmed && proposal.kind == Kind::submit ? Kind::nothing : proposal.kind;
    switch (is_confirmed ? proposal.kind : Kind::nothing) {
    case Kind::submit:
        add_replacements(ledger, proposal.demand, jobs.listed());
        *update_in(orders, view).mutable_ledger() = ledger;
        orders.submits = true;
        orders.why = proposal.demand.why;
        break;
    case Kind::end:
        update_in(orders, view).set_end(printable(proposal.why));
        break;
    case Kind::withdrawn:
        update_in(orders, view).set_withdrawn(true);
        break;
    case Kind::close:
        update_in(orders, view).set_close(true);
        break;
    case Kind::settle:
        is_settled_ = true;
        break;
    case Kind::inquire:
    case Kind::resize:
    case Kind::nothing:
        break;
    }

    // While a job may yet turn up or be left over, the queue is looked at as often as in an outage.
    const bool is_awaiting =
        has_ended_ || phase_ == GroupPhase::ending || jobs.unconfirmed > 0 || proposal.kind == Kind::inquire;
    schedule_listing(proposal.kind != Kind::nothing && !is_settled_ &&
                         !(proposal.kind == Kind::inquire && is_confirmed),
                     is_awaiting ? delay::longest_outage_pause : delay::longest_listing_pause);
    if (next_try_ms_ != 0) {
        next_listing_ms_ = std::min(next_listing_ms_, next_try_ms_);
    } else if (has_ended_ && now_ms_ < overdue_ms(view.submission)) {
        next_listing_ms_ = std::min(next_listing_ms_, overdue_ms(view.submission));
    } else if (!has_ended_ && phase_ == GroupPhase::last_attempt && jobs.expected() == 0 && !orders.update &&
               supplies_.front().at_server().has_any) {
        // Nothing that the scheduler could say would matter before the group changes.
        next_listing_ms_ = INT64_MAX;
    }
    return orders;
}

Orders Planner::plan_without_answer(const View& view) {
    last_proposal_ = Proposal::Kind::nothing;
    schedule_listing(false, delay::longest_outage_pause);
    // Not every scheduler that takes jobs can list them. Its jobs are then cancelled whole, once no rank is saving.
    Orders orders;
    const auto& submission = view.submission;
    if (submission.cancelled() && !submission.withdrawn() &&
        (submission.grace_over_ms() == 0 || now_ms_ >= overdue_ms(submission))) {
        orders.cancel = scheduler_ids(submission);
        orders.cancels_unseen = std::ranges::none_of(submission.ledger().batches(), is_unconfirmed);
    }
    if (orders.cancels_unseen) {
        update_in(orders, view).set_close(true);
    }
    return orders;
}

Planner::Proposal Planner::plan_ended(const View& view, const JobsAtScheduler& jobs, Orders& orders) {
    using Kind = Proposal::Kind;
    const bool is_overdue = now_ms_ >= overdue_ms(view.submission);
    orders.cancel = jobs.pending;
    if (is_cancelled_) {
        orders.cancel.insert(orders.cancel.end(), jobs.failed.begin(), jobs.failed.end());
    }
    if (is_overdue && is_cancelled_) {
        orders.cancel.insert(orders.cancel.end(), jobs.running.begin(), jobs.running.end());
    }
    if (jobs.listed() == 0 && orders.cancel.empty()) {
        return {jobs.unconfirmed == 0 ? Kind::close : Kind::settle};
    }
    if (!view.submission.withdrawn() && jobs.pending.empty() && jobs.unconfirmed == 0) {
        return {Kind::withdrawn};
    }
    is_settled_ = is_overdue && orders.cancel.empty();
    return {};
}

Planner::Proposal Planner::plan_open(const View& view, v1::Ledger& ledger, const Queue& queue, Orders& orders) {
    using Kind = Proposal::Kind;
    const auto all = count_at_scheduler(ledger, queue);
    const bool is_empty = all.listed() + all.unconfirmed == 0;
    if (has_ended(view.group)) {
        // The submission has outlasted its group, so jobs that were requeued may come to form that again.
        const auto grace = milliseconds(view.group.policy().grace_ms()) + delay::job_exit;
        const auto is_requeued = [&](const batch::ListedJob& job) {
            return job.is_pending() && std::ranges::any_of(view.group.members(), [&](const v1::Member& member) {
                       return member.job().scheduler_job() == job.own_name;
                   });
        };
        is_settled_ = !is_empty && std::ranges::none_of(queue.jobs, is_requeued) &&
                      (all.running.size() + all.ending == 0 || now_ms_ >= view.group.ended_ms() + grace.count());
        return is_empty ? Proposal{.kind = Kind::end, .why = "none of its jobs is left"} : Proposal{};
    }
    const bool takes_jobs = phase_ == GroupPhase::waiting || phase_ == GroupPhase::open;
    if (takes_jobs) {
        renew_allowance(ledger, view);
        if (losses_.note_sick_hosts(ledger, view, queue)) {
            orders.news.push_back(sick_hosts_of(ledger, view.submission.scheduler()));
        }
    }
    note_expected_start(ledger, view, queue);
    // The new sizing is stored before any job is cancelled for it, so that the submission never seems to have lost all.
    if (takes_jobs && revise_sizing(ledger, view, queue, supplies_.front().at_server())) {
        orders.news.push_back("new plan: " + ledger.sizing().plan());
        return {.kind = Kind::resize};
    }
    const bool has_any = supplies_.front().at_server().has_any;
    const auto goes_on = takes_jobs ? losses_.goes_on(ledger, view, queue, has_any) : has_any;
    if (!goes_on) {
        return {.kind = Kind::inquire};
    }
    const Situation now{view, ledger, queue, all, *goes_on};
    Proposal proposal;
    bool lacks_jobs = false;
    for (std::uint32_t number = 0; number < supplies_.size(); ++number) {
        auto& supply = supplies_[number];
        const auto jobs = count_at_scheduler(ledger, queue, number);
        if (const auto why = takes_jobs || is_empty ? supply.why_hopeless(now, jobs) : std::nullopt) {
            return {.kind = Kind::end,
                    .why = supplies_.size() == 1 ? *why : fmt::format("of shape {} {}", number + 1, *why)};
        }
        // If fewer run than the server counts, a queued job may be a member that the scheduler has just requeued.
        if (phase_ == GroupPhase::last_attempt && !jobs.pending.empty() &&
            jobs.running.size() >= supply.at_server().healthy + supply.at_server().unhealthy) {
            std::ranges::unique_copy(
                jobs.pending, std::back_inserter(orders.cancel),
                [&](const auto& one, const auto& next) { return view.recipe.counts_hosts() && one == next; });
            orders.news = {
                fmt::format("withdrawing {} that it cannot need", counted(orders.cancel.size(), "queued job"))};
        }
        orders.cancel = batch::followed_by(std::move(orders.cancel), supply.obsolete_jobs(now, jobs));
        if (!takes_jobs) {
            continue;
        }
        const auto demand = supply.demand(now, jobs);
        lacks_jobs |= demand.batch.jobs() > 0 || jobs.unconfirmed > 0;
        if (const auto granted = grant(demand, now, ledger);
            granted.batch.jobs() > 0 && proposal.kind == Kind::nothing) {
            proposal = {Kind::submit, granted};
        }
    }
    if (takes_jobs && all.kept_by(batch::Obstacle::request) > 0) {
        orders.news.push_back("some of its jobs cannot be scheduled; the scheduler says: " +
                              all.obstructed.at(batch::Obstacle::request).front().reason);
    }
    if (takes_jobs && !lacks_jobs) {
        note_plenty(ledger, now_ms_);
    }
    // While no job is at the server, these are the only sign that the others were not cancelled.
    if (takes_jobs && (has_any || !lacks_jobs) && all.kept_by(batch::Obstacle::failed_start) > 0) {
        const auto& failed = all.obstructed.at(batch::Obstacle::failed_start);
        std::ranges::transform(failed, std::back_inserter(orders.cancel), &batch::ListedJob::id);
        orders.news.push_back(fmt::format("withdrawing {} that the scheduler could not start, and says: {}",
                                          counted(failed.size(), "job"), failed.front().reason));
    }
    return proposal;
}

Demand Planner::grant(Demand demand, const Situation& now, v1::Ledger& ledger) {
    const auto& recipe = now.view.recipe;
    auto jobs = demand.batch.jobs();
    if (phase_ == GroupPhase::waiting && jobs > 0) {
        auto after = ledger;
        after.set_expired(ledger.expired() + demand.successors);
        if (!has_set_expired(ledger, recipe) && has_set_expired(after, recipe)) {
            ledger = after;
        }
    }
    // Spares that keep dying must leave some of the allowance for the jobs without which nothing runs.
    const auto reserve = demand.is_essential || demand.successors > 0 ? 0 : recipe.most_replacements() / 3;
    const auto allowance = allowance_of(ledger, recipe);
    jobs = std::min(jobs, allowance - std::min(allowance, reserve));
    const auto room = room_in_queue(ledger, now.jobs.listed());
    if (room) {
        // One job tells whether the user's other jobs have made room meanwhile.
        jobs = std::min(jobs, std::max(static_cast<std::uint32_t>(*room), 1U));
    }
    const bool has_new_room = room > 0 && ledger.was_queue_full();
    const bool is_in_need = supplies_.front().at_server().has_any && (demand.is_essential || demand.successors > 0);
    if (const auto due_ms = next_try_ms(ledger, is_in_need); jobs > 0 && !has_new_room && now_ms_ < due_ms) {
        next_try_ms_ = next_try_ms_ == 0 ? due_ms : std::min(next_try_ms_, due_ms);
        jobs = 0;
    }
    demand.batch.set_jobs(jobs);
    return demand;
}

void Planner::add_replacements(v1::Ledger& ledger, const Demand& demand, std::size_t listed) const {
    auto& batch = add_batch(ledger, demand.batch);
    batch.set_jobs_ahead(static_cast<std::uint32_t>(listed));
    batch.set_after_expired(phase_ == GroupPhase::waiting ? std::min(demand.successors, batch.jobs() * weight_of(batch))
                                                          : 0);
    batch.set_after_loss(demand.makes_up_for_loss);
    count_as_replacements(ledger, now_ms_);
}

/// A long run would otherwise ask about every job that it has ever had. Recent ones stay, since they tell of sick
/// hosts.
void Planner::drop_ended_batches(v1::Ledger& ledger, const Queue& queue) {
    const auto ended_before = std::exchange(ended_batches_, {});
    const auto is_in_queue = [](const batch::ListedJob& job) { return job.state != batch::JobState::ended; };
    const auto has_gone = [&](const v1::Batch& batch) {
        if (is_unconfirmed(batch) || batch.ids().empty() || now_ms_ - batch.stored_ms() < delay::renewal.count() ||
            std::ranges::any_of(jobs_of(batch, queue), is_in_queue)) {
            return false;
        }
        ended_batches_.insert(batch.ids(0));
        return ended_before.contains(batch.ids(0));
    };
    auto& batches = *ledger.mutable_batches();
    batches.erase(std::remove_if(batches.begin(), batches.end(), has_gone), batches.end());
}

} // namespace rdv::submit
