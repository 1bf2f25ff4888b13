// The text of a job script and of the commands that submit it. Does no I/O.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "cli/submit/schedulers.h"
#include "recipe.pb.h"

namespace rdv::submit {

/// Text that /bin/sh reads as exactly these words. No line of it can pass for a scheduler's directive.
[[nodiscard]] std::string shell_words(const Words& words);

/// Splits at spaces as a shell does, minding quotes and backslashes, but expands nothing.
/// Throws std::invalid_argument if a quote is left open.
[[nodiscard]] Words split_words(std::string_view text);

/// Replaces each {KEY} by its words, quoted. Other braces stay, and so does ${KEY}.
[[nodiscard]] std::string fill_in(std::string_view text, const std::map<std::string, Words>& values);

/// A name for the group's jobs and files that every scheduler takes.
[[nodiscard]] std::string job_name(std::string_view group);

[[nodiscard]] std::uint32_t nodes_of(const Recipe& recipe);
/// On each node of a job.
[[nodiscard]] std::uint64_t cpus_of(const Recipe& recipe);

/// It may point into the recipe. Throws std::runtime_error if that names a scheduler which this release does not know.
[[nodiscard]] Scheduler scheduler_of(const Recipe& recipe);

/// The sizes of the arrays as which the next `jobs` jobs of the recipe go to the scheduler.
[[nodiscard]] std::vector<std::uint32_t> array_sizes(const Recipe& recipe, std::uint32_t jobs);

/// For the next `jobs` jobs of the recipe.
[[nodiscard]] std::string job_script(const Recipe& recipe, std::uint32_t jobs);

/// Those of the submit command's {words} that are no placeholder.
[[nodiscard]] Words unknown_placeholders(const Recipe& recipe);

/// Where that script must be saved; empty if the submit commands read it from stdin.
[[nodiscard]] std::string script_file(const Recipe& recipe);

/// One for a scheduler with arrays, or a template that holds {jobs}; else one for each job.
[[nodiscard]] Words submit_commands(const Recipe& recipe, std::uint32_t jobs);

} // namespace rdv::submit
