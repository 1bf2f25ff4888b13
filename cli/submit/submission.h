// Jobs that `rdv submit` has handed to a scheduler.
#pragma once

#include <optional>
#include <string>

#include "cli/submit/script.h"
#include "rdv/v1/rdv.pb.h"

namespace rdv::submit {

struct Submission {
    /// What its jobs show as Job.submission.
    std::string id;
    /// By the server's clock, before any of its jobs could come.
    std::int64_t submitted_ms = 0;
    /// Empty with --submit-command.
    std::string scheduler;
    Words scheduler_ids;

    /// How many of its jobs are queued or run; nothing if the scheduler cannot be asked, or does not answer.
    [[nodiscard]] std::optional<std::size_t> live_jobs() const;
    /// Takes all its jobs out of the scheduler. False if that cannot be asked of it; throws if it refuses.
    [[nodiscard]] bool withdraw() const;
    /// "slurm job 17".
    [[nodiscard]] std::string describe() const;
    /// A sentence for the user.
    [[nodiscard]] std::string nobody_has_come(const std::string& group) const;
    [[nodiscard]] bool is_part_of(const v1::GroupStatus& group) const;
};

} // namespace rdv::submit
