#include "cli/policy_options.h"

#include <algorithm>
#include <array>
#include <csignal>

#include <fmt/core.h>

#include "cli/command.h"
#include "proto/limits.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

constexpr std::int64_t most_restarts = 1'000'000;

struct RestartCause {
    std::string_view word;
    v1::Failure::Kind kind;
};

constexpr std::array restart_causes{
    RestartCause{"crash", v1::Failure::RANK_KILLED},     RestartCause{"error", v1::Failure::RANK_EXITED},
    RestartCause{"error", v1::Failure::RANK_ABORTED},    RestartCause{"error", v1::Failure::RANK_MISBEHAVED},
    RestartCause{"lost", v1::Failure::MEMBER_LOST},      RestartCause{"lost", v1::Failure::LAUNCHER_FAILED},
    RestartCause{"interrupt", v1::Failure::INTERRUPTED}, RestartCause{"interrupt", v1::Failure::OUT_OF_TIME},
};

std::uint64_t time_in_ms(const std::string& text, const std::string& flag) {
    return static_cast<std::uint64_t>(checked_duration(text, flag).count());
}

void read_causes(const std::string& text, v1::Policy& policy) {
    const auto refuse = [&] {
        throw UsageError("--restart-on takes crash, error, lost or interrupt, or several with commas, not " +
                         in_quotes(text));
    };
    for (const auto word : split(text, ',')) {
        const auto before = policy.restart_on_size();
        for (const auto& cause : restart_causes) {
            if (cause.word == trim(word)) {
                policy.add_restart_on(cause.kind);
            }
        }
        if (policy.restart_on_size() == before) {
            refuse();
        }
    }
    if (policy.restart_on().empty()) {
        refuse();
    }
    // Jobs compare their policies, whatever order they were typed in.
    auto& kinds = *policy.mutable_restart_on();
    std::sort(kinds.begin(), kinds.end());
    kinds.erase(std::unique(kinds.begin(), kinds.end()), kinds.end());
}

void read_warning(const std::string& text, v1::Policy& policy) {
    const auto at = text.find('@');
    if (at == std::string::npos) {
        throw UsageError("--warn takes SIGNAL@TIME, such as USR1@10m, not " + in_quotes(text));
    }
    policy.set_warn_signal(checked_signal(text.substr(0, at), "--warn"));
    policy.set_warn_ms(time_in_ms(text.substr(at + 1), "the time of --warn"));
    if (policy.warn_signal() == SIGKILL || policy.warn_signal() == SIGSTOP || policy.warn_ms() == 0) {
        throw UsageError("--warn needs a signal that a program can catch, and a time above 0, such as USR1@10m");
    }
}

} // namespace

void PolicyOptions::add_to(CommandLine& command) {
    command.number("--spares", "K", spares_, 0, limits::group_jobs, "Expect K more jobs than the group needs");
    command.option("--grace", "TIME", grace_, "The time between SIGTERM and SIGKILL (default: 30s)");
    command.option("--need", "TIME", need_, "A job with less time left gives up its place instead of starting");
    command.option("--warn", "SIGNAL@TIME", warn_, "Signal all ranks this long before the earliest time limit");
    command.option("--death-after", "TIME", death_after_,
                   "The silence after which a job counts as lost (default: the server's)");
}

void PolicyOptions::add_restarts_to(CommandLine& command) {
    command.number("--max-restarts", "N", max_restarts_, 0, most_restarts,
                   "Start the program again after a failure, up to N times (default: 0)");
    command.option("--restart-on", "CAUSES", restart_on_, "Restart only after these: crash,error,lost,interrupt");
}

void PolicyOptions::add_idle_exit_to(CommandLine& command) {
    command.option("--idle-exit", "TIME", idle_exit_,
                   "Release the held hosts after this long without a step (default: 30m; 0: never)");
}

v1::Policy PolicyOptions::checked(bool held) const {
    if (held && (max_restarts_ || restart_on_)) {
        throw UsageError("a held group has no program of its own to restart; repeat `rdv mpiexec` in your script");
    }
    if (!held && idle_exit_) {
        throw UsageError("--idle-exit needs --hold");
    }
    v1::Policy policy;
    policy.set_held(held);
    policy.set_max_restarts(static_cast<std::uint32_t>(max_restarts_.value_or(0)));
    policy.set_spares(static_cast<std::uint32_t>(spares_.value_or(0)));
    policy.set_grace_ms(time_in_ms(grace_.value_or("30s"), "--grace"));
    policy.set_need_ms(time_in_ms(need_.value_or("0"), "--need"));
    policy.set_idle_exit_ms(held ? time_in_ms(idle_exit_.value_or("30m"), "--idle-exit") : 0);
    if (death_after_) {
        // On the wire, 0 leaves it to the server.
        policy.set_death_after_ms(std::max<std::uint64_t>(time_in_ms(*death_after_, "--death-after"), 1));
    }
    if (restart_on_) {
        read_causes(*restart_on_, policy);
        if (!max_restarts_) {
            throw UsageError("--restart-on needs --max-restarts N");
        }
    }
    if (warn_) {
        read_warning(*warn_, policy);
    }
    return policy;
}

std::vector<std::string> PolicyOptions::words() const {
    std::vector<std::string> words;
    const auto add = [&](std::string_view flag, const auto& value) {
        if (value) {
            words.push_back(fmt::format("{}={}", flag, *value));
        }
    };
    add("--max-restarts", max_restarts_);
    add("--restart-on", restart_on_);
    add("--spares", spares_);
    add("--grace", grace_);
    add("--need", need_);
    add("--warn", warn_);
    add("--death-after", death_after_);
    add("--idle-exit", idle_exit_);
    return words;
}

std::chrono::milliseconds PolicyOptions::early_end(const v1::Policy& policy) const {
    // A warning that is due later than that must still come.
    const bool ends_early = grace_ && (policy.warn_signal() == 0 || policy.warn_ms() > policy.grace_ms());
    return std::chrono::milliseconds(ends_early ? policy.grace_ms() : 0);
}

} // namespace rdv::cli
