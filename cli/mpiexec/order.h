// Makes the order for a step from the command line of `rdv mpiexec`, its environment and its folder.
#pragma once

#include "cli/options/arguments.h"

namespace rdv::cli {

struct StepOrder {
    /// Without its settings.
    v1::Order order;
    /// Without the lease of the process that orders.
    launch::wire::Settings settings;
};

/// Throws UsageError, or std::system_error for a path that cannot be staged.
[[nodiscard]] StepOrder make_order(const LaunchArguments& arguments);

} // namespace rdv::cli
