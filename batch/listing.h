// What a scheduler says about its jobs, in one form for all schedulers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rdv::batch {

enum class JobState {
    queued,
    /// Queued, and unable to start until somebody changes something.
    blocked,
    running,
    /// Being ended. The scheduler may yet requeue it.
    ending,
    /// It will not run again, but stays in the queue until somebody removes it.
    failed,
    ended,
};

/// What keeps a pending job from starting, beyond the wait for hosts.
enum class Obstacle {
    none,
    /// The user may have no more jobs, CPUs or nodes running at once.
    user_cap,
    /// The same for an account, a queue or a group of users, by a cap that Scheduler::caps reads.
    shared_cap,
    /// A cap of any other kind, which may be shared too.
    other_cap,
    /// The user has put it on hold.
    hold,
    /// An administrator has put it on hold, or has closed its queue.
    closed,
    /// The scheduler has set it aside after failing to start it. Another like it may well start.
    failed_start,
    /// No job like it can start until somebody changes something.
    request,
};

/// Why a scheduler has ended a job.
struct JobEnd {
    /// `failure`: the job itself has ended with a status other than 0.
    enum class Cause { unknown, time_limit, preempted, requeued, job_cancelled, node_failure, out_of_memory, failure };

    /// In the scheduler's words. Empty if it says nothing.
    std::string text;
    Cause cause = Cause::unknown;
    /// 0: not known.
    std::int64_t time_ms = 0;
};

/// One job, or one element of an array.
struct ListedJob {
    /// As the scheduler's commands take it.
    std::string id;
    /// The id that submitting printed, which the elements of an array share.
    std::string submitted_as;
    /// As the job sees itself, and shows in Job.scheduler_job.
    std::string own_name;
    JobState state = JobState::queued;
    /// These two are in the scheduler's words. `meaning` explains the reason, where rdv knows it.
    std::string state_name;
    std::string reason;
    std::string meaning;
    Obstacle obstacle = Obstacle::none;
    /// Where it runs or has run. It may be empty for a job of several hosts.
    std::string host;
    std::uint32_t restarts = 0;
    /// 0: not listed.
    std::uint32_t nodes = 0;
    /// For a queued job, the estimate. 0: not known.
    std::int64_t start_ms = 0;
    JobEnd end;

    [[nodiscard]] bool is_pending() const { return state == JobState::queued || state == JobState::blocked; }
};

using Listing = std::vector<ListedJob>;

} // namespace rdv::batch
