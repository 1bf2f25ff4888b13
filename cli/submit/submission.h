// Jobs that `rdv submit` has handed to a scheduler.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "cli/submit/script.h"
#include "rdv/v1/rdv.pb.h"

namespace rdv::submit {

/// Which of this process's variables new jobs get.
enum class Variables {
    all,
    /// Those that the first submitter had too. The rest describe the job that this process is in.
    submitters,
};

struct Submission {
    /// What its jobs show as Job.submission.
    std::string id;
    /// By the server's clock, before any of its jobs could come.
    std::int64_t submitted_ms = 0;
    /// Empty with --submit-command.
    std::string scheduler;
    Words scheduler_ids;
    /// One of its jobs is known to have started.
    bool has_started = false;

    /// Hands `jobs` more of one shape to the scheduler, and enters them here and in the recipe. Returns the scheduler's
    /// complaint if it refuses; it may have taken some by then.
    [[nodiscard]] std::optional<std::string> extend(Recipe& whole, int shape, std::uint32_t jobs, std::int64_t now_ms,
                                                    Variables variables);

    /// Only its jobs of one shape.
    [[nodiscard]] Submission of_shape(const Recipe& recipe, int shape) const;

    /// Nothing if the scheduler cannot be asked, or does not answer.
    [[nodiscard]] std::optional<Queue> queue() const;
    /// How many of its jobs are queued or run; nothing likewise.
    [[nodiscard]] std::optional<std::size_t> live_jobs() const;
    /// Waits until none of its jobs runs, for `patience` at most.
    void await_running_jobs(std::chrono::milliseconds patience) const;

    /// Takes those that `listed` has as queued out of the scheduler.
    void withdraw_queued(const Queue& listed) const;
    /// Takes all its jobs out of the scheduler. Those that run are killed only if they outlast `grace`.
    /// False if that cannot be asked of the scheduler; throws if it refuses.
    [[nodiscard]] bool withdraw(std::chrono::milliseconds grace) const;

    /// "slurm job 17", for the ids from `first` on.
    [[nodiscard]] std::string describe(std::size_t first = 0) const;
    /// A sentence for the user.
    [[nodiscard]] std::string nobody_has_come(const std::string& group) const;

private:
    [[nodiscard]] std::optional<std::string> submit_array(Recipe& whole, int shape, std::uint32_t jobs,
                                                          Variables variables);
};

[[nodiscard]] bool is_part_of(const std::string& submission, const v1::GroupStatus& group);

} // namespace rdv::submit
