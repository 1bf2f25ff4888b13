// Reads the fields of wire::StepOptions that need more than a look. Does no I/O.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "launch.pb.h"
#include "launcher/placement/binding.h"
#include "rdv/v1/rdv.pb.h"
#include "support/range_list.h"
#include "support/variables.h"

namespace rdv::launch {

/// What the options ask for, or else Open MPI's own settings among the ranks' variables.
[[nodiscard]] v1::Tolerance tolerance_of(const wire::StepOptions& options, const Variables& variables);

[[nodiscard]] Binding binding_of(const wire::StepOptions& options);

/// The time between SIGTERM and SIGKILL.
[[nodiscard]] std::chrono::milliseconds grace_of(const wire::StepOptions& options);

/// The ranks whose output is shown. The empty list stands for all.
[[nodiscard]] RangeList shown_ranks(const wire::StepOptions& options);

/// A sentence if the options name ranks that a world of this size does not have. A size of 0 is one that is not known.
[[nodiscard]] std::optional<std::string> why_ranks_are_too_few(const wire::StepOptions& options, std::uint64_t ranks);

/// The options of a spawned step, from those of its root.
[[nodiscard]] wire::StepOptions inherited_by_spawn(wire::StepOptions options);

} // namespace rdv::launch
