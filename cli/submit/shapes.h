// The kinds of job that one `rdv submit` asks for. Does no I/O.
#pragma once

#include "cli/submit/script.h"

namespace rdv::submit {

/// A recipe without `shapes` counts as one.
[[nodiscard]] int count_shapes(const Recipe& recipe);

/// The recipe as it is for the jobs of one shape, counted from 0.
[[nodiscard]] Recipe of_shape(const Recipe& recipe, int shape);

/// How many members the complete group has: one on each node of each job.
[[nodiscard]] std::uint32_t count_members(const Recipe& recipe);

} // namespace rdv::submit
