// Makes one communicator of any number of Open MPI 4.1 jobs, without a message between them.
//
// MPI's own calls join only two sides, so N jobs need log2 N rounds of them. Here each job accepts all the others as
// one remote side, only to learn their processes, and then builds the communicator by the three functions with which
// Open MPI's own accept ends. Those are exported, and are the same in every 4.x release.
#pragma once

#include "client-lib/bridge/pmix_bridge.h"

namespace rdv::bridge {

[[nodiscard]] bool has_one_step_merge(const client::Mpi& mpi);

/// Collective over `job`. Returns the other jobs' processes in rank order.
[[nodiscard]] std::vector<ProcessName> exchange_records(PmixBridge& bridge, const client::Collectives& job,
                                                        const client::MergingJobs& jobs);

[[nodiscard]] Comm merge_at_once(PmixBridge& bridge, const client::Mpi& mpi, const Comm& local,
                                 const client::MergingJobs& jobs, const std::vector<ProcessName>& others);

} // namespace rdv::bridge
