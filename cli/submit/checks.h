// What `rdv submit` can tell before any job has waited.
#pragma once

#include "launcher/options.h"
#include "recipe.pb.h"

namespace rdv::submit {

/// Throws if the group could never run, and warns of what may be a mistake.
void check_before_submitting(const Recipe& recipe, const launch::Options& run);

} // namespace rdv::submit
