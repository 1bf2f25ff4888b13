#pragma once

#include "support/command_line.h"

namespace rdv::cli {

/// `rdv ps`, `stacks` and `signal`.
void add_inspect_commands(CommandLine& rdv);
void add_attach_command(CommandLine& rdv);

} // namespace rdv::cli
