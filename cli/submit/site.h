// What `rdv submit` learns of the site's rules, and what they mean for a group.
#pragma once

#include "supervisor/recipe.h"

namespace rdv::submit {

/// Asks the scheduler, and enters its answers and the jobs' time limit. Throws if the group can never have all that it
/// needs at once.
void fit_to_site(Recipe& recipe, const batch::RunCommand& run);

/// A clause for the user: what rdv has chosen for --nodes, or that --nodes would serve better. May be empty.
[[nodiscard]] std::string advice_on_size(const Recipe& recipe);

} // namespace rdv::submit
