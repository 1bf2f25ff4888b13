// The kinds of job that one `rdv submit` asks for. Does no I/O.
#pragma once

#include <optional>

#include "cli/submit/script.h"

namespace rdv::submit {

/// What a --shape says. What it leaves open is as for the whole submission.
struct Shape {
    std::uint32_t jobs = 0;
    std::optional<std::int64_t> ranks, nodes, cpus_per_rank;
    /// Each as -o takes it.
    Words scheduler_options;
    Words command;
};

inline constexpr std::int64_t most_nodes_per_job = 4096;

/// Throws std::invalid_argument.
[[nodiscard]] Shape parse_shape(std::string_view text);

/// A recipe without `shapes` counts as one.
[[nodiscard]] int count_shapes(const Recipe& recipe);

/// The recipe as it is for the jobs of one shape, counted from 0.
[[nodiscard]] Recipe of_shape(const Recipe& recipe, int shape);

/// How many members the complete group has: one on each node of each job.
[[nodiscard]] std::uint32_t count_members(const Recipe& recipe);

} // namespace rdv::submit
