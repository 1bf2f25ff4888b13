#include "launcher/output/lines.h"

#include <utility>

namespace rdv::launch {

std::string rank_label(Rank rank, const std::string& host) {
    return "[" + (host.empty() ? "" : host + ":") + std::to_string(rank) + "] ";
}

std::string LineSplitter::add(std::string_view bytes, Time now) {
    std::string lines;
    if (const auto last_newline = bytes.rfind('\n'); last_newline != std::string_view::npos) {
        lines = rest().append(bytes.substr(0, last_newline + 1));
        bytes.remove_prefix(last_newline + 1);
        writes_ = 0;
        has_return_ = false;
    }
    held_since_ = unfinished_.empty() ? now : held_since_;
    unfinished_ += bytes;
    // A long line that comes in full buffers is no progress bar.
    constexpr std::size_t longest_step = 256;
    writes_ += !bytes.empty() && bytes.size() <= longest_step ? 1 : 0;
    has_return_ = has_return_ || bytes.find('\r') != std::string_view::npos;
    return unfinished_.size() > longest_line ? lines + rest() : lines;
}

std::optional<LineSplitter::Time> LineSplitter::due(bool to_terminal) const {
    using namespace std::chrono_literals;
    constexpr std::size_t writes_of_a_bar = 4;
    if (unfinished_.empty() || !(to_terminal || has_return_ || writes_ >= writes_of_a_bar)) {
        return std::nullopt;
    }
    return held_since_ + (to_terminal ? 250ms : has_return_ ? 1s : 2s);
}

std::string LineSplitter::rest() {
    return std::exchange(unfinished_, {});
}

std::string LineMerger::merge(std::size_t source, std::string_view label, std::string_view text) {
    std::string merged = text.empty() || source_of_open_line_ == source ? "" : end_line();
    while (!text.empty()) {
        const auto line = leading_lines(text, 0);
        merged += source_of_open_line_ ? "" : label;
        merged += line;
        source_of_open_line_ = line.ends_with('\n') ? std::nullopt : std::optional(source);
        text.remove_prefix(line.size());
    }
    return merged;
}

std::string LineMerger::end_line() {
    return std::exchange(source_of_open_line_, std::nullopt) ? "\n" : "";
}

std::string_view leading_lines(std::string_view text, std::size_t bytes) {
    auto end = text.substr(0, bytes).rfind('\n');
    if (end == std::string_view::npos) {
        end = text.find('\n');
    }
    return end == std::string_view::npos ? text : text.substr(0, end + 1);
}

} // namespace rdv::launch
