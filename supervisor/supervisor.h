// Carries a submission through its life: it reads the server's view, has the planner decide, and takes each order
// through its steps. It does no I/O. It hands out one task at a time, and is told what came of it. driver.h does those
// tasks for real, and the simulation does them with a scheduler of its own.
//
// Each job has a supervisor, and so has each command that submits, waits or cancels. One more stays on the submit host
// if it can. Any of them may die at any point, and several may act at once. These rules keep that safe:
// - A batch is stored before the scheduler hears of it, and its ids afterwards. Its tag finds it in between.
// - Every write names the revision that it rests on, so the server refuses the second of two that compete.
#pragma once

#include <deque>
#include <functional>
#include <variant>

#include "supervisor/planner.h"

namespace rdv::submit {

// The tasks. Each names the call by which the supervisor learns what came of it.

/// on_reply.
struct CallServer {
    v1::Request request;
};
/// on_listing: seek the tags of the view's unconfirmed batches, and list what is found together with the known ids.
struct ListJobs {
    /// Also look up the jobs that the queue no longer shows.
    bool with_history = false;
};
/// on_submitted.
struct SubmitBatch {
    v1::Batch batch;
    /// The caller has asked for these jobs, and not the planner.
    bool is_requested = false;
    Words excluded_hosts;
};
/// on_cancelled.
struct CancelJobs {
    Words ids;
};
/// Needs no call. It may end early, and should when the server has a change after `revision`.
struct Sleep {
    std::chrono::milliseconds longest{};
    std::uint64_t revision = 0;
};
using Task = std::variant<CallServer, ListJobs, SubmitBatch, CancelJobs, Sleep>;

class Supervisor {
public:
    /// How it shares the planning with the submission's other supervisors.
    enum class Turn {
        /// It waits in line, and does nothing meanwhile. This is for jobs.
        awaited,
        /// It takes the turn from jobs, and goes on looking while it has not got it. This is for the submit host.
        preferred,
        /// It plans whoever has the turn, but only to end and withdraw. This is for commands that do one thing.
        ignored,
    };
    using Tell = std::function<void(const std::string&)>;

    /// `lease` is the one that its calls are made on. `tell` gets sentences for the user.
    Supervisor(std::string group, std::string submission, std::uint64_t lease, Turn turn, Tell tell);

    /// Has it submit these jobs before anything else, beyond the allowance. After a failure it drops the rest. If the
    /// queue has room for only the `least` of them, that is no failure, and the planner adds the others later.
    void request_jobs(std::uint32_t shape, std::uint32_t jobs, std::uint32_t least) {
        requested_.push_back({shape, jobs, least});
    }
    /// As in UpdateSubmission.
    void request_end(const std::string& reason, bool keep_group = false);
    /// For a job that is about to end. From now on it only sees to it that an end leaves no job queued.
    void leave();

    /// `now` is by any steady clock.
    [[nodiscard]] Task next(std::chrono::milliseconds now);
    void on_reply(const v1::Reply& reply);
    void on_listing(const std::optional<Queue>& queue);
    void on_submitted(const SubmitOutcome& outcome);
    void on_cancelled(bool has_succeeded);

    /// The submission is the last that it has seen, even once that is closed.
    [[nodiscard]] const View& view() const { return view_; }
    [[nodiscard]] bool is_closed() const { return is_closed_; }
    /// It has done, and stored, all that was requested.
    [[nodiscard]] bool has_no_requests() const;
    /// Why requested jobs were not submitted; empty if they were.
    [[nodiscard]] const std::string& request_failure() const { return request_failure_; }
    /// It has tasks at hand that follow from the last listing.
    [[nodiscard]] bool has_orders() const;
    /// Nothing is left that waiting would bring about.
    [[nodiscard]] bool is_done() const;
    /// The last listing got no answer, or showed jobs again that it had tried to cancel.
    [[nodiscard]] bool is_scheduler_failing() const { return is_scheduler_failing_; }
    /// What the scheduler had at the last listing. Nothing before the first, and if the last got no answer.
    [[nodiscard]] const std::optional<JobsAtScheduler>& last_listing() const { return last_listing_; }

private:
    /// What the open CallServer is for.
    enum class Purpose { look, take_turn, store, store_batch, store_outcome };
    struct Requested {
        std::uint32_t shape;
        std::uint32_t jobs;
        std::uint32_t least;
    };
    struct Submitted {
        v1::Batch batch;
        SubmitOutcome outcome;
    };

    void ask(Purpose purpose, v1::Request request);
    void ask_for_turn();
    void store(Purpose purpose, v1::UpdateSubmission update);
    [[nodiscard]] v1::UpdateSubmission new_update() const;
    void take_view(const v1::Status& status);
    void take_turn(const v1::Reply& reply);
    void act_on_view();
    void store_outcome(const Submitted& submitted);
    void store_requested_batch();
    /// A refusal that leads to another sizing is certain, so `outcome` is changed to leave no batch behind.
    void note_requested(bool has_succeeded, SubmitOutcome& outcome);
    void fail_request(const std::string& why);
    /// Says nothing if it has just said the same.
    void tell_user_once(const std::string& clause);
    void sleep(std::chrono::milliseconds longest) { tasks_.emplace_back(Sleep{longest, status_revision_}); }

    const std::string group_;
    const std::string submission_;
    const std::uint64_t lease_;
    const Turn turn_;
    Tell tell_;
    Planner planner_;
    View view_;
    std::uint64_t status_revision_ = 0;
    bool is_closed_ = false;
    bool has_turn_ = false;
    bool is_leaving_ = false;
    /// It is leaving, and has seen that no job is left for it to withdraw.
    bool may_go_ = false;

    std::deque<Task> tasks_;
    Purpose purpose_ = Purpose::look;
    std::deque<Requested> requested_;
    /// For the requested jobs, with --nodes.
    std::optional<v1::Sizing> sizing_;
    std::optional<v1::UpdateSubmission> requested_end_;
    std::string request_failure_;
    /// The batch that is being stored or submitted, why the planner wants it, and when it went to the server.
    SubmitBatch batch_;
    std::string why_;
    std::chrono::milliseconds batch_sent_{};
    /// Kept until the server has it.
    std::optional<Submitted> submitted_;
    /// What is to be stored only if the open CancelJobs succeeds.
    std::optional<v1::UpdateSubmission> after_cancelling_;
    std::optional<JobsAtScheduler> last_listing_;
    /// What the last listing has had it cancel, and whether the scheduler has agreed.
    Words last_cancelled_;
    bool has_cancel_succeeded_ = false;
    /// The scheduler has agreed to kill the last jobs, and still lists them, as it may for long if their host is dead.
    bool has_killed_all_ = false;
    bool is_scheduler_failing_ = false;
    int unanswered_listings_ = 0;
    /// The scheduler has refused its jobs, as it does where only some hosts may submit.
    bool is_to_pass_turn_ = false;
    /// A preferred supervisor that has passed its turn on does not take it back before then.
    std::int64_t deferring_until_ms_ = 0;
    std::string last_told_;
};

} // namespace rdv::submit
