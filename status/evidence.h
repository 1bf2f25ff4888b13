// Which of the ranks' lines may explain a failure, and how many of them are kept. The launcher merges its ranks'
// evidence and the server its parts', so a step has at most about 32 KiB of it, however many ranks it has.
#pragma once

#include <optional>
#include <string_view>

#include "rdv/v1/rdv.pb.h"

namespace rdv::evidence {

inline constexpr int most_last_lines = 20;
inline constexpr int most_errors = 6;
/// An error's first line, and those that follow it.
inline constexpr int lines_of_error = 4;
inline constexpr std::size_t line_bytes = 240;
/// The rarest stacks come first, so those that are cut off say least.
inline constexpr std::size_t stacks_bytes = 16384;
/// An error that was printed longer than this before a failure is not taken for its cause.
inline constexpr std::int64_t recent_ms = 60'000;

/// False for a figure such as "relative error: 1e-5", and for what MPI and run-time libraries say when ranks are ended.
[[nodiscard]] bool looks_like_error(std::string_view line);

/// Adds `more`, whose times count from `now_ms`, and cuts the result to size. Errors that are recent at `failed_ms`
/// come first.
void merge(v1::Evidence& kept, const v1::Evidence& more, std::int64_t now_ms, std::int64_t failed_ms,
           std::optional<std::uint32_t> failed_rank);

} // namespace rdv::evidence
