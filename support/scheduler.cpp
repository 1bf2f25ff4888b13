#include "support/scheduler.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include <fmt/core.h>

#include "support/system.h"
#include "support/text.h"

namespace rdv {
namespace {

/// The names of a scheduler's variables; null where it has none.
struct Variables {
    const char* scheduler;
    const char* job;
    const char* array; ///< null: an array's elements share `job`
    const char* array_index;
    const char* restarts;
};

constexpr std::array schedulers{
    Variables{"slurm", "SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID", "SLURM_RESTART_COUNT"},
    Variables{"sge", "JOB_ID", nullptr, "SGE_TASK_ID", "RESTARTED"},
};

} // namespace

JobIdentity identify_job(const Environment& variable) {
    const auto text = [&](const char* name) { return name != nullptr ? printable(variable(name).value_or("")) : ""; };
    JobIdentity job;
    if (const auto index = variable("RDV_INDEX")) {
        job.index = parse_integer(trim(*index));
        if (!job.index) {
            throw std::invalid_argument(
                fmt::format("RDV_INDEX is {}; set it to a whole number, or unset it", in_quotes(*index)));
        }
    }
    for (const auto& names : schedulers) {
        if (text(names.job).empty() && text(names.array_index).empty()) {
            continue;
        }
        job.scheduler = names.scheduler;
        job.scheduler_job = text(names.job);
        job.array_index = parse_integer(text(names.array_index));
        job.restarts = static_cast<std::uint32_t>(
            std::clamp<std::int64_t>(parse_integer(text(names.restarts)).value_or(0), 0, UINT32_MAX));
        if (job.array_index && !job.scheduler_job.empty()) {
            job.submission = text(names.array != nullptr ? names.array : names.job);
            job.scheduler_job += names.array != nullptr ? "" : fmt::format(".{}", *job.array_index);
        }
        break;
    }
    return job;
}

JobIdentity identify_job() {
    return identify_job(environment);
}

} // namespace rdv
