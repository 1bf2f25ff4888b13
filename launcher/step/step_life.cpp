#include "launcher/step/step_life.h"

#include <algorithm>
#include <cstring>

#include "launcher/process/life_cycle.h"
#include "launcher/process/signals.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

/// A failed rank's last lines get this long to reach the server, before `rdv logs` is told that the group has ended.
constexpr std::chrono::milliseconds time_for_last_lines{150};
/// How long the server may take for the last captured lines.
constexpr std::chrono::seconds capture_timeout{10};
/// How long any reader may take once the step has failed, or the job has been told to end.
constexpr std::chrono::seconds hurried_timeout{1};
/// A program that links an MPI has called MPI_Init by then, as a rule.
constexpr std::chrono::seconds time_to_find_the_launcher{60};

} // namespace

StepLife::StepLife(std::string host, const wire::StepOptions& options, bool is_spawned)
    : host_(std::move(host)), run_limit_(static_cast<std::int64_t>(options.run_limit_ms())),
      wants_capture_(options.capture()),
      starts_stopped_(options.start_stopped()), effects_{Follow{0}}, outcome_{.is_spawned = is_spawned} {}

void StepLife::status_changed(const v1::StepStatus& status) {
    // The server keeps only the newest signals, and counts all.
    const auto fresh = std::min<std::uint64_t>(status.signal_count() - signals_seen_, status.signals().size());
    signals_seen_ = status.signal_count();
    outcome_.was_ready = status.ready();
    std::for_each(status.signals().end() - static_cast<int>(fresh), status.signals().end(),
                  [this](int signal) { signalled(signal); });
    if (status.has_failure()) {
        outcome_.failure = status.failure();
        end();
    } else if (status.state() != v1::StepStatus::FINISHED) {
        effects_.emplace_back(Follow{status.revision()});
    }
}

void StepLife::signalled(int signal) {
    effects_.emplace_back(SignalRanks{signal});
    // This also releases ranks that have yet to start.
    if (signal == SIGCONT && std::exchange(starts_stopped_, false) && phase_ == Phase::running) {
        start_clocks();
    }
    if (is_ending_signal(signal)) {
        ending_signal_ = signal;
        if (phase_ == Phase::collecting) {
            fail_ranks(interruption(host_, signal));
        }
    }
}

void StepLife::end() {
    is_ending_ = true;
    effects_.emplace_back(Order::end_ranks);
    collected();
}

void StepLife::hurry() {
    in_a_hurry_ = true;
    if (phase_ >= Phase::draining) {
        effects_.emplace_back(SetAlarm{Alarm::delivery, hurried_timeout});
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
    is_ending_ = true;
    outcome_.failure = outcome_.failure.value_or(failure);
    unreported_failure_ = failure;
    if (captures_) {
        effects_.emplace_back(Order::hurry_capture);
        effects_.emplace_back(SetAlarm{Alarm::last_lines, time_for_last_lines});
    } else {
        report_failure();
    }
    collected();
}

void StepLife::ranks_gone() {
    if (std::exchange(phase_, Phase::draining) == Phase::starting) {
        finish();
        return;
    }
    check_for_singletons();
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
    // Ranks that exit with 0 on a signal have succeeded, but a step whose files are not collected has not.
    if (collects_ && ending_signal_ != 0) {
        fail_ranks(interruption(host_, ending_signal_));
    }
    if (collects_ && !is_ending_) {
        phase_ = Phase::collecting;
        effects_.emplace_back(Order::collect);
    } else {
        deliver();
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
    } else if (alarm == Alarm::singletons) {
        check_for_singletons();
    } else if (alarm == Alarm::delivery) {
        finish();
    } else if (phase_ == Phase::running) {
        v1::Failure failure;
        failure.set_host(host_);
        failure.set_kind(v1::Failure::RAN_TOO_LONG);
        failure.set_detail(format_duration(run_limit_) + ", the limit in MPIEXEC_TIMEOUT");
        fail_ranks(std::move(failure));
    }
}

void StepLife::start_clocks() {
    singleton_check_is_due_ = true;
    effects_.emplace_back(SetAlarm{Alarm::singletons, time_to_find_the_launcher});
    if (run_limit_.count() != 0) {
        effects_.emplace_back(SetAlarm{Alarm::run_limit, run_limit_});
    }
}

void StepLife::fail_ranks(v1::Failure failure) {
    is_ending_ = true;
    effects_.emplace_back(FailRanks{std::move(failure)});
}

void StepLife::check_for_singletons() {
    if (std::exchange(singleton_check_is_due_, false)) {
        effects_.emplace_back(Order::check_for_singletons);
    }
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
