#include "cli/options/launcher_options.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "cli/options/values.h"
#include "launcher/placement/apps.h"
#include "launcher/step/step_options.h"
#include "proto/limits.h"
#include "support/command_line.h"
#include "support/subprocess.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

constexpr std::chrono::milliseconds default_last_call = std::chrono::seconds(30);
constexpr std::chrono::milliseconds default_idle_exit = std::chrono::minutes(30);

void complete_size(const LaunchArguments& arguments, launch::Options& options) {
    const auto& jobs = arguments.jobs;
    if (jobs.most == 0) {
        throw UsageError("--jobs is required");
    }
    if (arguments.has("--last-call") && !jobs.is_range) {
        throw UsageError(
            fmt::format("--last-call needs a range: {} MIN:MAX", arguments.has("--nodes") ? "--nodes" : "--jobs"));
    }
    if (jobs.most + options.policy.spares() > limits::group_jobs) {
        throw UsageError(fmt::format("--jobs and --spares may come to {} at most", limits::group_jobs));
    }
    options.jobs = jobs.most;
    options.min_jobs = jobs.least < jobs.most ? jobs.least : 0;
    if (options.min_jobs == 0 || !arguments.has("--last-call")) {
        options.last_call_ms = options.min_jobs == 0 ? 0 : default_last_call.count();
    }
    options.slots = arguments.has("--slots") ? options.slots : options.ranks;
}

void check_slots(const launch::Options& options) {
    if (options.slots < options.ranks) {
        throw UsageError(
            fmt::format("--slots counts the job's own ranks too, so it must be at least {}", options.ranks));
    }
    if (options.slots == 0 || (options.ranks == 0 && options.jobs == 1)) {
        throw UsageError("-n 0 is for a job that only takes the ranks that other jobs spawn; it needs --slots, and "
                         "--jobs above 1");
    }
    if (options.ranks == 0 && (!options.step.stage().empty() || !options.step.collect().empty())) {
        throw UsageError("a job without ranks takes no part in --stage and --collect; give it -n 1");
    }
}

void check_syntax(const std::string& until) {
    constexpr std::size_t most_bytes = 4096;
    if (until.size() > most_bytes) {
        throw UsageError(fmt::format("--until takes {} bytes at most; put the command in a script", most_bytes));
    }
    // The shell would answer with 0, whatever has become of the work.
    if (const auto text = trim(until);
        text.empty() || (text.starts_with('#') && text.find('\n') == std::string::npos)) {
        throw UsageError("--until needs a shell command, and has none in " + in_quotes(until));
    }
    if (const auto result = run_subprocess({.words = {"/bin/sh", "-n", "-c", until}}); !result.succeeded()) {
        throw UsageError("--until needs a command for /bin/sh, which says: " + printable(in_one_line(result.errors)));
    }
}

void complete_policy(const LaunchArguments& arguments, launch::Options& options) {
    for (const auto* flag : {"--restart-on", "--restart-pause"}) {
        if (arguments.has(flag) && !arguments.has("--max-restarts")) {
            throw UsageError(fmt::format("{} needs --max-restarts N", flag));
        }
    }
    if (const auto& causes = options.policy.restart_on(); std::ranges::count(causes, v1::Failure::STALLED) > 0 &&
                                                          options.step.stall_ms() == 0 && !options.policy.held()) {
        throw UsageError("--restart-on stall needs --stall TIME");
    }
    if (!options.policy.until().empty()) {
        check_syntax(options.policy.until());
    }
    options.policy.set_stall_ms(options.step.stall_ms());
    options.policy.set_watches_progress(!options.step.progress().empty());
    for (const auto* flag : {"--max-restarts", "--start-early", "--until"}) {
        if (arguments.has(flag) && options.policy.held() && options.command.empty()) {
            throw UsageError(fmt::format("{} is for a held group's script; name one after --", flag));
        }
    }
    options.policy.set_needs_all_hosts(options.has_script() && options.policy.max_restarts() > 0);
    const auto& policy = options.policy;
    if (arguments.has("--grow-every") && (policy.warn_signal() == 0 || policy.max_restarts() == 0)) {
        throw UsageError(
            "--grow-every needs --warn SIGNAL@TIME and --max-restarts N, since the group grows by having the "
            "program save its state and start again");
    }
    if (policy.stretch_ms() != 0 && policy.warn_ms() >= policy.stretch_ms()) {
        throw UsageError("--warn, or a script's directive for a warning, must be shorter than --time, or the program "
                         "would be warned before it had started");
    }
    options.policy.set_grace_ms(static_cast<std::uint64_t>(launch::grace_of(options.step).count()));
    if (options.policy.held() && !arguments.has("--idle-exit")) {
        options.policy.set_idle_exit_ms(default_idle_exit.count());
    }
}

void check_command(const Words& command) {
    if (command.empty()) {
        throw UsageError("the program to run must come last, after --");
    }
    // Under a second launcher each job would compute by itself, and nothing would fail.
    if (launch::is_mpi_launcher(command.front())) {
        tell_user(fmt::format("the ranks that {0} starts will not see the other jobs; rdv takes {0}'s place, so give "
                              "it -n RANKS and the program itself",
                              std::filesystem::path(command.front()).stem().string()));
    }
    if (std::ranges::count(command, ":") > 0) {
        tell_user("the program gets \":\" and what follows as arguments; to start several programs as one world, "
                  "use `rdv mpiexec` on a held group");
    }
}

} // namespace

launch::Options launcher_options(const LaunchArguments& arguments, std::optional<std::uint64_t> all_ranks) {
    auto options = arguments.launcher;
    complete_size(arguments, options);
    check_slots(options);
    complete_policy(arguments, options);
    if (!options.policy.held()) {
        check_command(options.command);
    }
    const auto size = all_ranks.value_or(std::uint64_t{options.jobs} * options.ranks);
    if (const auto why = launch::why_ranks_are_too_few(options.step, size)) {
        if (all_ranks || options.jobs == 1) {
            throw UsageError(*why);
        }
        tell_user(*why + ", unless other jobs have more ranks than this one");
    }
    return options;
}

std::chrono::milliseconds early_end(const launch::Options& options) {
    // A job that ended before its warning was due would never get it.
    const auto& policy = options.policy;
    const bool warns_in_time = policy.warn_signal() == 0 || policy.warn_ms() > policy.grace_ms();
    return std::chrono::milliseconds(options.step.has_grace_ms() && warns_in_time ? policy.grace_ms() : 0);
}

std::uint64_t run_limit_ms() {
    // mpirun takes a limit that is not positive for none.
    const auto limit = environment("MPIEXEC_TIMEOUT");
    return limit && parse_integer(*limit).value_or(1) > 0 ? Value{"MPIEXEC_TIMEOUT", *limit}.milliseconds() : 0;
}

} // namespace rdv::cli
