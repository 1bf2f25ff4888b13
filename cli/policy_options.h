// The options that say how a group outlives its jobs: restarts, spares and time limits.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "rdv/v1/rdv.pb.h"
#include "support/command_line.h"

namespace rdv::cli {

class PolicyOptions {
public:
    /// Those that `rdv run` and `rdv hold` share.
    void add_to(CommandLine& command);
    void add_restarts_to(CommandLine& command);
    void add_idle_exit_to(CommandLine& command);

    /// Throws UsageError.
    [[nodiscard]] v1::Policy checked(bool held) const;
    /// As `rdv run` or `rdv hold` takes them.
    [[nodiscard]] std::vector<std::string> words() const;

    /// How long before its time limit a job ends itself, so that its ranks get all the --grace that was asked for.
    [[nodiscard]] std::chrono::milliseconds early_end(const v1::Policy& policy) const;

    [[nodiscard]] std::int64_t spares() const { return spares_.value_or(0); }
    /// If any were asked for.
    void multiply_spares(std::int64_t factor) { spares_ = spares_ ? std::optional(*spares_ * factor) : std::nullopt; }

private:
    std::optional<std::int64_t> max_restarts_, spares_;
    std::optional<std::string> restart_on_, grace_, need_, warn_, death_after_, idle_exit_;
};

} // namespace rdv::cli
