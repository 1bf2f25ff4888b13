// The options that `rdv run` takes, and that `rdv submit` hands on to it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/options.h"
#include "support/command_line.h"

namespace rdv::cli {

class RunOptions {
public:
    /// --jobs, --last-call and --ranks.
    void add_size_to(CommandLine& command);
    /// The others, and the program.
    void add_rest_to(CommandLine& command);

    /// Without the group, the server and the client library. Throws UsageError, and warns of a likely mistake.
    [[nodiscard]] launch::Options checked() const;
    /// As `rdv run` takes them; the program comes last.
    [[nodiscard]] std::vector<std::string> words() const;

private:
    void read_size(launch::Options& options) const;

    std::string jobs_;
    std::optional<std::string> last_call_;
    std::optional<std::int64_t> ranks_;
    std::vector<std::string> stage_;
    /// Those that need no conversion.
    launch::Options plain_;
};

} // namespace rdv::cli
