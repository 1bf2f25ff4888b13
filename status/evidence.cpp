#include "status/evidence.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "support/text.h"

namespace rdv::evidence {
namespace {

constexpr std::array error_phrases{"fatal",          "panic:",          "assertion",         "segmentation fault",
                                   "bus error",      "what():",         "exception:",        "forrtl: severe",
                                   "out of memory",  "cannot allocate", "cannot open",       "could not open",
                                   "unable to open", "no such file",    "permission denied", "no space left",
                                   "quota exceeded", ": not found",     "command not found", "error while loading"};

/// Ranks print these when another rank has ended, so they do not point to the cause.
constexpr std::array secondary_error_phrases{"sigterm",
                                             "signal: terminated",
                                             "mpi_abort",
                                             "mpi_errors_are_fatal",
                                             "connection reset by peer",
                                             "caught signal number 15",
                                             "pmix error: unreachable"};

bool is_letter(char c) {
    return std::isalpha(static_cast<unsigned char>(c)) != 0;
}

bool begins_with_number(std::string_view text) {
    const auto word = text.substr(0, text.find_first_of(" \t,;"));
    return word.find_first_of(".eE") != std::string_view::npos &&
           word.find_first_not_of("0123456789+-.eE%") == std::string_view::npos;
}

/// "ERROR" anywhere, and "error" before a colon or as the line's first word.
bool reports_error(std::string_view line, const std::string& lower) {
    constexpr std::string_view word = "error";
    for (auto at = lower.find(word); at != std::string::npos; at = lower.find(word, at + 1)) {
        const auto after = line.substr(at + word.size());
        const auto rest = trim(after);
        const bool is_marked = line.substr(at).starts_with("ERROR") || rest.starts_with(':') ||
                               std::ranges::none_of(line.substr(0, at), is_letter);
        const auto value = trim(rest.substr(rest.starts_with(':') ? 1 : 0));
        if (is_marked && (after.empty() || !is_letter(after.front())) && rest.find('=') > 1 &&
            !begins_with_number(value)) {
            return true;
        }
    }
    return false;
}

/// The key by which equal errors are merged. It has only letters, because the same message differs between ranks in its
/// numbers, those in host names included.
std::string letters_of(const v1::Excerpt& excerpt) {
    std::string letters;
    // A heading such as "FATAL ERROR:" needs its next line.
    const int lines = trim(excerpt.lines(0)).ends_with(':') ? std::min(excerpt.lines_size(), 2) : 1;
    for (int i = 0; i < lines; ++i) {
        std::ranges::copy_if(excerpt.lines(i), std::back_inserter(letters), is_letter);
    }
    return letters;
}

v1::Excerpt cut_to_size(const v1::Excerpt& excerpt, int lines, std::int64_t now_ms) {
    constexpr std::int64_t longest_age_ms = std::int64_t{1} << 40;
    v1::Excerpt cut;
    cut.set_rank(excerpt.rank());
    cut.set_host(std::string(utf8_prefix(excerpt.host(), line_bytes)));
    cut.set_time_ms(now_ms + std::clamp<std::int64_t>(excerpt.time_ms(), -longest_age_ms, 0));
    cut.set_ranks_alike(excerpt.ranks_alike());
    for (int i = 0; i < std::min(lines, excerpt.lines_size()); ++i) {
        cut.add_lines(std::string(utf8_prefix(excerpt.lines(i), line_bytes)));
    }
    return cut;
}

void add_error(v1::Evidence& kept, v1::Excerpt error, std::int64_t failed_ms) {
    const auto order = [failed_ms](const v1::Excerpt& one) {
        return std::tuple(one.time_ms() < failed_ms - recent_ms, one.time_ms(), one.rank());
    };
    auto& errors = *kept.mutable_errors();
    if (const auto alike = std::ranges::find(errors, letters_of(error), letters_of); alike != errors.end()) {
        const auto ranks_alike = alike->ranks_alike() + error.ranks_alike() + 1;
        if (order(error) < order(*alike)) {
            *alike = std::move(error);
        }
        alike->set_ranks_alike(ranks_alike);
    } else {
        errors.Add(std::move(error));
    }
    std::sort(errors.pointer_begin(), errors.pointer_end(),
              [&](const auto* left, const auto* right) { return order(*left) < order(*right); });
    if (errors.size() > most_errors) {
        kept.set_more_errors(kept.more_errors() + errors.rbegin()->ranks_alike() + 1);
        errors.RemoveLast();
    }
}

} // namespace

bool looks_like_error(std::string_view line) {
    std::string lower(line);
    std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
    const auto has = [&lower](const char* phrase) { return lower.find(phrase) != std::string::npos; };
    return (reports_error(line, lower) || std::ranges::any_of(error_phrases, has)) &&
           std::ranges::none_of(secondary_error_phrases, has);
}

void merge(v1::Evidence& kept, const v1::Evidence& more, std::int64_t now_ms, std::int64_t failed_ms,
           std::optional<std::uint32_t> failed_rank) {
    for (const auto& excerpt : more.last_lines()) {
        if ((excerpt.rank() == 0 || excerpt.rank() == failed_rank) && !excerpt.lines().empty() &&
            std::ranges::count(kept.last_lines(), excerpt.rank(), &v1::Excerpt::rank) == 0) {
            *kept.add_last_lines() = cut_to_size(excerpt, most_last_lines, now_ms);
        }
    }
    kept.set_more_errors(kept.more_errors() + more.more_errors());
    for (const auto& excerpt : more.errors()) {
        if (!excerpt.lines().empty()) {
            add_error(kept, cut_to_size(excerpt, lines_of_error, now_ms), failed_ms);
        }
    }
}

} // namespace rdv::evidence
