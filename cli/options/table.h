// The one table of the options of `rdv run`, `hold`, `submit` and `mpiexec`. parsing.h reads command lines by it, and
// the help, the man pages and the completion show it.
#pragma once

#include "cli/options/values.h"

namespace rdv::cli {

/// The value that was typed for an option, and the places that it may go to.
struct Reading : Value {
    LaunchArguments& to;
    launch::wire::StepOptions& step = to.launcher.step;
    v1::Policy& policy = to.launcher.policy;
};

struct Option {
    /// The commands that take it. If `rdv submit` is among them, it hands the option on to `rdv run` or `rdv hold`
    /// where these are too. A name has several rows if it means something else to each command.
    Commands commands;
    /// With commas between them, and the long name last.
    std::string_view names;
    /// One word for each value, and none for a flag. It ends with "..." if each repetition adds to the others.
    std::string_view values;
    std::string help;
    void (*read)(const Reading& in);
    /// Further names that only `rdv mpiexec` takes, because mpirun or hydra has them.
    std::string_view mpirun_names = {};
};

struct OptionSection {
    std::string_view title;
    std::vector<Option> options;
};

/// In the order of the help.
[[nodiscard]] const std::vector<OptionSection>& option_table();

} // namespace rdv::cli
