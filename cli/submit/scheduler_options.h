// Reads what the user asks of a scheduler with -o, as far as it decides whether a group can run. Does no I/O.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "batch/job.h"
#include "cli/submit/schedulers.h"

namespace rdv::submit {

struct Throttle {
    std::int64_t jobs_at_once = 0;
    /// The option or variable, as the user wrote it.
    std::string source;
};

/// `variable` is the submitter's environment, where Slurm finds options too.
[[nodiscard]] std::optional<Throttle> array_throttle(std::string_view scheduler, const Words& options,
                                                     const Environment& variable);

/// The options without any that would give a further array the size of the first.
[[nodiscard]] Words without_array_option(std::string_view scheduler, Words options);

[[nodiscard]] std::optional<std::chrono::milliseconds>
requested_time_limit(std::string_view scheduler, const Words& options, const Environment& variable);

/// What Slurm gives a job that asks for no limit. `partitions` has a line "NAME DEFAULT MAXIMUM" for each.
[[nodiscard]] std::optional<std::chrono::milliseconds>
partition_time_limit(std::string_view partitions, const Words& options, const Environment& variable);

/// The least number of nodes that the options ask for each job; 1 if they do not say.
[[nodiscard]] std::int64_t requested_nodes(std::string_view scheduler, const Words& options);

/// Whether the jobs start only after others, or at a set time.
[[nodiscard]] bool starts_later(const Words& options);

} // namespace rdv::submit
