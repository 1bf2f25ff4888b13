// What the batch scheduler says about the job that this process is in.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

using Environment = std::function<std::optional<std::string>(const char* name)>;

/// Throws std::invalid_argument if RDV_INDEX is not a number.
[[nodiscard]] JobIdentity identify_job(const Environment& variable);
[[nodiscard]] JobIdentity identify_job();
/// Leaves out RDV_INDEX, and so cannot fail.
[[nodiscard]] JobIdentity identify_job_without_index();

/// JobIdentity::scheduler alone.
[[nodiscard]] std::string scheduler_name(const Environment& variable);

/// Whether identify_job reads this variable. A job must not hand those on to a job that it submits.
[[nodiscard]] bool identifies_job(std::string_view variable);

/// The time until the scheduler ends this job, at least 1 ms; nothing if it has no limit or does not tell.
/// RDV_TIME_LEFT, counted from the start of this process, overrides the scheduler. Only the first call may run one of
/// the scheduler's commands, for a few seconds at most. Throws std::invalid_argument if RDV_TIME_LEFT is no time.
[[nodiscard]] std::optional<std::chrono::milliseconds> time_left();

/// A sentence for the user, if this job's array is meant to be a group of `least_jobs` to `most_jobs` jobs, spares
/// included, and the scheduler will not run enough of it at once. May run one of the scheduler's commands.
[[nodiscard]] std::optional<std::string> why_array_cannot_gather(std::uint32_t least_jobs, std::uint32_t most_jobs);

/// Runs a command, and returns what it printed; "" if it failed.
using SchedulerQuery = std::function<std::string(const std::vector<std::string>& command)>;

// The same two for any environment and scheduler. The time may be negative.
[[nodiscard]] std::optional<std::chrono::milliseconds> time_left(const Environment& variable,
                                                                 const SchedulerQuery& ask);
[[nodiscard]] std::optional<std::string> why_array_cannot_gather(std::uint32_t least_jobs, std::uint32_t most_jobs,
                                                                 const Environment& variable,
                                                                 const SchedulerQuery& ask);

} // namespace rdv
