// Finds options among the words that a user passes to a scheduler with -o. Does no I/O.
#pragma once

#include <cstdint>
#include <optional>

#include "support/shell_words.h"

namespace rdv::batch {

using OptionNames = std::vector<std::string_view>;

/// A limit on how many jobs of an array run at once.
struct Throttle {
    std::int64_t jobs_at_once = 0;
    /// The option or variable, as a user writes it.
    std::string source;
};

/// The last value of the option, given as "-t 5", "--time 5" or "--time=5", or as "-t5" if it begins with a digit.
[[nodiscard]] std::optional<std::string> value_of(const OptionNames& names, const Words& options);
/// With each "-qNAME" as two words. `flag` must not be the beginning of another option.
[[nodiscard]] Words detached(std::string_view flag, const Words& options);
/// The last value that lists such as "-l a=1,b=2" give to `key`.
[[nodiscard]] std::optional<std::string> listed_value(std::string_view name, std::string_view key,
                                                      const Words& options);
[[nodiscard]] Words without_option(const OptionNames& names, Words options);

/// Nothing unless `count` is a number above 0. The source is `spelling` followed by the count.
[[nodiscard]] std::optional<Throttle> throttle_from(const std::optional<std::string>& count,
                                                    const std::string& spelling);
/// For a range such as "1-8%2".
[[nodiscard]] std::optional<Throttle> throttle_of_range(const std::optional<std::string>& range,
                                                        const std::string& spelling = "");

/// Whether the jobs start only after others, or at a set time. It knows all schedulers' spellings, since those of
/// --submit-command may be any.
[[nodiscard]] bool starts_later(const Words& options);

} // namespace rdv::batch
