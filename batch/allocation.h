// What the batch scheduler has given the job that this process is in: its nodes, and a thread count.
#pragma once

#include "batch/job.h"

namespace rdv {

struct Allocation {
    /// All the job's.
    std::uint32_t nodes = 1;
    /// Those on which the scheduler's own launcher has started this command, or 1.
    std::uint32_t nodes_in_use = 1;
    /// Which of the processes that it has started this one is, from 0, and how many there are.
    std::uint32_t task = 0;
    std::uint32_t tasks = 1;
    /// What starts a command once on each node, such as "srun --ntasks-per-node=1".
    std::string launcher;
};

[[nodiscard]] Allocation allocation_of(const Environment& variable, std::string_view host);

/// The number of CPUs to which the scheduler, and not the user, has set OMP_NUM_THREADS, as PBS and HTCondor do.
[[nodiscard]] std::optional<std::int64_t> schedulers_thread_count(const Environment& variable,
                                                                  const SchedulerQuery& ask);

/// A SchedulerQuery that runs the command, for a few seconds at most.
[[nodiscard]] std::string ask_scheduler(const std::vector<std::string>& command);

/// Reads the lines "NAME = VALUE" of a file, as HTCondor's ads have them. One that cannot be read has none.
[[nodiscard]] Environment attributes_in(const std::optional<std::string>& path);

} // namespace rdv
