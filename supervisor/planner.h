// Decides what a submission needs from its scheduler: more jobs, fewer, or an end. It does no I/O and reads no clock.
//
// It is shown each view of the server, and the scheduler's queue whenever it asks for that. The two are never taken at
// the same moment, so whatever cannot be undone must follow from two listings in a row. Beyond the last listing it
// remembers only how long it has been waiting for things, so any supervisor can take over with a new planner.
#pragma once

#include <chrono>
#include <set>

#include "supervisor/losses.h"
#include "supervisor/supply.h"

namespace rdv::submit {

/// To be carried out in the order of the fields.
struct Orders {
    /// Jobs to take out of the scheduler.
    Words cancel;
    /// Clauses for the user, about what is ordered or has been found.
    Words news;
    /// The scheduler gives no listing, so `cancel` is all that was ever submitted. Its success stands for a listing.
    bool cancels_unseen = false;
    /// To be stored, if present. It has the revision of the view.
    std::optional<v1::UpdateSubmission> update;
    /// Once that is stored, the last batch of its ledger is to be submitted.
    bool submits = false;
    /// Why it submits, as a clause for the user.
    std::string why;
};

class Planner {
public:
    void observe(const View& view);
    /// Whether it is time for `plan`. Schedulers are shared, so that gets rarer while nothing happens.
    [[nodiscard]] bool wants_listing() const { return now_ms_ >= listing_due_ms(); }
    /// Whether that listing is to show how the jobs have ended, even if the scheduler must look that up.
    [[nodiscard]] bool wants_history(const View& view) const;
    /// How long the caller may sleep if the group does not change.
    [[nodiscard]] std::chrono::milliseconds longest_sleep() const;

    /// `view` is the last that it has observed. `queue` was taken after it, and is nothing without an answer.
    [[nodiscard]] Orders plan(const View& view, const std::optional<Queue>& queue);

    /// The group or the submission has ended, and waiting for their jobs would now gain nothing.
    [[nodiscard]] bool is_settled() const { return is_settled_; }

private:
    /// A step that needs a second listing to confirm it.
    struct Proposal {
        enum class Kind { nothing, inquire, resize, submit, end, withdrawn, close, settle };
        Kind kind = Kind::nothing;
        Demand demand;
        /// For an end.
        std::string why;
    };

    [[nodiscard]] Proposal plan_open(const View& view, v1::Ledger& ledger, const Queue& queue, Orders& orders);
    /// Cuts the demand down to what may be submitted now.
    [[nodiscard]] Demand grant(Demand demand, const Situation& now, v1::Ledger& ledger);
    void add_replacements(v1::Ledger& ledger, const Demand& demand, std::size_t listed) const;
    [[nodiscard]] Proposal plan_ended(const View& view, const JobsAtScheduler& jobs, Orders& orders);
    [[nodiscard]] Orders plan_without_answer(const View& view);
    /// Drops the batches whose jobs two listings in a row have shown to be gone.
    void drop_ended_batches(v1::Ledger& ledger, const Queue& queue);
    [[nodiscard]] std::int64_t listing_due_ms() const;
    /// `is_busy`: something is under way, so the next listing is to come soon.
    void schedule_listing(bool is_busy, std::chrono::milliseconds longest_pause);

    std::int64_t now_ms_ = 0;
    GroupPhase phase_ = GroupPhase::waiting;
    bool has_ended_ = false;
    bool is_cancelled_ = false;
    std::uint32_t jobs_submitted_ = 0;
    std::vector<Supply> supplies_;
    Losses losses_;

    std::int64_t next_listing_ms_ = 0;
    std::chrono::milliseconds listing_pause_{};
    /// When it will have saved up as many listings as it can.
    std::int64_t listings_saved_ms_ = 0;
    /// When the pause ends for which jobs are held back. 0: none are.
    std::int64_t next_try_ms_ = 0;
    /// The first id of each batch that had no job left at the last listing.
    std::set<std::string> ended_batches_;
    Proposal::Kind last_proposal_ = Proposal::Kind::nothing;
    bool is_settled_ = false;
};

} // namespace rdv::submit
