// The options about single ranks that `rdv run`, `rdv submit` and `rdv mpiexec` share, as they were typed.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/rank_options.h"
#include "support/command_line.h"

namespace rdv::cli {

struct RankArguments {
    static constexpr const char* stdin_help = "The rank that reads stdin (default: 0)";
    static constexpr const char* output_from_help = "Show the output of these ranks only, such as 0,4-7";
    static constexpr const char* label_host_help = "Put the host and the rank before each line of output";
    static constexpr const char* start_stopped_help = "Stop the ranks at their start, until they get SIGCONT";

    void add_to(CommandLine& command);
    /// As `rdv run` takes them.
    [[nodiscard]] std::vector<std::string> words() const;
    /// `ranks` is the most that the world can have; 0 if that is not known yet. Throws UsageError.
    [[nodiscard]] launch::RankOptions checked(std::uint64_t ranks) const;

    std::optional<std::string> stdin_rank;
    std::optional<std::string> output_from;
    bool label_host = false;
    bool start_stopped = false;
};

/// Throws UsageError unless `text`, which is the command's `what`, is a list of ranks.
[[nodiscard]] launch::RangeList checked_ranks(const std::string& text, const std::string& what);

} // namespace rdv::cli
