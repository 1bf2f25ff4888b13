// What the batch scheduler, whichever it is, says about the job that this process is in.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "batch/command.h"

namespace rdv {

/// Every part is optional. The fields are those of rdv.v1.Job.
struct JobIdentity {
    std::string scheduler; ///< "slurm", "sge", ...; empty outside a scheduler
    std::string scheduler_job;
    std::string submission;            ///< RDV_SUBMISSION, or else the array
    std::optional<std::int64_t> index; ///< RDV_INDEX
    std::optional<std::int64_t> array_index;
    std::uint32_t restarts = 0;
    std::optional<std::int64_t> first_index; ///< The array's lowest index
};

/// The nodes that the scheduler has given the job.
struct Allocation {
    std::uint32_t nodes = 1;
    /// Those on which the scheduler's own launcher has started this command, or 1.
    std::uint32_t nodes_in_use = 1;
    /// Which of the processes that it has started this one is, from 0, and how many there are.
    std::uint32_t task = 0;
    std::uint32_t tasks = 1;
    /// What a user types to start a command once on each node, such as "srun --ntasks-per-node=1".
    std::string launcher;
};

using Environment = std::function<std::optional<std::string>(const char* name)>;

/// Throws std::invalid_argument if RDV_INDEX is not a number.
[[nodiscard]] JobIdentity identify_job(const Environment& variable);
[[nodiscard]] JobIdentity identify_job();
/// Leaves out RDV_INDEX, and so cannot fail.
[[nodiscard]] JobIdentity identify_job_without_index();

/// JobIdentity::scheduler alone.
[[nodiscard]] std::string scheduler_name(const Environment& variable);

/// Whether this job's scheduler tells it to end with this signal. One that announces the limit is somebody's own
/// request while the job has much `time_left`.
[[nodiscard]] bool means_end(int signal, const std::function<std::optional<std::chrono::milliseconds>()>& time_left,
                             const Environment& variable = environment);

/// Whether the variable describes a job, so that this one must not hand it on to a job that it submits.
[[nodiscard]] bool identifies_job(std::string_view variable);
/// Patterns, such as "SLURM_*", for the variables with which any scheduler describes a job or its host.
[[nodiscard]] Words scheduler_variable_patterns();

[[nodiscard]] Allocation allocation_of(const Environment& variable, std::string_view host);

/// The number of CPUs to which the scheduler, and not the user, has set OMP_NUM_THREADS.
[[nodiscard]] std::optional<std::int64_t> schedulers_thread_count(const Environment& variable,
                                                                  const batch::RunCommand& run = batch::run_briefly);

/// The time until the scheduler ends this job, at least 1 ms; nothing if it has no limit or does not tell.
/// RDV_TIME_LEFT, counted from the start of this process, overrides the scheduler. Only the first call may run one of
/// the scheduler's commands, for a few seconds at most. Throws std::invalid_argument if RDV_TIME_LEFT is no time.
[[nodiscard]] std::optional<std::chrono::milliseconds> time_left();
/// The same for any environment. The time may be negative.
[[nodiscard]] std::optional<std::chrono::milliseconds> time_left(const Environment& variable,
                                                                 const batch::RunCommand& run);

/// A sentence for the user, if this job's array is meant to be a group of `least_jobs` to `most_jobs` jobs, spares
/// included, and the scheduler will not run enough of it at once.
[[nodiscard]] std::optional<std::string> why_array_cannot_gather(std::uint32_t least_jobs, std::uint32_t most_jobs,
                                                                 const Environment& variable = environment,
                                                                 const batch::RunCommand& run = batch::run_briefly);

} // namespace rdv
