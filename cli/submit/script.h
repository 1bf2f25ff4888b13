// The text of a job script and of the commands that submit it. Does no I/O.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "cli/submit/schedulers.h"

namespace rdv::submit {

using Words = std::vector<std::string>;

/// Text that /bin/sh reads as exactly these words. No line of it can pass for a scheduler's directive.
[[nodiscard]] std::string shell_words(const Words& words);

/// Splits at spaces as a shell does, minding quotes and backslashes, but expands nothing.
/// Throws std::invalid_argument if a quote is left open.
[[nodiscard]] Words split_words(std::string_view text);

/// Replaces each {KEY} by its words, quoted. Other braces stay, and so does ${KEY}.
[[nodiscard]] std::string fill_in(std::string_view text, const std::map<std::string, Words>& values);

/// A name for the group's jobs and files that every scheduler takes.
[[nodiscard]] std::string job_name(std::string_view group);

/// Everything that a submission's script and commands are made from.
struct Plan {
    Scheduler scheduler;
    Words scheduler_options;
    std::string group;
    std::string submission;
    std::uint32_t least_jobs = 1;
    std::uint32_t jobs = 1;
    std::uint32_t ranks = 1;
    std::string folder;
    std::string uri_file;
    bool autostart = false;
    /// The path of the `rdv` program.
    std::string rdv;
    /// What follows `rdv run --group GROUP`.
    Words run_arguments;
};

[[nodiscard]] std::string job_script(const Plan& plan);

/// Those of the submit command's {words} that are no placeholder.
[[nodiscard]] Words unknown_placeholders(const Plan& plan);

/// Where the script must be saved; empty if the submit commands read it from stdin.
[[nodiscard]] std::string script_file(const Plan& plan);

/// One for a scheduler with arrays, or a template that holds {jobs}; else one for each job.
[[nodiscard]] std::vector<std::string> submit_commands(const Plan& plan);

} // namespace rdv::submit
