// Finds the user's program, and tells without running it whether it could be started.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "agent/launch/rank_environment.h"
#include "support/spawn.h"

namespace rdv::launch {

/// Its message ends with the status that a shell would give: 127 if something is missing, else 126.
class CannotStart : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// The file that a shell with these variables would run for `name`. Throws CannotStart if there is
/// none, or if its interpreter or one of its shared libraries is missing.
[[nodiscard]] std::string find_program(const std::string& name, const Variables& variables);

/// Whether the file is a binary that links Open MPI, calls connect or accept, and can take a preloaded library.
[[nodiscard]] bool connects_with_open_mpi(const std::string& path);

using rdv::exec_array;

/// NAME=VALUE for each.
[[nodiscard]] std::vector<std::string> assignments(const Variables& variables);

} // namespace rdv::launch
