// What the user asks for single ranks: who reads stdin, who is heard, and whether they wait for a debugger.
#pragma once

#include <optional>

#include "launcher/placement/layout.h"
#include "support/range_list.h"

namespace rdv::launch {

struct RankOptions {
    std::optional<Rank> stdin_rank = 0;
    /// Empty: all.
    RangeList output_from;
    bool label_host = false;
    /// Each rank is stopped before its first instruction, until it gets SIGCONT.
    bool start_stopped = false;
    /// Not empty: goes into the labels, to tell a spawned world from the others.
    std::string world;
};

/// If the options name ranks that a world of this size does not have. 0: the size is not known.
[[nodiscard]] std::optional<std::string> why_ranks_are_too_few(const RankOptions& options, std::uint64_t ranks);

} // namespace rdv::launch
