// The pieces that the terminal views are made of.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rdv::views {

using Row = std::vector<std::string>;

/// Columns as wide as their widest cell. Makes every cell printable, and shows an empty one as "-".
[[nodiscard]] std::string table(std::vector<Row> rows, const std::string& indent = "");

/// "[######..............]". It is full only when everything is done, and empty only when nothing is.
[[nodiscard]] std::string progress_bar(std::uint64_t done, std::uint64_t total);

/// "2031-03-04 14:03:22", in the local time zone.
[[nodiscard]] std::string local_time(std::int64_t time_ms);

/// What replaces a terminal's contents with as much of `text` as fits in its rows.
[[nodiscard]] std::string repaint(const std::string& text, std::size_t rows);

} // namespace rdv::views
