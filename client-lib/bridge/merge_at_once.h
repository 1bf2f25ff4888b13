// Makes one communicator of any number of Open MPI 4.1 jobs, without a message between them.
//
// MPI's own calls join only two sides, so N jobs need log2 N rounds of them. Here each job accepts all the others as
// one remote side, only to learn their processes, and then builds the communicator by the three functions with which
// Open MPI's own accept ends. Those are exported, and are the same in every 4.x release.
#pragma once

#include "client-lib/bridge/pmix_bridge.h"
#include "client-lib/src/collectives.h"

namespace rdv::bridge {

/// The jobs that merge.
struct Cohort {
    /// This job's place among them.
    std::size_t position = 0;
    /// Takes a value from the root of each job, and returns them all in the order of the jobs.
    std::function<std::vector<std::string>(std::string_view own)> among_roots;
};

/// The answer is the same in all jobs that have the same MPI.
[[nodiscard]] bool can_merge_at_once(const client::Mpi& mpi);

/// Open MPI makes a table for each job that it meets, and faulting in those pages is the largest cost of a merge.
/// This faults them in while the group gathers.
class WarmHeap {
public:
    explicit WarmHeap(std::uint32_t jobs);
    /// Leaves the pages to the next allocations.
    void release();

private:
    std::vector<std::string> blocks_;
};

/// The first step, collective over `job`: every rank learns all the others. Ranks sleep in it, and fail together.
/// Returns the other jobs' processes in rank order.
[[nodiscard]] std::vector<ProcessName> meet_cohort(const client::Collectives& job, const Cohort& cohort);

/// The second step, inside MPI. `first_rank` is the number of ranks in the cohort's earlier jobs.
[[nodiscard]] client::Comm merge_at_once(const client::Mpi& mpi, const client::Comm& local, const Cohort& cohort,
                                         const std::vector<ProcessName>& others, int first_rank);

} // namespace rdv::bridge
