// Reads a recipe. Does no I/O.
#pragma once

#include <memory>

#include "batch/scheduler.h"
#include "rdv/v1/rdv.pb.h"
#include "recipe.pb.h"

namespace rdv::submit {

/// A submission that was migrated from format 1 has none, and gets one that asks for no jobs.
[[nodiscard]] Recipe recipe_of(const v1::Submission& submission);

/// A recipe without `shapes` counts as one.
[[nodiscard]] std::uint32_t count_shapes(const Recipe& recipe);
/// The recipe as it is for the jobs of one shape, counted from 0.
[[nodiscard]] Recipe of_shape(const Recipe& recipe, std::uint32_t shape);

/// The recipe as it is for the jobs of one batch.
[[nodiscard]] Recipe of_batch(const Recipe& recipe, const v1::Batch& batch);

/// How many jobs of one shape are kept at the scheduler. With --nodes they are hosts.
[[nodiscard]] std::uint32_t count_with_spares(const Recipe& shape);

[[nodiscard]] std::uint32_t nodes_of(const Recipe& recipe);
/// How many members the complete group has: one on each node of each job.
[[nodiscard]] std::uint32_t count_members(const Recipe& recipe);

[[nodiscard]] std::shared_ptr<const batch::Scheduler> scheduler_of(const Recipe& recipe);

/// How many of `jobs` jobs of one shape go to the scheduler as the next batch, after `offset` jobs so far.
[[nodiscard]] std::uint32_t batch_size(const Recipe& shape, std::uint32_t offset, std::uint32_t jobs);

} // namespace rdv::submit
