#include "launcher/output/lines.h"

#include <utility>

namespace rdv::launch {

std::string rank_label(Rank rank) {
    return "[" + std::to_string(rank) + "] ";
}

std::string LineSplitter::add(std::string_view bytes) {
    const auto last_newline = bytes.rfind('\n');
    if (last_newline == std::string_view::npos) {
        unfinished_ += bytes;
        return unfinished_.size() > longest_line ? rest() : std::string();
    }
    auto lines = std::exchange(unfinished_, bytes.substr(last_newline + 1));
    lines += bytes.substr(0, last_newline + 1);
    return lines;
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
