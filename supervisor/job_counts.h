// Counts the jobs of one shape as the server and the scheduler see them. Does no I/O.
#pragma once

#include "supervisor/ledger.h"
#include "supervisor/recipe.h"

namespace rdv::submit {

/// What the server says at one moment. Times are by its clock.
struct View {
    v1::Submission submission;
    Recipe recipe;
    /// The submission's own. It is empty, and so counts as gathering, while none of the jobs is at the server.
    v1::GroupStatus group;
    v1::Withdrawals withdrawals;
    std::int64_t now_ms = 0;
};

enum class GroupPhase {
    /// Nothing runs, and nothing can before more jobs have come.
    waiting,
    /// It runs, and a further job could still get a place.
    open,
    /// It runs for the last time.
    last_attempt,
    /// Its jobs are leaving, or it has ended.
    ending,
};

[[nodiscard]] GroupPhase phase_of(const v1::GroupStatus& group);
/// How often the program has been started.
[[nodiscard]] std::uint32_t starts_of(const v1::GroupStatus& group);

/// Members on as many nodes as one job has count as one job, whichever jobs they belong to. With --nodes each counts.
struct JobsAtServer {
    /// The submission's jobs that are in contact and have not been told to end.
    std::uint32_t healthy = 0;
    /// Its other jobs that the server still counts on.
    std::uint32_t unhealthy = 0;
    /// Those of them that it has not heard for longer than a lease. Only the scheduler knows whether they still run.
    std::uint32_t unreachable = 0;
    /// Jobs that were started in another way.
    std::uint32_t foreign = 0;
    /// Healthy and foreign jobs whose time limit is so near that a successor is due.
    std::uint32_t expiring = 0;
    /// Jobs that go on although they have lost one of their nodes.
    std::uint32_t incomplete = 0;
    /// With --nodes, in the place of `incomplete`: the hosts that such jobs lack, and the latest of their deadlines.
    std::uint32_t lost_nodes = 0;
    std::int64_t lost_until_ms = 0;
    /// The healthy members that stand in for lost nodes.
    std::uint32_t repairs = 0;
    /// The submission has a healthy member, of whatever shape.
    bool has_any = false;

    /// Each job counts at its full size, and so the repairs are left out.
    [[nodiscard]] std::uint32_t whole() const { return healthy - repairs + lost_nodes; }
    [[nodiscard]] std::uint32_t lasting() const { return whole() + foreign - expiring; }
};

[[nodiscard]] JobsAtServer count_at_server(const Recipe& shape, const View& view);

struct JobsAtScheduler {
    /// Those that are queued or blocked.
    Words pending;
    Words running;
    Words failed;
    std::size_t ending = 0;
    /// Those of unconfirmed batches that the scheduler has not shown, and may yet.
    std::size_t unconfirmed = 0;
    /// The pending ones that something keeps from starting.
    std::map<batch::Obstacle, batch::Listing> obstructed;

    [[nodiscard]] std::size_t kept_by(batch::Obstacle obstacle) const {
        return obstructed.contains(obstacle) ? obstructed.at(obstacle).size() : 0;
    }
    [[nodiscard]] std::size_t listed() const { return pending.size() + running.size() + ending; }
    /// Those that may still come to the server. A job that is being ended may be requeued.
    [[nodiscard]] std::size_t expected() const {
        return pending.size() - kept_by(batch::Obstacle::failed_start) + ending + unconfirmed;
    }
};

/// Without `shape`, of all shapes. With one they are counted as its recipe does: a job of --nodes stands there once for
/// each of its hosts, and repairs and superseded batches are left out.
[[nodiscard]] JobsAtScheduler count_at_scheduler(const v1::Ledger& ledger, const Queue& queue,
                                                 std::optional<std::uint32_t> shape = {});

} // namespace rdv::submit
