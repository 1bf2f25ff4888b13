#include "launcher/step/step_life.h"

#include <algorithm>
#include <cstring>

#include "launcher/process/life_cycle.h"
#include "launcher/process/signals.h"
#include "launcher/step/step_options.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

/// A failed rank's last lines get this long to reach the server, before `rdv logs` is told that the group has ended.
constexpr std::chrono::milliseconds time_for_last_lines{150};
/// How long the server may take for the last captured lines.
constexpr std::chrono::seconds capture_timeout{10};
/// How long any reader may take once the step has failed, or the job has been told to end.
constexpr std::chrono::seconds hurried_timeout{1};
/// A job that has been told to end waits for the next chunk of results for this long beyond the other ranks' grace.
constexpr std::chrono::seconds collecting_timeout{15};

} // namespace

StepLife::StepLife(std::string host, const wire::StepOptions& options, bool is_spawned, int warn_signal)
    : host_(std::move(host)), run_limit_(static_cast<std::int64_t>(options.run_limit_ms())), grace_(grace_of(options)),
      warn_signal_(warn_signal), wants_capture_(options.capture()),
      starts_stopped_(options.start_stopped()), effects_{Follow{0}}, outcome_{.is_spawned = is_spawned} {}

void StepLife::status_changed(const v1::StepStatus& status) {
    // The server keeps only the newest signals, and counts all.
    const auto fresh = std::min<std::uint64_t>(status.signal_count() - signals_seen_, status.signals().size());
    signals_seen_ = status.signal_count();
    outcome_.was_ready = status.ready();
    std::for_each(status.signals().end() - static_cast<int>(fresh), status.signals().end(), [&](int signal) {
        if (status.warned() && signal == warn_signal_ && !std::exchange(outcome_.was_warned, true)) {
            effects_.emplace_back(SignalRanks{signal, /*is_warning=*/true});
        } else {
            signalled(signal);
        }
    });
    if (status.has_failure()) {
        outcome_.failure = status.failure();
        // A checkpoint may need all ranks, so those of the other jobs get as long as the interrupted job's own.
        if (const auto& failure = status.failure(); failure.announced_by() != 0) {
            effects_.emplace_back(Reprieve{failure.announced_by(), std::chrono::milliseconds(failure.grace_ms())});
        }
        end();
    } else if (status.state() != v1::StepStatus::FINISHED) {
        effects_.emplace_back(Follow{status.revision()});
    }
}

void StepLife::signalled(int signal) {
    effects_.emplace_back(SignalRanks{signal});
    is_suspended_ = signal == SIGSTOP || signal == SIGTSTP || (is_suspended_ && signal != SIGCONT);
    // This also releases ranks that have yet to start.
    if (signal == SIGCONT && std::exchange(starts_stopped_, false) && phase_ == Phase::running) {
        start_clocks();
    }
    if (!is_ending_signal(signal)) {
        return;
    }
    ending_signal_ = signal;
    interrupts_ += signal == SIGINT ? 1 : 0;
    if (phase_ == Phase::checking || phase_ == Phase::draining) {
        // A scheduler's signal may have reached the ranks before it reached the launcher.
        fail_ranks(interruption(host_, signal));
        singletons_checked();
    } else if (phase_ == Phase::collecting && interrupts_ > 1) {
        ring(Alarm::delivery);
    }
}

void StepLife::end() {
    effects_.emplace_back(Order::end_ranks);
    note_ending();
}

void StepLife::note_ending() {
    is_ending_ = true;
    singletons_checked();
    if (phase_ == Phase::collecting) {
        effects_.emplace_back(Order::hurry_collecting);
    }
}

void StepLife::hurry() {
    in_a_hurry_ = true;
    if (phase_ >= Phase::draining) {
        effects_.emplace_back(
            SetAlarm{Alarm::delivery, phase_ == Phase::collecting ? grace_ + collecting_timeout : hurried_timeout});
    }
}

void StepLife::ranks_started(bool collects) {
    phase_ = Phase::running;
    captures_ = wants_capture_;
    collects_ = collects;
    if (!starts_stopped_) {
        start_clocks();
    }
}

void StepLife::failed(const v1::Failure& failure) {
    outcome_.failure = outcome_.failure.value_or(failure);
    unreported_failure_ = failure;
    if (captures_) {
        effects_.emplace_back(Order::hurry_capture);
        effects_.emplace_back(SetAlarm{Alarm::last_lines, time_for_last_lines});
    } else {
        report_failure();
    }
    note_ending();
}

void StepLife::ranks_gone() {
    if (std::exchange(phase_, Phase::checking) == Phase::starting) {
        finish();
        return;
    }
    // Ranks that were told to end have not finished their work, even if they have saved it and exited with 0.
    if (ending_signal_ != 0) {
        fail_ranks(interruption(host_, ending_signal_));
    }
    if (is_ending_ || outcome_.was_warned) {
        singletons_checked();
    } else {
        effects_.emplace_back(Order::check_for_singletons);
    }
}

void StepLife::singletons_checked() {
    if (phase_ != Phase::checking) {
        return;
    }
    phase_ = Phase::draining;
    // A reader may take as long as it likes, unless the job has been told to end.
    if (in_a_hurry_) {
        hurry();
    }
    effects_.emplace_back(Order::drain_output);
}

void StepLife::output_drained(int error) {
    if (phase_ != Phase::draining) {
        return;
    }
    if (error != 0) {
        fail_ranks(launcher_failure(host_, std::strerror(error), "output was lost"));
    }
    collect_or_deliver();
}

void StepLife::collect_or_deliver() {
    if (!collects_ || interrupts_ > 1) {
        deliver();
        return;
    }
    phase_ = Phase::collecting;
    collecting_progressed();
    effects_.emplace_back(Order::collect);
    if (is_ending_) {
        effects_.emplace_back(Order::hurry_collecting);
    }
}

void StepLife::collecting_progressed() {
    if (phase_ == Phase::collecting && in_a_hurry_) {
        hurry();
    }
}

void StepLife::collected() {
    if (phase_ == Phase::collecting) {
        deliver();
    }
}

void StepLife::delivered() {
    if (captures_ && phase_ == Phase::delivering) {
        effects_.emplace_back(
            SetAlarm{Alarm::delivery, outcome_.failure || in_a_hurry_ ? hurried_timeout : capture_timeout});
        effects_.emplace_back(Order::deliver_capture);
    } else {
        finish();
    }
}

void StepLife::capture_delivered() {
    finish();
}

void StepLife::ring(Alarm alarm) {
    if (alarm == Alarm::last_lines) {
        report_failure();
    } else if (alarm == Alarm::delivery && phase_ == Phase::draining && collects_) {
        collect_or_deliver();
    } else if (alarm == Alarm::delivery && phase_ == Phase::collecting) {
        fail_ranks(launcher_failure(host_, "the job was told to end, and has given up waiting", "collecting failed"));
        deliver();
    } else if (alarm == Alarm::delivery) {
        finish();
    } else if (phase_ == Phase::running) {
        v1::Failure failure;
        failure.set_host(host_);
        failure.set_kind(v1::Failure::RAN_TOO_LONG);
        failure.set_detail(format_duration(run_limit_) + ", the limit in MPIEXEC_TIMEOUT or srun's --time");
        fail_ranks(std::move(failure));
    }
}

void StepLife::start_clocks() {
    effects_.emplace_back(Order::watch_for_singletons);
    if (run_limit_.count() != 0) {
        effects_.emplace_back(SetAlarm{Alarm::run_limit, run_limit_});
    }
}

void StepLife::fail_ranks(v1::Failure failure) {
    is_ending_ = true;
    effects_.emplace_back(FailRanks{std::move(failure)});
}

void StepLife::report_failure() {
    if (const auto failure = std::exchange(unreported_failure_, std::nullopt)) {
        Report report;
        *report.news.mutable_failure() = *failure;
        effects_.emplace_back(std::move(report));
    }
}

void StepLife::deliver() {
    phase_ = Phase::delivering;
    if (in_a_hurry_) {
        hurry();
    }
    effects_.emplace_back(Order::deliver_output);
}

void StepLife::finish() {
    if (std::exchange(phase_, Phase::done) == Phase::done) {
        return;
    }
    Report report;
    if (const auto failure = std::exchange(unreported_failure_, std::nullopt)) {
        *report.news.mutable_failure() = outcome_.failure.value_or(*failure);
    }
    report.news.set_done(true);
    effects_.emplace_back(std::move(report));
}

} // namespace rdv::launch
