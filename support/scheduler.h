// What the batch scheduler, through the environment, says about the job that this process is in.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace rdv {

/// Every part is optional. The fields are those of rdv.v1.Job.
struct JobIdentity {
    std::string scheduler; ///< "slurm", "sge", ...; empty outside a scheduler
    std::string scheduler_job;
    std::string submission;            ///< RDV_SUBMISSION, or else the array
    std::optional<std::int64_t> index; ///< RDV_INDEX
    std::optional<std::int64_t> array_index;
    std::uint32_t restarts = 0;
};

using Environment = std::function<std::optional<std::string>(const char* name)>;

/// Throws std::invalid_argument if RDV_INDEX is not a number.
[[nodiscard]] JobIdentity identify_job(const Environment& variable);
[[nodiscard]] JobIdentity identify_job();
/// Leaves out RDV_INDEX, and so cannot fail.
[[nodiscard]] JobIdentity identify_job_without_index();

/// Whether identify_job reads this variable. A job must not hand those on to a job that it submits.
[[nodiscard]] bool identifies_job(std::string_view variable);

} // namespace rdv
