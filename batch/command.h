// A scheduler's command, and help with reading what it prints.
#pragma once

#include <functional>
#include <string_view>

#include "support/shell_words.h"
#include "support/subprocess.h"

namespace rdv::batch {

struct Command {
    Words words;
    /// Variables that would change what the command does or prints, as patterns such as "SQUEUE_*".
    Words unset;
    /// NAME=VALUE for each.
    Words set;
};

/// The command as a user would type it.
[[nodiscard]] std::string text_of(const Command& command);

/// Runs a command to its end. One that cannot be started fails with `status_if_not_run`.
using RunCommand = std::function<SubprocessResult(const Command&)>;

/// With this process's variables, as far as the command and `is_handed_on` let them through.
[[nodiscard]] SubprocessPlan plan_of(const Command& command, std::chrono::milliseconds time_limit,
                                     const std::function<bool(std::string_view name)>& is_handed_on = {});

[[nodiscard]] SubprocessResult run_blocking(const Command& command, std::chrono::milliseconds time_limit);
/// A RunCommand for a job's questions about itself. It blocks for a few seconds at most.
[[nodiscard]] SubprocessResult run_briefly(const Command& command);

[[nodiscard]] bool is_on_path(const char* program);

[[nodiscard]] bool contains(std::string_view text, std::string_view part);
/// The word after the first `label`, up to a blank or a comma.
[[nodiscard]] std::string_view word_after(std::string_view text, std::string_view label);
/// The words of each line that has any.
[[nodiscard]] std::vector<Words> rows_of(std::string_view text);
/// The digits with which `text` begins.
[[nodiscard]] std::string leading_number(std::string_view text);
/// The rest of the line after the first `label`, trimmed.
[[nodiscard]] std::string_view line_after(std::string_view text, std::string_view label);
/// The parts of a listing that each begin with `label`.
[[nodiscard]] std::vector<std::string_view> records_of(std::string_view listing, std::string_view label);
/// In a listing whose records each begin with `label` and a job's id, the ids of those that contain `tag`.
[[nodiscard]] Words ids_of_records_with(std::string_view tag, std::string_view listing, std::string_view label);
/// `words`, and then `more`.
[[nodiscard]] Words followed_by(Words words, const Words& more);

} // namespace rdv::batch
