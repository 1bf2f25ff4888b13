#include "launcher/process/life_cycle.h"

#include <algorithm>
#include <csignal>
#include <cstring>

#include <fmt/core.h>
#include <sys/wait.h>

#include "launcher/process/signals.h"
#include "proto/limits.h"
#include "status/failure.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv::launch {

std::string as_detail(std::string_view text) {
    return std::string(utf8_prefix(printable(text), limits::label_bytes));
}

v1::Failure launcher_failure(const std::string& host, std::string_view cause, std::string_view what) {
    v1::Failure failure;
    failure.set_kind(v1::Failure::LAUNCHER_FAILED);
    failure.set_host(host);
    failure.set_detail(as_detail(fmt::format("{} on {}: {}", what, host, cause)));
    return failure;
}

v1::Failure interruption(const std::string& host, int signal) {
    v1::Failure failure;
    failure.set_kind(v1::Failure::INTERRUPTED);
    failure.set_host(host);
    failure.set_signal(signal);
    return failure;
}

LifeCycle::LifeCycle(std::string host, Rank first_rank, std::uint32_t ranks)
    : host_(std::move(host)), first_rank_(first_rank), processes_(ranks) {}

void LifeCycle::starting(Rank rank, std::string program) {
    processes_.at(rank).program = std::move(program);
    processes_[rank].run = Run::running;
}

void LifeCycle::started(Rank rank, int pid) {
    processes_.at(rank).pid = pid;
    if (++started_ == processes_.size()) {
        life::Started news;
        std::ranges::transform(processes_, std::back_inserter(news.pids), &Process::pid);
        effects_.emplace_back(std::move(news));
        note_ready(Awaited::start);
    }
}

void LifeCycle::not_started(Rank rank, int error) {
    processes_.at(rank).run = Run::exited;
    auto failure =
        failure_of(rank, v1::Failure::CANNOT_START, error == ENOENT ? status_if_missing : status_if_unusable);
    failure.set_program(processes_[rank].program);
    failure.set_detail(std::strerror(error));
    fail(std::move(failure));
    shut_down_if_over();
}

void LifeCycle::exited(Rank rank, int wait_status) {
    auto& process = processes_.at(rank);
    process.run = Run::exited;
    process.wait_status = wait_status;
    process.was_told = told_by_ != 0;
    const int killed_by = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
    // The rank may have been a wrapper, whose program is still acting on the signal. A scheduler sends some signals to
    // every process of a job, so they may come before the launcher's own.
    const int signal = is_request(killed_by) ? killed_by : told_by_;
    if (signal == 0 || is_shut_down_) {
        judge_exit(rank);
    } else {
        awaits_orphans_ = true;
        if (is_ending_signal(signal) && signal != warned_by_) {
            judge_exit(rank);
            if (!processes_[rank].is_lost) {
                start_grace();
            }
        } else {
            unjudged_.push_back(rank);
        }
        effects_.emplace_back(life::AwaitOrphans{signal});
    }
    shut_down_if_over();
}

void LifeCycle::orphans_gone(int exited) {
    exited_orphans_ = exited;
    awaits_orphans_ = false;
    for (const auto rank : std::exchange(unjudged_, {})) {
        judge_exit(rank);
    }
    shut_down_if_over();
}

void LifeCycle::judge_exit(Rank rank) {
    const int wait_status = processes_[rank].wait_status.value_or(0);
    // After the warning the step counts as interrupted anyway. A failure would only end the ranks that are still
    // saving, so it is reported only if they could be waiting for this one.
    if (warned_by_ != 0 && processes_[rank].mpi != Mpi::initialized && !processes_[rank].abort_status &&
        (WIFEXITED(wait_status) || WTERMSIG(wait_status) == warned_by_)) {
        return;
    }
    if (const auto status = processes_[rank].abort_status) {
        fail(failure_of(rank, v1::Failure::RANK_ABORTED, *status));
    } else if (WIFSIGNALED(wait_status)) {
        auto failure = failure_of(rank, v1::Failure::RANK_KILLED);
        failure.set_signal(WTERMSIG(wait_status));
        died(rank, std::move(failure));
    } else if (WEXITSTATUS(wait_status) != 0 && outlives_exits_ && !has_used_mpi()) {
        if (WEXITSTATUS(wait_status) > late_failure_.value_or(v1::Failure{}).status()) {
            late_failure_ = failure_of(rank, v1::Failure::RANK_EXITED, WEXITSTATUS(wait_status));
        }
    } else if (WEXITSTATUS(wait_status) != 0) {
        died(rank, failure_of(rank, v1::Failure::RANK_EXITED, WEXITSTATUS(wait_status)));
    } else if (processes_[rank].mpi == Mpi::initialized) {
        auto failure = failure_of(rank, v1::Failure::RANK_MISBEHAVED);
        failure.set_detail("exited without calling MPI_Finalize");
        died(rank, std::move(failure));
    } else {
        check_that_all_use_mpi();
    }
}

void LifeCycle::died(Rank rank, v1::Failure failure) {
    if (survives_losses_ && !ending_ && processes_[rank].mpi == Mpi::initialized) {
        processes_[rank].is_lost = true;
        effects_.emplace_back(life::Lost{std::move(failure)});
    } else {
        fail(std::move(failure));
    }
}

void LifeCycle::keeper_ended() {
    if (!std::exchange(is_shut_down_, true)) {
        // The ranks have died with it.
        for (auto& process : processes_) {
            process.run = Run::exited;
        }
        fail(launcher_failure(host_, "the process that keeps the ranks was killed"));
    }
    effects_.emplace_back(life::Gone{});
}

void LifeCycle::initialized(Rank rank) {
    processes_.at(rank).mpi = Mpi::initialized;
    if (late_failure_) {
        fail(*late_failure_);
    }
    check_that_all_use_mpi();
    if (awaited_ == Awaited::mpi && std::ranges::count(processes_, Mpi::unused, &Process::mpi) == 0) {
        note_ready(Awaited::mpi);
    }
}

void LifeCycle::finalized(Rank rank) {
    processes_.at(rank).mpi = Mpi::finalized;
    note_exiting();
}

void LifeCycle::aborted(Rank rank, int status, std::string_view message) {
    const bool is_filler = trim(message).empty() || message == "N/A" || message == "abort";
    if (!is_filler && !ending_) {
        effects_.emplace_back(
            life::Tell{fmt::format("rank {} on {} says: {}", first_rank_ + rank, host_, trim(message))});
    }
    processes_.at(rank).abort_status = status;
    // MPICH 5 would return from MPI_Abort. Unlike a killed rank, a stopped one does not make its peers abort too.
    signal_running(rank, ending_ ? SIGKILL : SIGSTOP);
    if (!first_abort_) {
        first_abort_ = rank;
        effects_.emplace_back(life::SetAlarm{life::Alarm::abort});
    }
}

void LifeCycle::refused(Rank rank, std::string_view what) {
    effects_.emplace_back(life::Tell{
        fmt::format("rank {} on {} asked for {}, which rdv run does not serve; see rdv's docs/reference/run.md",
                    first_rank_ + rank, host_, what)});
}

void LifeCycle::misbehaved(Rank rank, std::string_view what) {
    auto failure = failure_of(rank, v1::Failure::RANK_MISBEHAVED);
    failure.set_detail(as_detail(what));
    fail(std::move(failure));
}

void LifeCycle::fail(v1::Failure failure) {
    if (ending_) {
        return;
    }
    // What befalls the job, and not the program, is to the other ranks like the loss of its host.
    const bool is_jobs = failure.kind() == v1::Failure::LAUNCHER_FAILED || failure.kind() == v1::Failure::INTERRUPTED;
    const auto is_at_work = [](const Process& process) { return process.mpi == Mpi::initialized; };
    if (!survives_losses_ || !is_jobs || !std::ranges::all_of(processes_, is_at_work)) {
        effects_.emplace_back(life::Failed{std::move(failure)});
    } else if (!std::ranges::all_of(processes_, &Process::is_lost)) {
        effects_.emplace_back(life::Lost{std::move(failure)});
    }
    end();
}

void LifeCycle::end() {
    if (std::exchange(ending_, true)) {
        return;
    }
    for (Rank rank = 0; rank < processes_.size(); ++rank) {
        if (processes_[rank].abort_status) {
            signal_running(rank, SIGKILL);
        } else if (processes_[rank].mpi != Mpi::finalized && !has_sent_sigterm_) {
            // A rank that has finalized is spared, since it is about to exit and may still be writing. SIGCONT lets a
            // stopped rank act on the SIGTERM.
            signal_running(rank, SIGTERM);
            signal_running(rank, SIGCONT);
        }
    }
    if (!std::exchange(has_sent_sigterm_, true) && awaits_orphans_) {
        effects_.emplace_back(life::SignalOrphans{SIGTERM});
    }
    told_by_ = SIGTERM;
    start_grace();
    shut_down_if_over();
}

void LifeCycle::forward(int signal) {
    const bool insists = signal == SIGINT && std::exchange(interrupted_, true);
    if (insists || (is_ending_signal(signal) && any(Run::unstarted))) {
        fail(interruption(host_, signal));
        shut_down();
        return;
    }
    signal_all(signal == SIGTSTP ? SIGSTOP : signal);
    told_by_ = is_ending_signal(signal) ? signal : told_by_;
    has_sent_sigterm_ |= is_script_ && is_ending_signal(signal);
    if (signal == SIGTERM) {
        start_grace();
    }
}

void LifeCycle::warn(int signal) {
    // Ranks that have yet to start would miss the warning, and they have nothing to save.
    if (any(Run::unstarted)) {
        fail(interruption(host_, signal));
        return;
    }
    signal_all(signal);
    told_by_ = warned_by_ = signal;
}

void LifeCycle::signal_all(int signal) {
    // A second SIGTERM could kill a rank that is saving after the first.
    if (signal == SIGTERM && std::exchange(has_sent_sigterm_, true)) {
        return;
    }
    for (Rank rank = 0; rank < processes_.size(); ++rank) {
        signal_running(rank, signal);
        // SIGCONT lets a stopped rank act on the signal. A rank that was stopped because it has aborted must stay so.
        if (is_ending_signal(signal) && !processes_[rank].abort_status) {
            signal_running(rank, SIGCONT);
        }
    }
    if (awaits_orphans_) {
        effects_.emplace_back(life::SignalOrphans{signal});
    }
}

void LifeCycle::ring(life::Alarm alarm) {
    if (alarm == life::Alarm::grace && !is_shut_down_) {
        fail(interruption(host_, SIGTERM));
        shut_down();
    } else if (alarm == life::Alarm::abort && first_abort_) {
        fail(failure_of(*first_abort_, v1::Failure::RANK_ABORTED, processes_[*first_abort_].abort_status.value_or(1)));
    }
}

bool LifeCycle::has_used_mpi() const {
    return std::ranges::any_of(processes_, [](const Process& process) { return process.mpi != Mpi::unused; });
}

bool LifeCycle::has_ended_in_order() const {
    // A rank that has died of its signal was a wrapper, if it has left a program that has exited by itself.
    const auto is_struck = [](const Process& process) {
        const int status = process.wait_status.value_or(SIGKILL);
        return WIFSIGNALED(status) && is_request(WTERMSIG(status));
    };
    const bool were_wrappers = std::ranges::count_if(processes_, is_struck) <= exited_orphans_;
    return !awaits_orphans_ && std::ranges::all_of(processes_, [&](const Process& process) {
        const int status = process.wait_status.value_or(SIGKILL);
        // A shell passes the death of its program on as a status above 128.
        const bool has_exited =
            is_struck(process) ? were_wrappers : WIFEXITED(status) && WEXITSTATUS(status) < status_after_signal;
        const bool has_saved = process.was_told && (process.mpi == Mpi::finalized || has_exited);
        return !process.abort_status && process.mpi != Mpi::initialized && (status == 0 || has_saved);
    });
}

v1::Failure LifeCycle::failure_of(Rank rank, v1::Failure::Kind kind, int status) const {
    v1::Failure failure;
    failure.set_kind(kind);
    if (!is_script_) {
        failure.set_rank(first_rank_ + rank);
    }
    failure.set_host(host_);
    failure.set_status(status);
    return failure;
}

bool LifeCycle::any(Run run) const {
    return std::ranges::find(processes_, run, &Process::run) != processes_.end();
}

void LifeCycle::signal_running(Rank rank, int signal) {
    if (processes_[rank].run == Run::running) {
        effects_.emplace_back(life::Signal{rank, signal});
    }
}

void LifeCycle::check_that_all_use_mpi() {
    const auto absent = std::ranges::find_if(
        processes_, [](const Process& process) { return process.run == Run::exited && process.mpi == Mpi::unused; });
    if (absent != processes_.end() &&
        (awaited_ == Awaited::mpi || std::ranges::count(processes_, Mpi::initialized, &Process::mpi) > 0)) {
        misbehaved(static_cast<Rank>(absent - processes_.begin()),
                   "exited without calling MPI_Init, where others wait for it");
    }
}

void LifeCycle::note_ready(Awaited reached) {
    if (awaited_ == reached && !ending_) {
        awaited_ = Awaited::nothing;
        effects_.emplace_back(life::Ready{});
    }
}

void LifeCycle::shut_down_if_over() {
    if (!any(Run::running) && !awaits_orphans_ && (ending_ || !any(Run::unstarted))) {
        note_exiting();
        shut_down();
    }
}

void LifeCycle::note_exiting() {
    if (!std::exchange(exiting_, true)) {
        effects_.emplace_back(life::Exiting{});
    }
}

void LifeCycle::start_grace() {
    if (!std::exchange(in_grace_, true)) {
        effects_.emplace_back(life::SetAlarm{life::Alarm::grace});
    }
}

void LifeCycle::shut_down() {
    if (!std::exchange(is_shut_down_, true)) {
        effects_.emplace_back(life::ShutDown{});
    }
}

} // namespace rdv::launch
