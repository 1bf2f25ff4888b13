#include "launcher/node/node_life.h"

#include <fmt/core.h>

#include "launcher/process/life_cycle.h"
#include "launcher/process/signals.h"
#include "proto/policy.h"
#include "status/failure.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

/// How long a job that has succeeded waits for an absent server, which would otherwise take it for dead.
constexpr std::chrono::seconds timeout_after_success{60};
/// How long a job waits for the server when it has failed, or has been told to end.
constexpr std::chrono::seconds timeout_after_failure{1};
/// Making the next sandbox would take the CPU from ranks that are just starting.
constexpr std::chrono::seconds time_for_ranks_to_start{1};
/// It would also hold up the end of a step whose other parts share this machine.
constexpr std::chrono::milliseconds time_for_neighbors_to_end{50};

} // namespace

void NodeLife::joined(const v1::Reply& reply) {
    if (phase_ != Phase::joining) {
        return;
    }
    if (!reply.has_seat()) {
        const bool surplus = is_surplus(reply.error());
        const auto& why = reply.error().message();
        exit_with(surplus ? 0 : 1,
                  !surplus ? why
                           : why + (why.ends_with("not needed") ? "" : "; this job is not needed") + ", and leaves");
        return;
    }
    phase_ = Phase::serving;
    group_id_ = reply.seat().group_id();
    has_done_its_part_ = options_.ranks == 0;
    await_step({});
}

void NodeLife::awaited(const v1::Reply& reply) {
    if (phase_ >= Phase::leaving) {
        return;
    }
    if (reply.has_assignment()) {
        await_step(reply.assignment());
        start_step(reply.assignment());
        return;
    }
    takes_steps_ = false;
    group_end_ = reply;
    // Any other error says nothing about the ranks, which are never ended because the server has gone.
    if (reply.error().code() == v1::Error::GROUP_FAILED) {
        effects_.emplace_back(Order::end_all);
    }
    advance();
}

void NodeLife::was_heard() {
    if (own_failure_ && takes_steps_) {
        effects_.emplace_back(SetAlarm{Alarm::last_steps, grace_});
    }
}

void NodeLife::left() {
    if (phase_ == Phase::leaving) {
        phase_ = Phase::over;
        exit_status_ = 0;
    }
}

void NodeLife::steps_done(const std::vector<StepOutcome>& outcomes) {
    open_steps_ -= outcomes.size();
    for (const auto& outcome : outcomes) {
        note_outcome(outcome);
    }
    if (sandbox_is_due_ && shares_machine_) {
        effects_.emplace_back(SetAlarm{Alarm::next_sandbox, time_for_neighbors_to_end});
    } else if (sandbox_is_due_ && takes_steps_) {
        effects_.emplace_back(Order::prepare_sandbox);
    }
    if (open_steps_ == 0 && takes_steps_ && !options_.policy.held()) {
        if (!outlasts_steps()) {
            await_release();
        } else if (last_failure_ && !is_last_attempt_ &&
                   std::ranges::count(outcomes, v1::CHECK, &StepOutcome::kind) == 0) {
            await_restart(*last_failure_);
        }
    }
    advance();
}

void NodeLife::step_not_started(const v1::Failure& failure) {
    --open_steps_;
    give_up(failure);
}

void NodeLife::signalled(int signal, const Reprieve& reprieve, const std::string& notice) {
    if (phase_ == Phase::over) {
        return;
    }
    if (!is_ending_signal(signal)) {
        effects_.emplace_back(Forward{signal, options_.has_script() && is_request(signal)});
        return;
    }
    was_told_to_end_ = true;
    auto failure = interruption(host_, signal);
    failure.set_announced_by(reprieve.announced_by);
    failure.set_grace_ms(static_cast<std::uint64_t>(reprieve.grace.count()));
    if (phase_ != Phase::joining) {
        Send send;
        send.request.mutable_report_member()->set_group_id(group_id_);
        send.request.mutable_report_member()->set_interrupted_by(signal);
        send.request.mutable_report_member()->set_notice(notice);
        *send.request.mutable_report_member()->mutable_cause() = failure;
        effects_.emplace_back(std::move(send));
    }
    if (reprieve.announced_by != 0) {
        effects_.emplace_back(reprieve);
    }
    effects_.emplace_back(Order::hurry_steps);
    effects_.emplace_back(Forward{signal});
    // The traps of a script may order further steps here, so the server says when such a job can go.
    const bool stays = options_.has_script() && phase_ == Phase::serving && takes_steps_;
    if (stays && !own_failure_) {
        grace_ = std::max(std::chrono::milliseconds(options_.policy.grace_ms()), reprieve.grace);
        effects_.emplace_back(SetAlarm{Alarm::last_steps, timeout_after_failure});
    }
    // If no further step could follow, the other jobs' ranks go on until this job's have ended.
    if (outlasts_steps() || (open_steps_ == 0 && !has_done_its_part_)) {
        note_own_failure(failure);
    }
    takes_steps_ = stays || (takes_steps_ && open_steps_ > 0);
    phase_ > Phase::serving ? stop_waiting() : advance();
}

void NodeLife::server_lost(std::chrono::milliseconds length, const std::string& trouble) {
    if (phase_ <= Phase::serving && open_steps_ == 0) {
        exit_with(1, fmt::format("this job gives up its host after waiting {} for {}; submit again with --uri FILE, in "
                                 "a folder that all jobs can write to, or with the URI of a server that they can reach",
                                 format_duration(length), trouble));
    }
}

void NodeLife::give_up(const v1::Failure& failure) {
    note_own_failure(failure);
    advance();
}

void NodeLife::ring(Alarm alarm) {
    if (alarm == Alarm::leaving) {
        stop_waiting();
    } else if (alarm == Alarm::next_sandbox) {
        if (std::exchange(sandbox_is_due_, false) && takes_steps_) {
            effects_.emplace_back(Order::prepare_sandbox);
        }
    } else if (alarm == Alarm::last_steps) {
        takes_steps_ = false;
        advance();
    } else if (alarm == Alarm::release && idle_alarm_ == alarm) {
        takes_steps_ = false;
        server_is_away_ = true;
        advance();
    } else if (alarm == Alarm::restart && idle_alarm_ == alarm) {
        const auto limit = format_duration(std::chrono::milliseconds(options_.timeout_ms));
        give_up(launcher_failure(host_, fmt::format("timed out after {} waiting for the restart", limit)));
    }
}

/// Whether the group may give this job another step after its first, other than a spawned one.
bool NodeLife::outlasts_steps() const {
    return options_.policy.held() || members_stay(options_.policy);
}

/// Whether a job that gets this answer is just one too many, as the user had to expect.
bool NodeLife::is_surplus(const v1::Error& refusal) const {
    const bool is_range = options_.min_jobs != 0 && options_.min_jobs < options_.jobs;
    // A job that only offers its host has no work that a failed group could have left undone.
    const bool offers_host = options_.policy.held() && options_.command.empty();
    return (is_range || options_.policy.spares() > 0 || outlasts_steps()) && (offers_host || !refusal.has_failure()) &&
           (refusal.code() == v1::Error::GROUP_FULL || refusal.code() == v1::Error::GROUP_ENDED);
}

void NodeLife::await_step(const v1::Assignment& last) {
    Send send;
    auto& await = *send.request.mutable_await_step();
    await.set_group_id(group_id_);
    await.set_after(last.plan().sequence());
    await.set_after_part(last.part());
    effects_.emplace_back(std::move(send));
}

void NodeLife::start_step(const v1::Assignment& assignment) {
    // A job that is on its way out does not start the step. The server fails it when the job has left.
    if (!takes_steps_) {
        return;
    }
    if (assignment.plan().order().kind() == v1::CHECK) {
        ++open_steps_;
        effects_.emplace_back(StartStep{assignment});
        return;
    }
    idle_alarm_.reset();
    const auto most_restarts = options_.policy.max_restarts() + assignment.plan().free_restarts();
    is_last_attempt_ = assignment.plan().restarts() >= most_restarts;
    if (const auto restarts = assignment.plan().restarts(); std::exchange(restarts_, restarts) != restarts) {
        effects_.emplace_back(
            Tell{fmt::format("starting the {} again: restart {} of at most {}",
                             options_.policy.held() ? "script" : "program", restarts, most_restarts)});
        last_failure_.reset();
        if (options_.policy.held()) {
            effects_.emplace_back(Order::end_daemons);
        }
    }
    ++open_steps_;
    effects_.emplace_back(StartStep{assignment});
    // Most programs never spawn, and one that has is likely to do so again.
    if (outlasts_steps() || assignment.plan().root() != 0) {
        sandbox_is_due_ = true;
        shares_machine_ = std::cmp_greater(assignment.ranks_on_machine(), assignment.slots_size());
        effects_.emplace_back(SetAlarm{Alarm::next_sandbox, time_for_ranks_to_start});
    }
}

/// A held job answers only for its script, and a job that may restart only for the last start of its own program.
void NodeLife::note_outcome(const StepOutcome& outcome) {
    if (outcome.kind == v1::SCRIPT) {
        last_failure_ = outcome.failure;
    }
    if (options_.policy.held() || outcome.kind == v1::CHECK ||
        (outcome.is_spawned && (!outcome.was_ready || outcome.may_fail_alone || outlasts_steps()))) {
        return;
    }
    was_warned_ = outcome.was_warned;
    has_done_its_part_ = !was_warned_;
    if (outlasts_steps() || !last_failure_) {
        last_failure_ = outcome.failure;
    }
}

/// The server may just have given this job a spawned step, so it is the server that says when the job is done.
void NodeLife::await_release() {
    takes_steps_ = !last_failure_ && !was_told_to_end_;
    // A job with room for spawned ranks stays for as long as the other jobs run. So does one that was warned, since it
    // has to exit with the run's failure.
    if (options_.slots == options_.ranks && !was_warned_) {
        idle_alarm_ = Alarm::release;
        effects_.emplace_back(SetAlarm{Alarm::release, timeout_after_success});
    }
}

void NodeLife::await_restart(const v1::Failure& failure) {
    effects_.emplace_back(Tell{describe(failure) + "; this job keeps its host, in case the program can start again"});
    if (options_.timeout_ms != 0) {
        idle_alarm_ = Alarm::restart;
        effects_.emplace_back(SetAlarm{Alarm::restart, std::chrono::milliseconds(options_.timeout_ms)});
    }
}

void NodeLife::note_own_failure(const v1::Failure& failure) {
    takes_steps_ = false;
    own_failure_ = own_failure_.value_or(failure);
    effects_.emplace_back(FailSteps{failure});
}

/// Goes on to the next phase if there is nothing left to wait for in this one.
void NodeLife::advance() {
    if (phase_ == Phase::joining && own_failure_) {
        const auto signal = own_failure_->signal();
        exit_with(exit_status_of(*own_failure_),
                  signal != 0 ? "stopped waiting because of " + describe_signal(signal) : describe(*own_failure_));
    } else if (phase_ == Phase::serving && !takes_steps_ && open_steps_ == 0) {
        cause_ = own_failure_ ? own_failure_ : last_failure_;
        // If this failure ends the group, the server gets a moment to say which job's failure came first.
        if (cause_ && !group_end_ && !(own_failure_ && outlasts_steps())) {
            phase_ = Phase::awaiting_group_end;
            effects_.emplace_back(SetAlarm{Alarm::leaving, timeout_after_failure});
        } else {
            leave();
        }
    } else if (phase_ == Phase::awaiting_group_end && group_end_) {
        leave();
    }
}

void NodeLife::stop_waiting() {
    if (phase_ == Phase::awaiting_group_end) {
        leave();
    } else if (phase_ == Phase::leaving) {
        exit_with(0, "could not tell the server that this job has finished");
    }
}

void NodeLife::leave() {
    phase_ = Phase::leaving;
    Send send;
    send.request.mutable_leave_group()->set_group_id(group_id_);
    if (cause_) {
        *send.request.mutable_leave_group()->mutable_cause() = *cause_;
    }
    effects_.emplace_back(std::move(send));

    const auto end = group_end_.value_or(v1::Reply{});
    const bool group_has_finished = group_end_ && !end.has_error();
    if (end.error().code() == v1::Error::GROUP_FAILED) {
        effects_.emplace_back(Tell{end.error().message()});
        exit_with(exit_status_of(end.error().failure()), pointer_to_why(options_.group));
    } else if (end.error().code() == v1::Error::GROUP_ENDED && !own_failure_) {
        // Only the scheduler reads the status of a submitted job, and it would record any other as a failure. A user's
        // own script would take 0 for the end of the work.
        exit_with(options_.is_submitted ? 0 : 1, end.error().message());
    } else if (cause_ && (own_failure_ || !group_has_finished)) {
        exit_with(exit_status_of(*cause_), describe(*cause_));
    } else if (end.has_error() && !has_done_its_part_) {
        exit_with(1, end.error().message());
    } else {
        if (cause_ && !options_.policy.until().empty()) {
            effects_.emplace_back(Tell{describe(*cause_) + ", but --until says that the work is done"});
        }
        effects_.emplace_back(SetAlarm{Alarm::leaving, server_is_away_ || was_told_to_end_ ? timeout_after_failure
                                                                                           : timeout_after_success});
    }
}

void NodeLife::exit_with(int status, std::string reason) {
    phase_ = Phase::over;
    exit_status_ = status;
    effects_.emplace_back(Tell{std::move(reason)});
}

} // namespace rdv::launch
