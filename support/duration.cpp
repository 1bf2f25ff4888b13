#include "support/duration.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include <fmt/core.h>

#include "support/text.h"

namespace rdv {
namespace {

constexpr double thirty_years_in_seconds = 1e9;

struct TimeUnit {
    char letter;
    double seconds;
};
constexpr std::array time_units{TimeUnit{'d', 86400}, TimeUnit{'h', 3600}, TimeUnit{'m', 60}, TimeUnit{'s', 1}};

std::optional<double> read_amount(std::string_view text) {
    double amount = 0;
    const char* end = text.data() + text.size();
    const auto result = std::from_chars(text.data(), end, amount);
    const bool is_valid = result.ec == std::errc{} && result.ptr == end && std::isfinite(amount) && amount >= 0;
    return is_valid ? std::optional(amount) : std::nullopt;
}

bool is_digits(std::string_view text) {
    return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

/// [DAYS-]HOURS:MINUTES:SECONDS.
std::optional<double> read_clock_form(std::string_view text) {
    const auto dash = text.find('-');
    auto fields = split(text.substr(dash == std::string_view::npos ? 0 : dash + 1), ':');
    fields.insert(fields.begin(), dash == std::string_view::npos ? "0" : text.substr(0, dash));
    if (fields.size() != time_units.size() || text.ends_with(':')) {
        return std::nullopt;
    }
    double seconds = 0;
    for (std::size_t i = 0; i < fields.size(); ++i) {
        const auto amount = read_amount(fields[i]);
        if (!amount || (i + 1 < fields.size() && !is_digits(fields[i]))) {
            return std::nullopt;
        }
        seconds += *amount * time_units.at(i).seconds;
    }
    return seconds;
}

/// Amounts with units, the largest unit first.
std::optional<double> read_unit_form(std::string_view text) {
    std::optional<double> seconds;
    for (const auto& unit : time_units) {
        if (const auto end = text.find(unit.letter); end != std::string_view::npos) {
            const auto amount = read_amount(text.substr(0, end));
            if (!amount) {
                return std::nullopt;
            }
            seconds = seconds.value_or(0) + *amount * unit.seconds;
            text.remove_prefix(end + 1);
        }
    }
    return text.empty() ? seconds : std::nullopt;
}

} // namespace

std::optional<std::chrono::milliseconds> parse_duration(std::string_view text) {
    text = trim(text);
    auto seconds = read_amount(text);
    if (!seconds) {
        seconds = text.find(':') != std::string_view::npos ? read_clock_form(text) : read_unit_form(text);
    }
    if (!seconds || *seconds > thirty_years_in_seconds) {
        return std::nullopt;
    }
    return std::chrono::milliseconds(static_cast<std::int64_t>(std::ceil(*seconds * 1000)));
}

std::string why_no_duration(std::string_view setting, std::string_view text) {
    if (const auto fields = split(trim(text), ':'); fields.size() == 2 && std::ranges::all_of(fields, is_digits)) {
        return fmt::format("{0} is {1}, which is minutes and seconds to Slurm, but hours and minutes to LSF; "
                           "write {2}m{3}s or {2}h{3}m",
                           setting, in_quotes(text), fields[0], fields[1]);
    }
    return fmt::format("{} takes a number of seconds, or a time such as 15m, 6h, 1:30:00 or 2-12:00:00, not {}",
                       setting, in_quotes(text));
}

} // namespace rdv
