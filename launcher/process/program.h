// Finds the user's program, and tells without running it whether it could be started.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "launcher/options.h"
#include "launcher/process/rank_environment.h"
#include "support/spawn.h"

namespace rdv::launch {

/// Its message ends with the status that a shell would give.
class CannotStart : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// The file that a shell with these variables would run for `name`. Throws CannotStart if there is
/// none, or if its interpreter or one of its shared libraries is missing.
[[nodiscard]] std::string find_program(const std::string& name, const Variables& variables);

/// The same before the wait. Empty if what the first job sends may yet provide the program, or a library of it.
[[nodiscard]] std::string find_program_early(const Options& options, const Variables& variables);

/// Whether the file is a binary that links Open MPI, calls connect or accept, and can take a preloaded library.
[[nodiscard]] bool connects_with_open_mpi(const std::string& path);

/// NAME=VALUE for each.
[[nodiscard]] std::vector<std::string> assignments(const Variables& variables);

} // namespace rdv::launch
