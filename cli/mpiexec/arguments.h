// The command line of `rdv mpiexec`, which also stands in for Open MPI's mpirun and for hydra's mpiexec.
// Their grammar is not CLI11's: long options have one dash, some take two values, and `:` separates programs.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/rank_arguments.h"

namespace rdv::cli {

/// Of the caller's environment.
struct VariableChoice {
    /// To set on top of it.
    std::map<std::string, std::string> set;
    /// Named without a value, by -x or -genvlist: these go to the ranks even where rdv would leave them out.
    std::vector<std::string> passed;
    /// -genvnone or -envnone: only those above go to the ranks.
    bool only_these = false;
};

struct MpiexecApp {
    /// The program and its arguments. Never empty.
    std::vector<std::string> command;
    /// 0, only for a single program: all slots, or `ranks_per_member` on each member.
    std::uint32_t ranks = 0;
    /// Empty: the caller's.
    std::string folder;
    /// With those that were given for all programs, and with MCA settings as variables.
    VariableChoice variables;
};

struct MpiexecArguments {
    enum class Action { run, help, version };
    /// Only `run` has apps.
    Action action = Action::run;
    std::vector<MpiexecApp> apps;

    std::optional<std::string> group;
    std::optional<std::string> uri;
    /// These two are as typed, for the parser of times. rdv's --timeout bounds the wait, not the run.
    std::optional<std::string> timeout;
    std::optional<std::string> grace;
    std::vector<std::string> stage;
    std::vector<std::string> collect;
    bool label = false;
    RankArguments rank_arguments;
    /// 0: no limit.
    std::uint32_t ranks_per_member = 0;
    /// `--map-by node` or `-rr`: spread the ranks over the members instead of filling one after the other.
    bool spread = false;

    /// "share", "core", "numa" or "none".
    std::optional<std::string> bind_to;
    std::optional<std::uint32_t> cpus_per_rank;
    bool report_bindings = false;
};

/// `words` are those after `rdv mpiexec`. Throws UsageError, which names an option that it does not take.
[[nodiscard]] MpiexecArguments parse_mpiexec_arguments(const std::vector<std::string>& words);

/// The options, in the form of the other commands' help.
[[nodiscard]] std::string mpiexec_options_help();

} // namespace rdv::cli
