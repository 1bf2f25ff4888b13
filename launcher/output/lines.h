// Turns the output of several ranks into one stream of whole lines.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "launcher/placement/layout.h"

namespace rdv::launch {

/// What `--label`, or with a host `--label-host`, puts before a rank's lines.
[[nodiscard]] std::string rank_label(Rank rank, const std::string& host = "");

/// Holds back one source's unfinished line.
class LineSplitter {
public:
    /// A line that grows past this is let through in pieces, to bound memory.
    static constexpr std::size_t longest_line = std::size_t{1} << 20;

    using Time = std::chrono::steady_clock::time_point;

    /// The lines that `bytes` completes.
    [[nodiscard]] std::string add(std::string_view bytes, Time now = {});
    /// Returns the unfinished line, and forgets it.
    [[nodiscard]] std::string rest();
    /// When the unfinished line should be shown as it is, if ever. A terminal gets any, since it may be a prompt.
    /// A log gets only a progress bar: text with a carriage return, or that keeps growing bit by bit.
    [[nodiscard]] std::optional<Time> due(bool to_terminal) const;

private:
    std::string unfinished_;
    Time held_since_;
    // These two count over the whole line, including what rest() has already returned of it.
    std::size_t writes_ = 0;
    bool has_return_ = false;
};

/// Labels lines, and ends a source's unfinished line when another source has something to say.
/// The unlabelled output of a single source passes byte for byte.
class LineMerger {
public:
    [[nodiscard]] std::string merge(std::size_t source, std::string_view label, std::string_view text);
    /// A newline if the last line lacks one.
    [[nodiscard]] std::string end_line();

private:
    std::optional<std::size_t> source_of_open_line_;
};

/// The longest start of `text` that is whole lines and at most `bytes` long; else its first line.
[[nodiscard]] std::string_view leading_lines(std::string_view text, std::size_t bytes);

} // namespace rdv::launch
