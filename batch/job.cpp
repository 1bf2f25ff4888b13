#include "batch/job.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <system_error>

#include <fmt/core.h>

#include "batch/allocation.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv {
namespace {

constexpr std::size_t largest_job_ad = 1 << 20;

/// The names of a scheduler's variables; null where it has none.
struct Variables {
    const char* scheduler = nullptr;
    const char* job = nullptr;
    /// Tells apart the jobs that share `job`.
    const char* task = nullptr;
    const char* index = nullptr;
    const char* first_index = nullptr;
    /// A lower index stands for "not in an array".
    std::int64_t least_index = 0;
    /// What an array's elements share. Without it, that is `job` up to one of `index_marks`, or all of it.
    const char* array = nullptr;
    const char* index_marks = nullptr;
    /// A count, or any word for "at least once".
    const char* restarts = nullptr;
    std::int64_t restarts_at_first = 0;
    /// Without this or `index`, `job` is some other tool's variable of the same name.
    const char* proof = nullptr;
    /// The other names are no variables, but attributes in the file that this variable names.
    const char* ad_file = nullptr;
};

/// A job sees the variables of the jobs around it too, so those that run inside others come first.
constexpr std::array schedulers{
    Variables{.scheduler = "flux", .job = "FLUX_JOB_ID", .index = "FLUX_JOB_CC", .array = "RDV_SUBMISSION"},
    Variables{.scheduler = "htcondor",
              .job = "ClusterId",
              .task = "ProcId",
              .index = "RdvIndex",
              .restarts = "NumJobStarts",
              .ad_file = "_CONDOR_JOB_AD"},
    Variables{.scheduler = "slurm",
              .job = "SLURM_JOB_ID",
              .index = "SLURM_ARRAY_TASK_ID",
              .first_index = "SLURM_ARRAY_TASK_MIN",
              .array = "SLURM_ARRAY_JOB_ID",
              .restarts = "SLURM_RESTART_COUNT"},
    Variables{
        .scheduler = "lsf", .job = "LSB_JOBID", .index = "LSB_JOBINDEX", .least_index = 1, .restarts = "LSB_RESTART"},
    Variables{
        .scheduler = "torque", .job = "PBS_JOBID", .index = "PBS_ARRAYID", .index_marks = "[-", .proof = "PBS_VERSION"},
    Variables{.scheduler = "pbs", .job = "PBS_JOBID", .index = "PBS_ARRAY_INDEX", .index_marks = "["},
    Variables{.scheduler = "sge",
              .job = "JOB_ID",
              .index = "SGE_TASK_ID",
              .first_index = "SGE_TASK_FIRST",
              .restarts = "RESTARTED",
              .proof = "SGE_JOB_SPOOL_DIR"},
    Variables{.scheduler = "aws-batch",
              .job = "AWS_BATCH_JOB_ID",
              .index = "AWS_BATCH_JOB_ARRAY_INDEX",
              .index_marks = ":",
              .restarts = "AWS_BATCH_JOB_ATTEMPT",
              .restarts_at_first = 1},
    Variables{.scheduler = "azure-batch", .job = "AZ_BATCH_JOB_ID", .task = "AZ_BATCH_TASK_ID"},
    Variables{.scheduler = "kubernetes", .index = "JOB_COMPLETION_INDEX"},
};

std::uint32_t count_restarts(const std::string& text, std::int64_t at_first) {
    const auto count = text.empty() ? at_first : parse_integer(text).value_or(at_first + 1);
    return static_cast<std::uint32_t>(std::clamp<std::int64_t>(count, at_first, UINT32_MAX) - at_first);
}

std::optional<JobIdentity> read_identity(const Variables& names, const Environment& variable) {
    const auto text = [&](const char* name) { return name != nullptr ? printable(variable(name).value_or("")) : ""; };
    const auto id = text(names.job);
    if (text(names.index).empty() && (id.empty() || (names.proof != nullptr && text(names.proof).empty()))) {
        return std::nullopt;
    }
    JobIdentity job{.scheduler = names.scheduler,
                    .scheduler_job = id,
                    .restarts = count_restarts(text(names.restarts), names.restarts_at_first)};
    if (const auto index = parse_integer(text(names.index)); index && *index >= names.least_index) {
        job.array_index = index;
        job.first_index = parse_integer(text(names.first_index));
    }
    if (id.empty()) {
        return job;
    }
    if (!text(names.task).empty()) {
        job.scheduler_job += "." + text(names.task);
    } else if (job.array_index && names.array != nullptr) {
        job.submission = text(names.array);
    } else if (job.array_index) {
        job.submission = names.index_marks != nullptr ? id.substr(0, id.find_first_of(names.index_marks)) : id;
        job.scheduler_job += job.submission == id ? fmt::format(".{}", *job.array_index) : "";
    }
    return job;
}

JobIdentity innermost_job(const Environment& variable) {
    for (const auto& names : schedulers) {
        const auto source = names.ad_file != nullptr ? attributes_in(variable(names.ad_file)) : variable;
        if (const auto job = read_identity(names, source)) {
            return *job;
        }
    }
    return {};
}

} // namespace

Environment attributes_in(const std::optional<std::string>& path) {
    std::string ad;
    try {
        ad = path ? read_file(*path, largest_job_ad).value_or("") : "";
    } catch (const std::system_error&) {
        ad.clear();
    }
    return [ad](const char* name) -> std::optional<std::string> {
        for (const auto line : split(ad, '\n')) {
            if (const auto sides = split(line, '='); sides.size() == 2 && trim(sides[0]) == name) {
                return std::string(trim(sides[1]));
            }
        }
        return std::nullopt;
    };
}

JobIdentity identify_job(const Environment& variable) {
    auto job = innermost_job(variable);
    if (const auto submission = variable("RDV_SUBMISSION")) {
        job.submission = printable(*submission);
    }
    // The arrays of `rdv submit` all count from 1. This is how many jobs it has submitted for the group before.
    if (const auto offset = parse_integer(variable("RDV_ARRAY_OFFSET").value_or("")); offset > 0) {
        job.array_index = offset.value_or(0) + job.array_index.value_or(1);
        job.first_index = 1;
    } else if (offset && job.array_index && !job.first_index) {
        job.first_index = 1;
    }
    if (const auto index = variable("RDV_INDEX")) {
        job.index = parse_integer(trim(*index));
        if (!job.index) {
            throw std::invalid_argument(
                fmt::format("RDV_INDEX is {}; set it to a whole number, or unset it", in_quotes(*index)));
        }
    }
    return job;
}

JobIdentity identify_job() {
    return identify_job(environment);
}

JobIdentity identify_job_without_index() {
    return identify_job(
        [](const char* name) { return std::string_view(name) == "RDV_INDEX" ? std::nullopt : environment(name); });
}

std::string scheduler_name(const Environment& variable) {
    return innermost_job(variable).scheduler;
}

bool identifies_job(std::string_view variable) {
    const auto is_it = [&](const char* name) { return name != nullptr && name == variable; };
    const auto is_among = [&](const Variables& names) {
        const std::array all{names.job,   names.task,     names.index, names.first_index,
                             names.array, names.restarts, names.proof};
        return names.ad_file != nullptr ? is_it(names.ad_file) : std::ranges::any_of(all, is_it);
    };
    return is_it("RDV_INDEX") || is_it("RDV_SUBMISSION") || is_it("RDV_ARRAY_OFFSET") || is_it("SLURM_JOB_END_TIME") ||
           is_it("SLURM_STEP_ID") || std::ranges::any_of(schedulers, is_among);
}

} // namespace rdv
