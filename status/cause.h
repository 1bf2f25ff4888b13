// What lies behind a failure. The first failure that the server hears of is often a consequence: of a job that the
// scheduler has ended, of a host that has gone, or of an error that another rank has found.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "batch/listing.h"
#include "rdv/v1/rdv.pb.h"

namespace rdv {

/// A scheduler's signal reaches a job's processes one after another, and its clock is not the server's.
inline constexpr std::int64_t signal_slack_ms = 5000;

/// The notice of a job that has ended itself.
inline constexpr const char* early_end_notice = "rdv ends the job ahead of its time limit";

/// Asks the scheduler how a job has ended. If the function is empty, only the notices that jobs have passed on are
/// used.
using AskAboutJob = std::function<batch::JobEnd(const v1::Member&)>;

/// Points into the group.
struct Cause {
    /// The name of a batch::JobEnd::Cause or a Failure.Kind, "out_of_contact", "printed_error" or "handover".
    std::string kind;
    /// Printable clauses. The first names the cause.
    std::vector<std::string> lines;
    const v1::Member* job = nullptr;
    std::string scheduler_says;
};

/// Finds the cause behind `failure`. `step` is the step that has this failure, and may be null.
[[nodiscard]] Cause cause_of(const v1::GroupStatus& group, const v1::Failure& failure, const v1::StepStatus* step,
                             const AskAboutJob& ask = {});
/// Why a job has ended that was told to end, or that went away while it waited. `time_ms` is when that happened.
[[nodiscard]] batch::JobEnd end_of(const v1::Member& job, std::int64_t time_ms, const AskAboutJob& ask);
/// The same, in words.
[[nodiscard]] Cause ending_of(const v1::Member& job, std::int64_t time_ms, const AskAboutJob& ask);

/// The step that failed with the group, or else the last that failed. Null if none has.
[[nodiscard]] const v1::StepStatus* failed_step_of(const v1::GroupStatus& group);
[[nodiscard]] bool failed_with(const v1::GroupStatus& group, const v1::StepStatus* step);
/// Null if the status does not tell.
[[nodiscard]] const v1::Member* job_of_rank(const v1::GroupStatus& group, const v1::StepStatus* step,
                                            std::uint32_t rank);

/// Which jobs of a running group are silent, interrupted or lost, as printable clauses.
[[nodiscard]] std::vector<std::string> troubles_of_jobs(const v1::GroupStatus& group);
/// What is wrong with the group, or why it has failed, as printable clauses. None if all is well.
[[nodiscard]] std::vector<std::string> troubles_of(const v1::GroupStatus& group);

/// "the job on node2 (index 3, slurm job 17)".
[[nodiscard]] std::string title_of(const v1::Member& job);

} // namespace rdv
