#include "supervisor/planner.h"

#include <algorithm>

#include <fmt/core.h>

#include "status/submission.h"
#include "supervisor/delays.h"
#include "supervisor/job_script.h"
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

} // namespace

void Planner::observe(const View& view) {
    now_ms_ = view.now_ms;
    starts_ = starts_of(view.group);
    const auto& ledger = view.submission.ledger();
    const auto last_stored_ms = ledger.batches().empty() ? now_ms_ : ledger.batches().rbegin()->stored_ms();
    bool has_news = std::exchange(phase_, phase_of(view.group)) != phase_of(view.group);
    has_news |= !std::exchange(has_ended_, view.submission.ended_ms() != 0) && has_ended_;
    has_news |= !std::exchange(is_cancelled_, view.submission.cancelled()) && is_cancelled_;
    // Jobs that somebody adds during the last attempt are to be withdrawn as well.
    has_news |= std::exchange(jobs_submitted_, ledger.jobs()) != ledger.jobs() && next_listing_ms_ == INT64_MAX;
    for (auto number = static_cast<std::uint32_t>(shapes_.size()); number < count_shapes(view.recipe); ++number) {
        shapes_.push_back({of_shape(view.recipe, number)});
    }
    for (auto& shape : shapes_) {
        const auto before = shape.at_server;
        const auto& now = shape.at_server = count_at_server(shape.recipe, view.group, now_ms_, shape.queue_wait_ms);
        if (now.last_arrival_ms > last_stored_ms) {
            shape.queue_wait_ms = now.last_arrival_ms - last_stored_ms;
        }
        has_news |= now.lasting() < before.lasting() || (now.has_any && !before.has_any);
    }
    if (has_news) {
        next_listing_ms_ = now_ms_;
        listing_pause_ = {};
        is_settled_ = false;
    }
}

milliseconds Planner::longest_sleep() const {
    return std::clamp(milliseconds(next_listing_ms_ - now_ms_), milliseconds(1), delay::longest_sleep);
}

void Planner::schedule_listing(bool is_busy, milliseconds longest_pause) {
    const bool is_over = has_ended_ || phase_ == GroupPhase::ending;
    const auto shortest = is_over ? delay::shortest_ending_pause : delay::shortest_listing_pause;
    listing_pause_ = std::clamp(is_busy ? shortest : listing_pause_ * 3 / 2, shortest, longest_pause);
    next_listing_ms_ = now_ms_ + listing_pause_.count();
}

void Planner::note_outcome(const SubmitOutcome& outcome) {
    if (outcome.kind == SubmitOutcome::Kind::submitted) {
        refused_since_ms_.reset();
        return;
    }
    refused_since_ms_ = refused_since_ms_.value_or(now_ms_);
    refusal_ = outcome.complaint;
    next_listing_ms_ = now_ms_ + std::clamp(milliseconds(now_ms_ - *refused_since_ms_), delay::shortest_listing_pause,
                                            delay::longest_listing_pause)
                                     .count();
}

Orders Planner::plan(const View& view, const std::optional<Queue>& queue) {
    using Kind = Proposal::Kind;
    if (!queue) {
        return plan_without_answer(view);
    }
    Orders orders;
    auto ledger = view.submission.ledger();
    if (enter_findings(ledger, *queue, now_ms_)) {
        *update_in(orders, view).mutable_ledger() = ledger;
    }
    const auto jobs = count_at_scheduler(ledger, *queue);
    is_settled_ = false;
    const auto proposal = has_ended_ ? plan_ended(view, jobs, orders) : plan_open(view, ledger, *queue, orders);
    ledger = without_ended_batches(std::move(ledger), *queue);
    // A listing that shows any of the jobs is not one of a scheduler that has lost sight of them for a moment.
    const bool is_confirmed =
        proposal.kind == last_proposal_ || (proposal.kind == Kind::withdrawn && jobs.listed() > 0);
    last_proposal_ = is_confirmed && proposal.kind == Kind::submit ? Kind::nothing : proposal.kind;
    switch (is_confirmed ? proposal.kind : Kind::nothing) {
    case Kind::submit:
        add_batch(ledger, proposal.shape, batch_size(shapes_[proposal.shape].recipe, ledger.jobs(), proposal.jobs));
        count_as_replacements(ledger, starts_);
        *update_in(orders, view).mutable_ledger() = ledger;
        orders.submits = true;
        orders.why = proposal.why;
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
    case Kind::nothing:
        break;
    }

    // While a job may yet turn up or be left over, the queue is looked at as often as in an outage.
    const bool is_awaiting = has_ended_ || phase_ == GroupPhase::ending || jobs.unconfirmed > 0;
    schedule_listing(proposal.kind != Kind::nothing && !is_settled_,
                     is_awaiting ? delay::longest_outage_pause : delay::longest_listing_pause);
    if (has_ended_ && now_ms_ < overdue_ms(view.submission)) {
        next_listing_ms_ = std::min(next_listing_ms_, overdue_ms(view.submission));
    } else if (!has_ended_ && phase_ == GroupPhase::last_attempt && jobs.expected() == 0 && !orders.update &&
               shapes_.front().at_server.has_any) {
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

Planner::Proposal Planner::plan_open(const View& view, const v1::Ledger& ledger, const Queue& queue, Orders& orders) {
    using Kind = Proposal::Kind;
    const auto all = count_at_scheduler(ledger, queue);
    const bool is_empty = all.listed() + all.unconfirmed == 0;
    if (has_ended(view.group)) {
        // The submission has outlasted its group, so jobs that were requeued may come to form that again.
        const auto grace = milliseconds(view.group.policy().grace_ms()) + delay::job_exit;
        is_settled_ =
            !is_empty && (all.running.size() + all.ending == 0 || now_ms_ >= view.group.ended_ms() + grace.count());
        return is_empty ? Proposal{.kind = Kind::end, .why = "none of its jobs is left"} : Proposal{};
    }
    Proposal proposal;
    const bool takes_jobs = phase_ == GroupPhase::waiting || phase_ == GroupPhase::open;
    const auto most = view.recipe.most_replacements();
    const auto allowance = most - std::min(replacements_in(ledger, starts_), most);
    for (std::uint32_t number = 0; number < shapes_.size(); ++number) {
        auto& shape = shapes_[number];
        const auto jobs = count_at_scheduler(ledger, queue, number);
        if (const auto why = takes_jobs || is_empty ? why_hopeless(shape, jobs, allowance) : std::nullopt) {
            return {.kind = Kind::end,
                    .why = shapes_.size() == 1 ? *why : fmt::format("of shape {} {}", number + 1, *why)};
        }
        // If fewer run than the server counts, a queued job may be a member that the scheduler has just requeued.
        if (phase_ == GroupPhase::last_attempt &&
            jobs.running.size() >= shape.at_server.healthy + shape.at_server.unhealthy) {
            orders.cancel.insert(orders.cancel.end(), jobs.pending.begin(), jobs.pending.end());
        }
        if (!takes_jobs) {
            continue;
        }
        if (auto more = propose_jobs(shape, jobs, allowance); more.jobs > 0 && proposal.jobs == 0) {
            proposal = std::move(more);
            proposal.shape = number;
        }
    }
    if (proposal.jobs == 0 && all.unconfirmed == 0) {
        refused_since_ms_.reset();
    }
    return proposal;
}

std::optional<std::string> Planner::why_hopeless(const Shape& shape, const JobsAtScheduler& jobs,
                                                 std::uint32_t allowance) const {
    const auto& at_server = shape.at_server;
    // A submission of format 1 does not say how many jobs it needs.
    const auto least = std::max(shape.recipe.least_jobs(), 1U);
    const auto left =
        jobs.expected() + at_server.foreign +
        std::max<std::size_t>(jobs.running.size(), at_server.healthy + at_server.unhealthy - at_server.unreachable);
    if (left >= least || (phase_ != GroupPhase::waiting && (left > 0 || at_server.has_any))) {
        return std::nullopt;
    }
    const auto shortage = fmt::format("it needs {}, but the scheduler has {} left", counted(least, "job"),
                                      left == 0 ? "none" : fmt::format("only {}", left));
    if (refused_since_ms_ && now_ms_ - *refused_since_ms_ >= delay::refusals.count()) {
        return fmt::format("{}, and takes no more: {}", shortage, refusal_);
    }
    const auto hint = fmt::format("the output of those that started should say why, by default in {}/{}.*",
                                  shape.recipe.folder(), job_name(shape.recipe.group()));
    if (left == 0 && !at_server.has_any) {
        return fmt::format("{}; {}", shortage, hint);
    }
    if (left + allowance < least) {
        return fmt::format("{}, and --max-replacements allows only {}; {}", shortage, shape.recipe.most_replacements(),
                           hint);
    }
    return std::nullopt;
}

Planner::Proposal Planner::propose_jobs(Shape& shape, const JobsAtScheduler& jobs, std::uint32_t allowance) {
    const auto& at_server = shape.at_server;
    // A job on a host that hangs, or one that the group has cast out, may count as running for long. So when the
    // scheduler and the server have disagreed for a while, the server is believed.
    if (const std::pair counts(jobs.running.size(), at_server.healthy);
        std::exchange(shape.running_counts, counts) != counts) {
        shape.counts_changed_ms = now_ms_;
    }
    const auto limit = phase_ == GroupPhase::waiting && starts_ > 0 ? delay::absence_at_restart : delay::absence;
    const auto whole = jobs.running.size() - std::min<std::size_t>(jobs.running.size(), at_server.incomplete);
    const auto running =
        std::max<std::size_t>(at_server.healthy, now_ms_ - shape.counts_changed_ms >= limit.count() ? 0 : whole);

    const auto at_hand = jobs.expected() + running + at_server.foreign;
    const std::size_t wanted = shape.recipe.jobs() + shape.recipe.spares();
    const auto missing = wanted - std::min(wanted, at_hand - at_server.expiring);
    // With no job at the server, either all were cancelled on purpose or new ones would fail as the first did.
    if (missing == 0 || allowance == 0 || !at_server.has_any) {
        return {};
    }
    return {.kind = Proposal::Kind::submit,
            .jobs = static_cast<std::uint32_t>(std::min<std::size_t>(missing, allowance)),
            .why = at_hand < wanted ? fmt::format("only {} of its {} jobs are left", at_hand, wanted)
                                    : fmt::format("the time limit of {} is near", counted(at_server.expiring, "job"))};
}

/// A long run would otherwise ask about every job that it has ever had.
v1::Ledger Planner::without_ended_batches(v1::Ledger ledger, const Queue& queue) {
    const auto ended_before = std::exchange(ended_batches_, {});
    const auto is_in_queue = [](const batch::ListedJob& job) { return job.state != batch::JobState::ended; };
    const auto has_gone = [&](const v1::Batch& batch) {
        if (is_unconfirmed(batch) || batch.ids().empty() || std::ranges::any_of(jobs_of(batch, queue), is_in_queue)) {
            return false;
        }
        ended_batches_.insert(batch.ids(0));
        return ended_before.contains(batch.ids(0));
    };
    auto& batches = *ledger.mutable_batches();
    batches.erase(std::remove_if(batches.begin(), batches.end(), has_gone), batches.end());
    return ledger;
}

} // namespace rdv::submit
