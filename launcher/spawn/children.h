// The children's side of MPI_Comm_spawn: where a spawned program is found, and what it is told of its parent.
#pragma once

#include "launch.pb.h"
#include "launcher/step/step_spec.h"

namespace rdv::launch {

/// `folder` as the parent's launcher sees it. If this host lacks it, the same place below this job's own folder.
[[nodiscard]] std::filesystem::path folder_here(const wire::Settings::Spawn& spawn,
                                                const std::filesystem::path& folder);

/// As find_program. The folders of the `path` key come before PATH, and the app's and the parent's folders after it.
[[nodiscard]] std::string find_spawned_program(const wire::Settings::Spawn& spawn, const App& app);

/// `pmix` has the variables that lead a rank to the PMIx server. A child gets only those of its parent's protocol. One
/// that uses another MPI could never connect to its parent, and must not count as ready.
[[nodiscard]] Variables contact_variables(const wire::Contact& contact, Variables pmix);

} // namespace rdv::launch
