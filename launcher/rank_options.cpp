#include "launcher/rank_options.h"

#include <algorithm>

#include <fmt/core.h>

namespace rdv::launch {

std::optional<std::string> why_ranks_are_too_few(const RankOptions& options, std::uint64_t ranks) {
    if (ranks == 0) {
        return std::nullopt;
    }
    if (const auto rank = options.stdin_rank.value_or(0); rank >= ranks) {
        return fmt::format("--stdin names rank {}, but the last rank is {}", rank, ranks - 1);
    }
    // A list may reach beyond a group that has started with fewer jobs than it could have.
    if (!options.output_from.chooses(0, static_cast<std::uint32_t>(std::min<std::uint64_t>(ranks, UINT32_MAX)))) {
        return fmt::format("--output-from names {}, but the last rank is {}", options.output_from.text(), ranks - 1);
    }
    return std::nullopt;
}

} // namespace rdv::launch
