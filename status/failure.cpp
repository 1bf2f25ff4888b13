#include "status/failure.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <csignal>

#include <fmt/format.h>

#include "support/spawn.h"
#include "support/text.h"

namespace rdv {
namespace {

std::string describe_cause(const v1::Failure& failure) {
    const auto world = failure.spawned().empty() ? "" : " of the spawned " + in_quotes(failure.spawned());
    const auto rank = failure.has_rank() ? fmt::format("rank {}{} on {}", failure.rank(), world, failure.host())
                                         : "the script on " + failure.host();
    switch (failure.kind()) {
    case v1::Failure::RANK_EXITED:
        return fmt::format("{} exited with status {}", rank, failure.status());
    case v1::Failure::RANK_KILLED:
        return fmt::format("{} was killed by {}", rank, describe_signal(failure.signal()));
    case v1::Failure::RANK_ABORTED:
        return fmt::format("{} aborted with status {}", rank, failure.status());
    case v1::Failure::RANK_MISBEHAVED:
        return fmt::format("{} {}", rank, failure.detail());
    case v1::Failure::CANNOT_START:
        return failure.has_rank() ? fmt::format("{} could not start {}: {} (status {})", rank,
                                                in_quotes(failure.program()), failure.detail(), failure.status())
                                  : fmt::format("cannot start {} on {}: {} (status {})", in_quotes(failure.program()),
                                                failure.host(), failure.detail(), failure.status());
    case v1::Failure::INTERRUPTED:
        return fmt::format("the job on {} was ended by {}", failure.host(), describe_signal(failure.signal()));
    case v1::Failure::RAN_TOO_LONG:
        return fmt::format("the ranks on {} ran for longer than {}", failure.host(), failure.detail());
    default:
        return failure.detail();
    }
}

std::string describe_lost_contact(const v1::Failure& failure) {
    const auto lost = failure.out_of_contact();
    if (lost == 0) {
        return "";
    }
    return fmt::format("while {} {} out of contact, ", failure.first_out_of_contact(),
                       lost == 1 ? "was" : fmt::format("and {} were", counted(lost - 1, "other job")));
}

} // namespace

std::string describe(const v1::Failure& failure) {
    return printable(describe_lost_contact(failure) + describe_cause(failure) +
                     (failure.advice().empty() ? "" : "; " + failure.advice()));
}

std::string pointer_to_why(const std::string& group, std::uint64_t step) {
    const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.'; };
    // Other names would have to be quoted for the reader's shell.
    const bool can_be_typed = std::ranges::all_of(group, is_plain) && !group.starts_with('-');
    return fmt::format("`rdv why {}{}` says more", can_be_typed ? group : "GROUP",
                       step == 0 ? "" : fmt::format(" --step {}", step));
}

int exit_status_of(const v1::Failure& failure) {
    constexpr int status_mask = 0xff;
    if (failure.kind() == v1::Failure::RAN_TOO_LONG || failure.kind() == v1::Failure::STALLED) {
        return status_if_too_long;
    }
    const int status =
        (failure.signal() != 0 ? status_after_signal + failure.signal() : failure.status()) & status_mask;
    return status == 0 ? 1 : status;
}

std::string signal_name(int signal) {
    static constexpr std::array<std::pair<int, std::string_view>, 22> names{{
        {SIGHUP, "HUP"},   {SIGINT, "INT"},     {SIGQUIT, "QUIT"}, {SIGILL, "ILL"},   {SIGTRAP, "TRAP"},
        {SIGABRT, "ABRT"}, {SIGBUS, "BUS"},     {SIGFPE, "FPE"},   {SIGKILL, "KILL"}, {SIGUSR1, "USR1"},
        {SIGSEGV, "SEGV"}, {SIGUSR2, "USR2"},   {SIGPIPE, "PIPE"}, {SIGALRM, "ALRM"}, {SIGTERM, "TERM"},
        {SIGCONT, "CONT"}, {SIGSTOP, "STOP"},   {SIGTSTP, "TSTP"}, {SIGURG, "URG"},   {SIGXCPU, "XCPU"},
        {SIGXFSZ, "XFSZ"}, {SIGWINCH, "WINCH"},
    }};
    for (const auto& [number, name] : names) {
        if (number == signal) {
            return fmt::format("SIG{}", name);
        }
    }
    return fmt::format("signal {}", signal);
}

std::string describe_signal(int signal) {
    return fmt::format("{} (status {})", signal_name(signal), status_after_signal + signal);
}

} // namespace rdv
