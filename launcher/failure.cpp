#include "launcher/failure.h"

#include <array>
#include <csignal>
#include <utility>

#include <fmt/core.h>
#include <sys/wait.h>

#include "support/spawn.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

constexpr int status_mask = 0xff;

std::string signal_name(int signal) {
    static constexpr std::array<std::pair<int, std::string_view>, 15> names{{{SIGHUP, "HUP"},
                                                                             {SIGINT, "INT"},
                                                                             {SIGQUIT, "QUIT"},
                                                                             {SIGILL, "ILL"},
                                                                             {SIGTRAP, "TRAP"},
                                                                             {SIGABRT, "ABRT"},
                                                                             {SIGBUS, "BUS"},
                                                                             {SIGFPE, "FPE"},
                                                                             {SIGKILL, "KILL"},
                                                                             {SIGUSR1, "USR1"},
                                                                             {SIGSEGV, "SEGV"},
                                                                             {SIGUSR2, "USR2"},
                                                                             {SIGPIPE, "PIPE"},
                                                                             {SIGTERM, "TERM"},
                                                                             {SIGXCPU, "XCPU"}}};
    for (const auto& [number, name] : names) {
        if (number == signal) {
            return fmt::format("SIG{}", name);
        }
    }
    return fmt::format("signal {}", signal);
}

} // namespace

std::string blame(Rank rank, std::string_view host, std::string_view what) {
    return fmt::format("rank {} on {} {}", rank, host, what);
}

std::optional<std::string> describe_exit(int wait_status) {
    if (WIFSIGNALED(wait_status)) {
        return "was killed by " + describe_signal(WTERMSIG(wait_status));
    }
    if (WEXITSTATUS(wait_status) != 0) {
        return fmt::format("exited with status {}", WEXITSTATUS(wait_status));
    }
    return std::nullopt;
}

std::string describe_abort(int status) {
    return fmt::format("aborted with status {}", status);
}

std::string describe_signal(int signal) {
    return fmt::format("{} (status {})", signal_name(signal), status_after_signal + signal);
}

int exit_status_of(std::string_view failure) {
    constexpr std::string_view marker = "status ";
    const auto start = failure.rfind(marker);
    if (start == std::string_view::npos) {
        return 1;
    }
    auto number = failure.substr(start + marker.size());
    number.remove_suffix(number.ends_with(')') ? 1 : 0);
    const auto status = static_cast<int>(parse_integer(number).value_or(1) & status_mask);
    return status == 0 ? 1 : status;
}

} // namespace rdv::launch
