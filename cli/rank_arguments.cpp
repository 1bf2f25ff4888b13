#include "cli/rank_arguments.h"

#include <fmt/core.h>

#include "proto/limits.h"
#include "support/text.h"

namespace rdv::cli {

void RankArguments::add_to(CommandLine& command) {
    command.flag("--label-host", label_host, label_host_help);
    command.option("--output-from", "RANKS", output_from, output_from_help);
    command.option("--stdin", "RANK|none", stdin_rank, stdin_help);
    command.flag("--start-stopped", start_stopped, start_stopped_help);
}

std::vector<std::string> RankArguments::words() const {
    std::vector<std::string> words;
    if (stdin_rank) {
        words.push_back("--stdin=" + *stdin_rank);
    }
    if (output_from) {
        words.push_back("--output-from=" + *output_from);
    }
    if (label_host) {
        words.emplace_back("--label-host");
    }
    if (start_stopped) {
        words.emplace_back("--start-stopped");
    }
    return words;
}

launch::RankOptions RankArguments::checked(std::uint64_t ranks) const {
    launch::RankOptions options{.label_host = label_host, .start_stopped = start_stopped};
    if (stdin_rank == "none") {
        options.stdin_rank.reset();
    } else if (stdin_rank) {
        const auto rank = parse_integer(*stdin_rank).value_or(-1);
        if (rank < 0 || rank >= limits::group_ranks) {
            throw UsageError("--stdin takes one rank, or none, not " + in_quotes(*stdin_rank));
        }
        options.stdin_rank = static_cast<launch::Rank>(rank);
    }
    if (output_from) {
        options.output_from = checked_ranks(*output_from, "--output-from");
    }
    if (const auto why = launch::why_ranks_are_too_few(options, ranks)) {
        throw UsageError(*why);
    }
    return options;
}

launch::RangeList checked_ranks(const std::string& text, const std::string& what) {
    const auto ranks = launch::RangeList::parse(text);
    if (!ranks) {
        throw UsageError(fmt::format("{} takes ranks, such as 3 or 0,4-7, not {}", what, in_quotes(text)));
    }
    return *ranks;
}

} // namespace rdv::cli
