// The options that `rdv run` and `rdv hold` take, and that `rdv submit` hands on to them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/binding_options.h"
#include "cli/policy_options.h"
#include "cli/rank_arguments.h"
#include "launcher/options.h"
#include "support/command_line.h"

namespace rdv::submit {
struct Shape;
}

namespace rdv::cli {

class RunOptions {
public:
    enum class Command { run, hold, submit };

    explicit RunOptions(Command command = Command::run) : command_(command), held_(command == Command::hold) {}

    /// --jobs, --last-call and --ranks.
    void add_size_to(CommandLine& command);
    /// The others, and the program or script.
    void add_rest_to(CommandLine& command);

    /// Without the group, the server and the client library. Throws UsageError, and warns of a likely mistake.
    /// Inside a job it asks the scheduler for the time limit, and throws if the job's array can never gather.
    [[nodiscard]] launch::Options checked() const;
    /// As `rdv run` or `rdv hold` takes them; the program comes last.
    [[nodiscard]] std::vector<std::string> words() const;
    /// None of them has been given.
    [[nodiscard]] bool is_empty() const;

    /// MIN and MAX of --jobs, or N twice. Throws UsageError.
    [[nodiscard]] std::pair<std::int64_t, std::int64_t> job_range() const;
    [[nodiscard]] bool has_jobs() const { return !jobs_.empty(); }
    [[nodiscard]] std::int64_t ranks() const { return ranks_.value_or(1); }
    /// `rdv submit` counts jobs, and a launcher members. Has --jobs be that range, and a spare that many members.
    void count_members(std::int64_t least, std::int64_t most, std::int64_t for_each_spare);
    /// With what a --shape gives in place of what was given for all, in a group of `all_ranks`.
    [[nodiscard]] RunOptions shaped(const submit::Shape& shape, std::uint64_t all_ranks) const;

    [[nodiscard]] const PolicyOptions& policy() const { return policy_; }

private:
    void read_size(launch::Options& options) const;
    void check_slots(const launch::Options& options) const;
    void check_program() const;
    void learn_about_job(launch::Options& options) const;
    /// Those that concern the program's ranks, which a held group leaves to `rdv mpiexec`.
    [[nodiscard]] std::vector<std::string> program_words() const;

    Command command_;
    bool held_;
    std::string jobs_;
    std::optional<std::string> last_call_, time_left_;
    std::optional<std::int64_t> ranks_, slots_;
    /// Of the group, where its jobs differ in their number.
    std::optional<std::uint64_t> all_ranks_;
    std::vector<std::string> stage_;
    BindingOptions binding_;
    PolicyOptions policy_;
    RankArguments rank_arguments_;
    /// Those that need no conversion.
    launch::Options plain_;
};

/// MPIEXEC_TIMEOUT: how long the ranks may run. Throws UsageError if it is no time.
[[nodiscard]] std::optional<std::chrono::milliseconds> mpiexec_time_limit();

} // namespace rdv::cli
