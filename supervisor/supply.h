// Whether the jobs of one shape are enough, how many more to ask for, and when to give up. With --nodes it counts
// hosts wherever it otherwise counts jobs. Does no I/O.
#pragma once

#include "supervisor/job_counts.h"

namespace rdv::submit {

/// What is known at one listing.
struct Situation {
    const View& view;
    const v1::Ledger& ledger;
    const Queue& queue;
    /// Of all shapes.
    const JobsAtScheduler& jobs;
    /// One of its jobs is at the server, or else the run is to go on without.
    bool is_wanted = false;
};

struct Demand {
    /// The next jobs to submit. Further ones may have to follow.
    v1::Batch batch;
    /// How many of those that are missing succeed jobs that are near their limit. The others replace lost ones.
    std::uint32_t successors = 0;
    /// They are the last that a loss calls for, so that the next loss is a further setback.
    bool makes_up_for_loss = true;
    /// The group could not run without them.
    bool is_essential = false;
    /// As a clause for the user.
    std::string why;
};

class Supply {
public:
    explicit Supply(Recipe shape) : shape_(std::move(shape)) {}

    /// Returns whether there is a reason to look at the queue at once.
    bool observe(const View& view);
    [[nodiscard]] const Recipe& shape() const { return shape_; }
    [[nodiscard]] const JobsAtServer& at_server() const { return at_server_; }

    /// `jobs` are those of this shape.
    [[nodiscard]] std::optional<std::string> why_hopeless(const Situation& now, const JobsAtScheduler& jobs);
    /// Whatever the allowance.
    [[nodiscard]] Demand demand(const Situation& now, const JobsAtScheduler& jobs);
    /// The jobs of --nodes that have become useless.
    [[nodiscard]] Words obsolete_jobs(const Situation& now, const JobsAtScheduler& jobs) const;

private:
    [[nodiscard]] Demand repair(const Situation& now) const;
    /// How many queued hosts have waited so long that their own successors are due.
    [[nodiscard]] std::uint32_t count_overdue(const Situation& now, const JobsAtScheduler& jobs) const;
    [[nodiscard]] const char* noun() const { return shape_.counts_hosts() ? "host" : "job"; }
    [[nodiscard]] std::optional<std::string> why_obstructed(const Situation& now, const JobsAtScheduler& jobs,
                                                            std::size_t left);
    [[nodiscard]] std::string why_too_few(const Situation& now, const JobsAtScheduler& jobs, std::size_t left) const;
    [[nodiscard]] std::uint32_t least() const;

    Recipe shape_;
    JobsAtServer at_server_;
    /// The running jobs by the scheduler's count and by the server's, and since when they have been so.
    std::pair<std::size_t, std::uint32_t> running_counts_;
    std::int64_t counts_changed_ms_ = 0;
    /// Since when too few jobs are left, and since when too few of them can start.
    std::optional<std::int64_t> short_since_ms_;
    std::optional<std::int64_t> obstructed_since_ms_;
};

} // namespace rdv::submit
