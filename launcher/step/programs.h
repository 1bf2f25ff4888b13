// Gets a step's programs ready to start on this host. That reads the user's files, and so may block.
#pragma once

#include "launcher/step/step_spec.h"

namespace rdv::launch {

struct Programs {
    /// What the part knows of the step.
    struct Setting {
        Rank first_rank = 0;
        Rank end = 0;
        /// The first job's variables that go to all.
        Variables exported;
        std::filesystem::path open_mpi_plugins;
        std::vector<std::string> ambiguous_addresses;
    };

    /// The step's, with the folders and variables that they have on this host.
    std::vector<App> apps;
    /// One for each app; empty for those that have no rank here.
    std::vector<std::string> paths;
    std::optional<std::string> network_warning;
};

/// Throws CannotStart.
[[nodiscard]] Programs prepare_programs(const StepSpec& spec, const Programs::Setting& setting);

} // namespace rdv::launch
