#include "cli/views/terminal.h"

#include <algorithm>
#include <array>
#include <ctime>

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::views {
namespace {

/// A longer cell pushes its own row out instead of widening all others.
constexpr std::size_t widest_column = 48;

std::size_t width_of(const std::string& text) {
    return static_cast<std::size_t>(std::ranges::count_if(text, [](unsigned char c) { return (c & 0xc0U) != 0x80; }));
}

} // namespace

std::string table(std::vector<Row> rows, const std::string& indent) {
    std::vector<std::size_t> widths;
    for (auto& row : rows) {
        widths.resize(std::max(widths.size(), row.size()));
        for (std::size_t i = 0; i < row.size(); ++i) {
            row[i] = row[i].empty() ? "-" : printable(row[i]);
            widths[i] = std::clamp(width_of(row[i]), widths[i], widest_column);
        }
    }
    std::string text;
    for (const auto& row : rows) {
        text += indent;
        for (std::size_t i = 0; i < row.size(); ++i) {
            text += row[i];
            text +=
                i + 1 == row.size() ? "\n" : std::string(widths[i] - std::min(width_of(row[i]), widths[i]) + 2, ' ');
        }
    }
    return text;
}

std::string progress_bar(std::uint64_t done, std::uint64_t total) {
    constexpr std::uint64_t width = 20;
    const auto filled = done >= total ? width : done == 0 ? 0 : std::max<std::uint64_t>(done * width / total, 1);
    return fmt::format("[{}{}]", std::string(filled, '#'), std::string(width - filled, '.'));
}

std::string local_time(std::int64_t time_ms) {
    const std::time_t seconds = time_ms / 1000;
    std::tm parts{};
    ::localtime_r(&seconds, &parts);
    std::array<char, 64> text{};
    return {text.data(), std::strftime(text.data(), text.size(), "%F %T", &parts)};
}

std::string repaint(const std::string& text, std::size_t rows) {
    auto lines = split(text, '\n');
    if (lines.back().empty()) {
        lines.pop_back();
    }
    // The last row stays free for the cursor, or the screen would scroll.
    const auto room = std::max<std::size_t>(rows, 3) - 1;
    std::string rest;
    if (lines.size() > room) {
        rest = fmt::format("... and {} more lines", lines.size() - (room - 1));
        lines.resize(room - 1);
        lines.emplace_back(rest);
    }
    // Long lines are cut off instead of wrapped, for this frame only.
    std::string frame = "\x1b[H\x1b[?7l";
    for (const auto line : lines) {
        frame += fmt::format("\x1b[2K{}\n", line);
    }
    return frame + "\x1b[J\x1b[?7h";
}

} // namespace rdv::views
