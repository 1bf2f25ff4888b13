// Decides what a submission needs from its scheduler: more jobs, fewer, or an end. It does no I/O and reads no clock.
//
// It is shown each view of the server, and the scheduler's queue whenever it asks for that. The two are never taken at
// the same moment, so whatever cannot be undone must follow from two listings in a row. Beyond the last listing it
// remembers only how long it has been waiting for things, so any supervisor can take over with a new planner.
#pragma once

#include <chrono>
#include <set>

#include "supervisor/job_counts.h"

namespace rdv::submit {

/// What the server says at one moment. Times are by its clock.
struct View {
    v1::Submission submission;
    Recipe recipe;
    /// The submission's own. It is empty, and so counts as gathering, while none of the jobs is at the server.
    v1::GroupStatus group;
    std::int64_t now_ms = 0;
};

/// To be carried out in the order of the fields.
struct Orders {
    /// Jobs to take out of the scheduler.
    Words cancel;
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
    [[nodiscard]] bool wants_listing() const { return now_ms_ >= next_listing_ms_; }
    /// How long the caller may sleep if the group does not change.
    [[nodiscard]] std::chrono::milliseconds longest_sleep() const;

    /// `view` is the last that it has observed. `queue` was taken after it, and is nothing without an answer.
    [[nodiscard]] Orders plan(const View& view, const std::optional<Queue>& queue);
    /// Tells it what came of submitting a batch that it has ordered.
    void note_outcome(const SubmitOutcome& outcome);

    /// The group or the submission has ended, and waiting for their jobs would now gain nothing.
    [[nodiscard]] bool is_settled() const { return is_settled_; }

private:
    /// A step that needs a second listing to confirm it.
    struct Proposal {
        enum class Kind { nothing, submit, end, withdrawn, close, settle };
        Kind kind = Kind::nothing;
        std::uint32_t shape = 0;
        std::uint32_t jobs = 0;
        std::string why;
    };
    struct Shape {
        Recipe recipe;
        JobsAtServer at_server;
        std::int64_t queue_wait_ms = 0;
        /// The running jobs by the scheduler's count and by the server's, and since when they have been so.
        std::pair<std::size_t, std::uint32_t> running_counts;
        std::int64_t counts_changed_ms = 0;
    };

    [[nodiscard]] Proposal plan_open(const View& view, const v1::Ledger& ledger, const Queue& queue, Orders& orders);
    [[nodiscard]] Proposal plan_ended(const View& view, const JobsAtScheduler& jobs, Orders& orders);
    [[nodiscard]] std::optional<std::string> why_hopeless(const Shape& shape, const JobsAtScheduler& jobs,
                                                          std::uint32_t allowance) const;
    [[nodiscard]] Proposal propose_jobs(Shape& shape, const JobsAtScheduler& jobs, std::uint32_t allowance);
    [[nodiscard]] Orders plan_without_answer(const View& view);
    /// Returns the ledger without the batches whose jobs two listings in a row have shown to be gone.
    [[nodiscard]] v1::Ledger without_ended_batches(v1::Ledger ledger, const Queue& queue);
    /// `is_busy`: something is under way, so the next listing is to come soon.
    void schedule_listing(bool is_busy, std::chrono::milliseconds longest_pause);

    std::int64_t now_ms_ = 0;
    GroupPhase phase_ = GroupPhase::waiting;
    std::uint32_t starts_ = 0;
    bool has_ended_ = false;
    bool is_cancelled_ = false;
    std::uint32_t jobs_submitted_ = 0;
    std::vector<Shape> shapes_;

    std::int64_t next_listing_ms_ = 0;
    std::chrono::milliseconds listing_pause_{};
    /// The first id of each batch that had no job left at the last listing.
    std::set<std::string> ended_batches_;
    Proposal::Kind last_proposal_ = Proposal::Kind::nothing;
    bool is_settled_ = false;
    std::optional<std::int64_t> refused_since_ms_;
    std::string refusal_;
};

} // namespace rdv::submit
