// Turns the command line of `rdv submit` into a recipe. It asks neither the scheduler nor the server.
#pragma once

#include "cli/options/arguments.h"
#include "recipe.pb.h"
#include "support/command_line.h"

namespace rdv::submit {

/// Gives `command` its options, its program and its examples. They fill `arguments`, which must outlive the parsing.
void add_arguments(CommandLine& command, cli::LaunchArguments& arguments);

/// The jobs that a command line asks for.
struct Request {
    /// It has only what the command line says. With neither `scheduler` nor `submit_command`, the scheduler is still
    /// to be found.
    Recipe recipe;
    /// What the launchers of each shape will make of their arguments.
    std::vector<launch::Options> launchers;
};

/// For a command line without --add. `timeout_seconds` is for the launchers' --timeout.
/// Throws UsageError, and warns of a likely mistake.
[[nodiscard]] Request read_request(const cli::LaunchArguments& arguments,
                                   const std::optional<std::string>& timeout_seconds);

/// For a command line with --add: the group to add to. Throws UsageError if an option describes the jobs.
[[nodiscard]] std::string group_to_add_to(const cli::LaunchArguments& arguments);

} // namespace rdv::submit
