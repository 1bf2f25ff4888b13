// Finds RDV_* variables that rdv does not know: a misspelt setting would otherwise do nothing, silently.
#pragma once

#include <string>
#include <vector>

namespace rdv {

/// One sentence for each such variable in a null-terminated array of NAME=VALUE. Never repeats a value.
[[nodiscard]] std::vector<std::string> unknown_variables(const char* const* entries);

/// Tells the user of those in this process's environment.
void warn_of_unknown_variables();

} // namespace rdv
