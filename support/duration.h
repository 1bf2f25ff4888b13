// Lengths of time as people and schedulers write them.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace rdv {

/// The whole of `text` as a TIME, rounded up to milliseconds: 90, 0.5, 90s, 15m, 6h, 2d, 1h30m, 1:30:00 or 2-12:00:00.
[[nodiscard]] std::optional<std::chrono::milliseconds> parse_duration(std::string_view text);

/// A sentence for a `text` that parse_duration refuses. `setting` is the flag or variable that it was given for.
[[nodiscard]] std::string why_no_duration(std::string_view setting, std::string_view text);

} // namespace rdv
