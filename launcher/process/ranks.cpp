#include "launcher/process/ranks.h"

#include <algorithm>
#include <csignal>
#include <cstring>

#include <fmt/core.h>
#include <unistd.h>

#include "launcher/failure.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

constexpr std::chrono::milliseconds time_to_end{700};
/// MPI aborts a rank whose peer has died. The peer's launcher gets this long to report the real cause.
constexpr std::chrono::milliseconds abort_delay{500};

/// A job in the background must not take what is typed for the shell.
bool may_read_stdin() {
    const pid_t foreground = ::tcgetpgrp(STDIN_FILENO);
    return foreground < 0 || foreground == ::getpgrp();
}

} // namespace

Ranks::Ranks(EventLoop& loop, Keeper& keeper, Group& group, std::string program)
    : keeper_(keeper), group_(group), program_(std::move(program)), processes_(group.ranks()),
      reports_(loop, keeper.take_reports()), abort_timer_(loop), kill_timer_(loop) {
    reports_.read([this](std::string_view bytes) { read_reports(bytes); }, [this] { handle_keeper_end(); });
}

void Ranks::start(Rank rank, const std::string& path, const Variables& variables, const RankDescriptors& descriptors) {
    keeper_.start(rank, path, variables, group_.first_rank() + rank == 0 && may_read_stdin(), descriptors);
    ++running_;
}

void Ranks::signal_all(int signal) {
    for (Rank rank = 0; rank < processes_.size(); ++rank) {
        keeper_.signal(rank, signal);
    }
}

void Ranks::end_all() {
    for (Rank rank = 0; rank < processes_.size(); ++rank) {
        // One that has finalized is about to exit, and still has output to flush.
        if (processes_[rank].mpi != Mpi::finalized) {
            keeper_.signal(rank, processes_[rank].abort_status ? SIGKILL : SIGTERM);
        }
    }
    kill_timer_.start(time_to_end, [this] { keeper_.dismiss(); });
}

void Ranks::initialized(Rank rank) {
    processes_.at(rank).mpi = Mpi::initialized;
    check_that_all_use_mpi();
}

void Ranks::finalized(Rank rank) {
    processes_.at(rank).mpi = Mpi::finalized;
    group_.report_exiting();
}

void Ranks::aborted(Rank rank, int status, std::string_view message) {
    const bool is_filler = trim(message).empty() || message == "N/A" || message == "abort";
    if (!is_filler && !group_.failure()) {
        tell_user(blamed(rank, fmt::format("says: {}", trim(message))));
    }
    processes_.at(rank).abort_status = status;
    // MPICH 5 would return from MPI_Abort. Unlike a killed rank, a stopped one does not make its peers abort too.
    keeper_.signal(rank, group_.failure() ? SIGKILL : SIGSTOP);
    if (!abort_timer_.pending()) {
        abort_timer_.start(abort_delay, [this, rank, status] { fail(rank, describe_abort(status)); });
    }
}

void Ranks::refused(Rank rank, std::string_view what) {
    tell_user(blamed(rank, fmt::format("asked for {}, which rdv run does not serve; see rdv's docs/run.md", what)));
}

void Ranks::fail(Rank rank, std::string_view what) {
    group_.fail(blamed(rank, what));
}

void Ranks::read_reports(std::string_view bytes) {
    unread_ += bytes;
    for (KeeperReport report{}; unread_.size() >= sizeof report; unread_.erase(0, sizeof report)) {
        std::memcpy(&report, unread_.data(), sizeof report);
        handle(report);
    }
}

void Ranks::handle(const KeeperReport& report) {
    auto& process = processes_.at(report.local_rank);
    if (report.kind == KeeperReport::Kind::started) {
        process.pid = report.value;
        if (++started_ == processes_.size()) {
            std::vector<v1::Client> clients(started_, describe_process(program_));
            for (Rank rank = 0; rank < started_; ++rank) {
                clients[rank].set_pid(static_cast<std::uint32_t>(processes_[rank].pid));
            }
            group_.report_ranks(clients);
        }
        return;
    }
    process.exited = true;
    if (report.kind == KeeperReport::Kind::not_started) {
        fail(report.local_rank,
             fmt::format("could not start {}: {} (status {})", in_quotes(program_), std::strerror(report.value),
                         report.value == ENOENT ? status_if_missing : status_if_unusable));
    } else {
        judge_exit(report.local_rank, report.value);
    }
    if (--running_ == 0) {
        group_.report_exiting();
        keeper_.dismiss();
    }
}

void Ranks::judge_exit(Rank rank, int wait_status) {
    if (before_exit_) {
        before_exit_(rank);
    }
    if (const auto status = processes_[rank].abort_status) {
        fail(rank, describe_abort(*status));
    } else if (const auto what = describe_exit(wait_status)) {
        fail(rank, *what);
    } else if (processes_[rank].mpi == Mpi::initialized) {
        fail(rank, "exited without calling MPI_Finalize");
    } else {
        check_that_all_use_mpi();
    }
}

void Ranks::check_that_all_use_mpi() {
    const auto absent = std::ranges::find_if(
        processes_, [](const auto& process) { return process.exited && process.mpi == Mpi::unused; });
    if (absent != processes_.end() && std::ranges::count(processes_, Mpi::initialized, &Process::mpi) > 0) {
        fail(static_cast<Rank>(absent - processes_.begin()),
             "exited without calling MPI_Init, where others wait for it");
    }
}

void Ranks::handle_keeper_end() {
    keeper_gone_ = true;
    if (group_.failure() || running_ == 0) {
        return;
    }
    // The ranks have died with the keeper, but not their children.
    for (const auto& process : processes_) {
        if (process.pid > 0 && !process.exited) {
            ::kill(-process.pid, SIGKILL);
        }
    }
    fail(0, "was lost, because the process that keeps the ranks was killed");
}

std::string Ranks::blamed(Rank rank, std::string_view what) const {
    return blame(group_.first_rank() + rank, host_name(), what);
}

} // namespace rdv::launch
