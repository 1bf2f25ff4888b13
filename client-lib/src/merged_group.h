// A group of MPI jobs, as one of its ranks takes part in it. Methods that take or make a communicator are
// collective, and so is leave().
#pragma once

#include <atomic>

#include "client-lib/src/bridge.h"
#include "client-lib/src/deadline.h"
#include "client-lib/src/membership.h"

namespace rdv::client {

class MergedGroup {
public:
    /// Waits for the seal, or for this job's admission. All ranks of `local` have passed the preflight.
    MergedGroup(const Mpi& mpi, int local, JoinRequest request, const Options& options);

    /// Completes the join, and returns the communicator of all the group's ranks.
    Comm merge(const Options& options);

    /// Throws unless `merged` has the shape of the group's latest communicator.
    void check_is_whole(const Collectives& merged) const;
    [[nodiscard]] int late_jobs(const Collectives& merged) const;
    Comm grow(int merged, const Options& options);
    /// Returns nothing if any rank of this job `leaves`. The job must then call leave().
    std::optional<Comm> shrink(int merged, bool leaves, const Waiting& waiting);

    [[nodiscard]] bool is_growable() const { return growable_; }
    /// Safe from any thread.
    [[nodiscard]] Deadlines deadlines() const { return {groups_deadline_, jobs_deadline_}; }
    void check() const;
    void leave();

private:
    /// Positions [begin, middle) accept positions [middle, end).
    struct Halves {
        std::uint32_t begin;
        std::uint32_t middle;
        std::uint32_t end;
    };

    /// These two merge the jobs that were seated together: by the seal, or by one admission.
    Comm merge_at_once(const Waiting& waiting);
    Comm merge_as_tree(const Waiting& waiting);
    Comm join_halves(const Comm& own_half, const Halves& halves, const Waiting& waiting);
    std::string exchange_port(const Halves& halves, std::string_view port, const Waiting& waiting);
    std::vector<std::string> exchange_among_roots(std::uint32_t begin, std::uint32_t end, std::string_view own,
                                                  const Waiting& waiting) const;
    [[nodiscard]] Waiting with_mpi_progress(Waiting waiting) const;
    /// `stay_flags` has one letter for each position, which is 's' if that job stays.
    void remove_leavers(const Collectives& rest, std::string_view stay_flags, const Waiting& waiting);
    /// Takes over the group's new layout and deadline.
    void adopt(Seat seat);
    /// Runs an MPI call that involves other jobs. If it fails on any rank, the group fails.
    Comm across_jobs(const std::function<Comm()>& step);
    void fail_group_on_error(const std::function<void()>& step);

    Mpi mpi_;
    Comm local_;
    Collectives job_;
    bool growable_;
    bool ends_on_death_;
    bool may_merge_at_once_;
    Seat seat_;
    std::atomic<std::uint64_t> groups_deadline_ = 0;
    std::uint64_t jobs_deadline_ = 0;
    /// Set on the job's root, and on every rank that is to be notified of a death.
    std::optional<Membership> membership_;
};

} // namespace rdv::client
