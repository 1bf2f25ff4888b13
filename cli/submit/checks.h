// What `rdv submit` can tell before any job has waited.
#pragma once

#include "launcher/options.h"
#include "supervisor/recipe.h"

namespace rdv::submit {

/// Throws if the group could never run, and warns of what may be a mistake. `launchers` has one for each shape.
void check_before_submitting(const Recipe& recipe, const std::vector<launch::Options>& launchers,
                             const batch::RunCommand& run);

} // namespace rdv::submit
