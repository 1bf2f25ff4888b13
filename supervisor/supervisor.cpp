#include "supervisor/supervisor.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "status/submission.h"
#include "supervisor/allowance.h"
#include "supervisor/delays.h"
#include "supervisor/sizing.h"
#include "support/text.h"

namespace rdv::submit {

Supervisor::Supervisor(std::string group, std::string submission, std::uint64_t lease, Turn turn, Tell tell)
    : group_(std::move(group)), submission_(std::move(submission)), lease_(lease), turn_(turn), tell_(std::move(tell)) {
}

void Supervisor::request_end(const std::string& reason, bool keep_group) {
    requested_.clear();
    requested_end_.emplace().set_end(std::string(utf8_prefix(printable(reason), 2048)));
    requested_end_->set_keep_group(keep_group);
}

void Supervisor::leave() {
    is_leaving_ = true;
    // A batch that is stored must still get its outcome. `next` gives that one up, and stores as much.
    std::erase_if(tasks_, [](const Task& task) { return !std::holds_alternative<SubmitBatch>(task); });
}

bool Supervisor::has_no_requests() const {
    const bool is_submitting = !tasks_.empty() && std::holds_alternative<SubmitBatch>(tasks_.front());
    return requested_.empty() && !requested_end_ && !submitted_ && !is_submitting;
}

bool Supervisor::has_orders() const {
    return std::ranges::any_of(tasks_, [](const Task& task) { return !std::holds_alternative<Sleep>(task); });
}

bool Supervisor::is_done() const {
    // Nobody waits for a job's supervisor, so that stays for as long as a job may still be queued.
    const bool has_settled = planner_.is_settled() && (turn_ != Turn::awaited || view_.submission.withdrawn());
    // Where the scheduler cannot be asked, nothing more will be learnt after the group's end.
    const bool is_unknowable = view_.submission.scheduler().empty() && has_ended(view_.group);
    return has_no_requests() && !has_orders() &&
           (is_closed_ || may_go_ || has_settled || has_killed_all_ || is_unknowable);
}

Task Supervisor::next(std::chrono::milliseconds now) {
    if (!tasks_.empty() && std::holds_alternative<SubmitBatch>(tasks_.front()) &&
        (is_leaving_ || now - batch_sent_ > delay::store_limit)) {
        tasks_.pop_front();
        on_submitted({.kind = SubmitOutcome::Kind::given_up,
                      .complaint = is_leaving_ ? "this job is ending" : "the server took too long to store them"});
    }
    if (tasks_.empty() && turn_ == Turn::awaited && !has_turn_ && !submitted_) {
        // The status of a large group is large, so of its jobs only the one whose turn it is asks for it.
        ask_for_turn();
    } else if (tasks_.empty()) {
        v1::Request request;
        request.mutable_get_status()->set_group(group_);
        request.mutable_get_status()->set_without_ranks(true);
        ask(Purpose::look, std::move(request));
    }
    auto task = std::move(tasks_.front());
    tasks_.pop_front();
    if (std::holds_alternative<CallServer>(task) && purpose_ == Purpose::store_batch) {
        batch_sent_ = now;
    }
    return task;
}

void Supervisor::ask(Purpose purpose, v1::Request request) {
    purpose_ = purpose;
    tasks_.emplace_back(CallServer{std::move(request)});
}

void Supervisor::ask_for_turn() {
    v1::Request request;
    auto& supervise = *request.mutable_supervise();
    supervise.set_group(group_);
    supervise.set_id(submission_);
    // A job that leaves waits only once it knows that there are jobs to withdraw.
    supervise.set_no_wait(turn_ == Turn::preferred || (is_leaving_ && view_.submission.ended_ms() == 0));
    supervise.set_preferred(turn_ == Turn::preferred && view_.now_ms >= deferring_until_ms_);
    ask(Purpose::take_turn, std::move(request));
}

v1::UpdateSubmission Supervisor::new_update() const {
    v1::UpdateSubmission update;
    update.set_id(submission_);
    update.set_revision(view_.submission.revision());
    return update;
}

void Supervisor::store(Purpose purpose, v1::UpdateSubmission update) {
    if (purpose == Purpose::store_batch) {
        batch_.batch = *update.ledger().batches().rbegin();
        batch_.excluded_hosts = hosts_to_exclude(update.ledger());
    }
    v1::Request request;
    *request.mutable_update_submission() = std::move(update);
    ask(purpose, std::move(request));
}

void Supervisor::on_reply(const v1::Reply& reply) {
    const auto code = reply.error().code();
    if (reply.has_error() && code != v1::Error::MISMATCH && code != v1::Error::NOT_FOUND) {
        // Nobody knows whether a write took effect. The next view tells, and a batch that it shows is sought by its
        // tag.
        sleep(is_leaving_ ? delay::shortest_ending_pause : delay::shortest_listing_pause);
        return;
    }
    switch (purpose_) {
    case Purpose::look:
        take_view(reply.status());
        act_on_view();
        break;
    case Purpose::take_turn:
        take_turn(reply);
        break;
    case Purpose::store_batch:
        if (!reply.has_error()) {
            tasks_.emplace_back(batch_);
        }
        break;
    case Purpose::store_outcome:
        if (!reply.has_error()) {
            submitted_.reset();
        }
        break;
    case Purpose::store:
        break;
    }
}

void Supervisor::take_view(const v1::Status& status) {
    status_revision_ = status.revision();
    view_.now_ms = status.now_ms();
    const auto own = std::ranges::find(status.submissions(), submission_, &v1::Submission::id);
    is_closed_ = own == status.submissions().end();
    if (!is_closed_) {
        view_.submission = *own;
        view_.recipe = recipe_of(*own);
    }
    has_turn_ = !is_closed_ && own->supervisor_lease() == lease_;
    view_.withdrawals = status.withdrawals();
    const auto& groups = status.groups();
    view_.group = !groups.empty() && is_part_of(submission_, groups[0]) ? groups[0] : v1::GroupStatus{};
}

void Supervisor::take_turn(const v1::Reply& reply) {
    is_closed_ = reply.has_error();
    const auto& submission = reply.submission();
    has_turn_ = !is_closed_ && submission.supervisor_lease() == lease_;
    if (turn_ == Turn::awaited && !is_closed_) {
        view_.submission.set_ended_ms(submission.ended_ms());
        may_go_ = submission.scheduler().empty() || (submission.withdrawn() && (is_leaving_ || !has_turn_)) ||
                  (is_leaving_ && submission.ended_ms() == 0);
    }
    if (!has_turn_ && (turn_ == Turn::preferred || is_closed_)) {
        sleep(delay::longest_sleep);
    }
}

void Supervisor::act_on_view() {
    const auto& submission = view_.submission;
    const bool is_open = !is_closed_ && submission.ended_ms() == 0;
    if (!is_open) {
        requested_end_.reset();
    }
    if (!is_open && !requested_.empty()) {
        fail_request(fmt::format("group {} was ended meanwhile", in_quotes(group_)));
    }
    may_go_ = is_leaving_ && (is_open || submission.withdrawn());
    if (submitted_) {
        store_outcome(*submitted_);
    } else if (requested_end_) {
        auto update = new_update();
        update.MergeFrom(*requested_end_);
        store(Purpose::store, std::move(update));
    } else if (!requested_.empty()) {
        store_requested_batch();
    } else if (is_closed_ || may_go_ || submission.scheduler().empty()) {
        sleep(delay::longest_sleep);
    } else if (has_turn_ ? std::exchange(is_to_pass_turn_, false)
                         : turn_ == Turn::awaited || (turn_ == Turn::preferred && is_open && !has_ended(view_.group))) {
        // Once its group has ended, a command must see for itself when the jobs have gone.
        ask_for_turn();
    } else if (planner_.observe(view_); planner_.wants_listing()) {
        tasks_.emplace_back(ListJobs{planner_.wants_history(view_)});
    } else {
        sleep(planner_.longest_sleep());
    }
}

void Supervisor::store_requested_batch() {
    const auto [shape, jobs, least] = requested_.front();
    auto update = new_update();
    auto& ledger = *update.mutable_ledger() = view_.submission.ledger();
    if (view_.recipe.counts_hosts()) {
        sizing_ = sizing_.value_or(sizing_of(view_.recipe, ledger));
        *ledger.mutable_sizing() = *sizing_;
    }
    // The planner asks for the rest of a range once the group runs.
    const auto batch = next_batch(of_shape(view_.recipe, shape), ledger, jobs, /*must_run_alone=*/least == 0);
    if (batch.jobs() == 0) {
        requested_.pop_front();
        return;
    }
    add_batch(ledger, batch);
    batch_.is_requested = true;
    store(Purpose::store_batch, std::move(update));
}

void Supervisor::on_listing(const std::optional<Queue>& queue) {
    auto orders = planner_.plan(view_, queue);
    const bool has_ledger = orders.update && orders.update->has_ledger();
    last_listing_.reset();
    if (queue) {
        last_listing_ = count_at_scheduler(has_ledger ? orders.update->ledger() : view_.submission.ledger(), *queue);
    }
    unanswered_listings_ = queue ? 0 : unanswered_listings_ + 1;

    const bool cancels_again = std::exchange(last_cancelled_, orders.cancel) == orders.cancel && !orders.cancel.empty();
    has_killed_all_ = cancels_again && has_cancel_succeeded_ && last_listing_ && last_listing_->pending.empty();
    is_scheduler_failing_ = !queue || (cancels_again && !has_killed_all_);

    for (const auto& clause : orders.news) {
        tell_user_once(clause);
    }
    if (!orders.cancel.empty() && !has_killed_all_) {
        tasks_.emplace_back(CancelJobs{std::move(orders.cancel)});
    }
    if (orders.cancels_unseen && !tasks_.empty()) {
        after_cancelling_ = std::move(orders.update);
    } else if (orders.submits && orders.update && turn_ != Turn::ignored) {
        batch_.is_requested = false;
        why_ = orders.why;
        store(Purpose::store_batch, std::move(*orders.update));
    } else if (orders.update && !orders.submits) {
        store(Purpose::store, std::move(*orders.update));
    }
    // A job's supervisor has a whole turn again when it is next, so that many jobs do not flood a scheduler that is
    // down.
    const bool has_had_its_turn = turn_ == Turn::awaited
                                      ? unanswered_listings_ % delay::unanswered_listings_in_a_turn == 0
                                      : unanswered_listings_ >= delay::unanswered_listings_in_a_turn;
    if (tasks_.empty() && has_turn_ && turn_ != Turn::ignored && !is_leaving_ && !queue && has_had_its_turn) {
        deferring_until_ms_ = view_.now_ms + delay::longest_outage_pause.count();
        tell_user_once(view_.submission.scheduler() +
                       " does not answer this host; the group's jobs take turns to ask it");
        ask_for_turn();
    }
}

void Supervisor::on_cancelled(bool has_succeeded) {
    has_cancel_succeeded_ = has_succeeded;
    if (auto update = std::exchange(after_cancelling_, std::nullopt); update && has_succeeded) {
        store(Purpose::store, std::move(*update));
    }
}

void Supervisor::on_submitted(const SubmitOutcome& outcome) {
    submitted_ = {batch_.batch, outcome};
    const bool has_failed = outcome.kind != SubmitOutcome::Kind::submitted;
    // Where jobs can be listed they must have ids, so those that came without are sought by their tag.
    if (!has_failed && outcome.ids.empty() && !view_.submission.scheduler().empty()) {
        submitted_->outcome.kind = SubmitOutcome::Kind::uncertain;
    }
    if (batch_.is_requested) {
        note_requested(!has_failed, submitted_->outcome);
    } else if (!has_failed) {
        tell_(fmt::format("group {}: submitted {} more as {} job {}, because {}", in_quotes(group_),
                          batch_.batch.jobs(), view_.submission.scheduler(), fmt::join(outcome.ids, ", "), why_));
    } else if (outcome.kind == SubmitOutcome::Kind::queue_full) {
        tell_user_once("the queue is full, so further jobs go as room appears: " + outcome.complaint);
    } else if (!is_leaving_) {
        tell_user_once("cannot submit more jobs, and will try again: " + outcome.complaint);
        is_to_pass_turn_ = turn_ == Turn::awaited;
    }
}

void Supervisor::note_requested(bool has_succeeded, SubmitOutcome& outcome) {
    if (requested_.empty()) {
        return;
    }
    auto& [shape, jobs, least] = requested_.front();
    if (has_succeeded) {
        const auto count = batch_.batch.jobs() * weight_of(batch_.batch);
        jobs -= count;
        least -= std::min(least, count);
    } else if (const auto sizing = outcome.kind == SubmitOutcome::Kind::refused && sizing_
                                       ? sizing_after_refusal(view_.recipe, *sizing_, outcome.complaint)
                                       : std::nullopt) {
        tell_user_once("new plan: " + sizing->plan());
        sizing_ = sizing;
        outcome.kind = SubmitOutcome::Kind::given_up;
    } else if (outcome.kind == SubmitOutcome::Kind::queue_full && outcome.ids.empty() && jobs > least) {
        tell_user_once("the queue has no room for all its jobs, so the rest will follow as room appears");
        jobs = std::max(least, jobs / 2);
    } else {
        fail_request(outcome.complaint);
        return;
    }
    if (jobs == 0) {
        requested_.pop_front();
    }
}

void Supervisor::store_outcome(const Submitted& submitted) {
    auto update = new_update();
    *update.mutable_ledger() = view_.submission.ledger();
    if (!is_closed_ &&
        enter_outcome(*update.mutable_ledger(), submitted.batch.offset(), submitted.outcome, view_.now_ms)) {
        store(Purpose::store_outcome, std::move(update));
        return;
    }
    // The batch has been given up while this supervisor was held up, so nobody else will ever look for its jobs.
    if (!submitted.outcome.ids.empty()) {
        tasks_.emplace_back(CancelJobs{submitted.outcome.ids});
    }
    submitted_.reset();
}

void Supervisor::fail_request(const std::string& why) {
    requested_.clear();
    request_failure_ = why;
}

void Supervisor::tell_user_once(const std::string& clause) {
    if (std::exchange(last_told_, clause) != clause) {
        tell_(fmt::format("group {}: {}", in_quotes(group_), clause));
    }
}

} // namespace rdv::submit
