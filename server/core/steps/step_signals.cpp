// The signals that a step is sent, and what happens to it as its time runs out.
#include <fmt/core.h>

#include "server/core/groups/group_records.h"
#include "server/core/steps/steps.h"
#include "support/text.h"

namespace rdv::core {
namespace {

constexpr std::size_t kept_signals = 16;

} // namespace

void Steps::send_signal(Group& group, Step& step, int signal, const std::string& why) {
    const auto send = [&](Step& one) {
        ++one.signal_count;
        one.signals.push_back(signal);
        if (one.signals.size() > kept_signals) {
            one.signals.erase(one.signals.begin());
        }
        publish(group, one);
    };
    history_.record(v1::Event::STEP_SIGNALLED, group.name,
                    fmt::format("{} is sent {} {}", title_of(group, step), signal_name(signal), why));
    send(step);
    for (const auto number : step.spawned) {
        send(group.steps.at(number));
    }
}

void Steps::limit_to_stretch(const Group& group, Step& step) const {
    if (group.terms.policy.stretch_ms() == 0 || group.script_is_ending() || step.is_check() ||
        (step.is_script() && group.completed_ms == 0)) {
        return;
    }
    const auto end_ms =
        step.is_spawned() ? entries_.at(step.root).step->plan.deadline_ms() : group.end_of_stretch(context_.now());
    if (earlier_of(step.plan.deadline_ms(), end_ms) == end_ms) {
        step.plan.set_deadline_ms(end_ms);
        step.cutoff_ms = step.is_spawned() ? 0 : end_ms;
    }
}

void Steps::start_clock(Group& group, Step& script) {
    limit_to_stretch(group, script);
    save(context_.journal, group, script);
    save_plan(context_.journal, group, script);
    watch_deadline(group, script);
}

void Steps::watch_deadline(Group& group, Step& step) {
    if (step.failure || step.is_spawned() || step.is_check()) {
        return;
    }
    const auto& policy = group.terms.policy;
    const auto deadline = from_ms(step.plan.deadline_ms());
    const auto warning_due = deadline - to_duration(policy.warn_ms());
    // A step that starts after its warning was due would get it before it had a handler, or anything to save.
    if (policy.warn_signal() == 0 || step.plan.deadline_ms() == 0 || from_ms(step.started_ms) >= warning_due ||
        step.warned || (policy.warns_script() && !step.is_script())) {
        await_cutoff(group, step);
        return;
    }
    entries_.at(step.id).deadline = context_.agenda.at(warning_due, [this, &group, &step, deadline] {
        if (!step.is_exiting()) {
            warn(group, step,
                 format_duration(std::max(deadline - context_.now(), Duration{})) + " before its deadline");
        }
        await_cutoff(group, step);
    });
}

void Steps::await_cutoff(Group& group, Step& step) {
    if (step.cutoff_ms == 0) {
        return;
    }
    entries_.at(step.id).deadline = context_.agenda.at(from_ms(step.cutoff_ms), [this, &group, &step] {
        const auto allowed = format_duration(to_duration(group.terms.policy.warn_ms()));
        step.warned_early ? fail_after_warning(group, step, fmt::format("its {} to save were over", allowed))
                          : fail_for_time(group, step, end_of_time(group));
    });
}

void Steps::warn(Group& group, Step& step, const std::string& why) {
    step.warned = true;
    for (const auto number : step.spawned) {
        group.steps.at(number).warned = true;
    }
    send_signal(group, step, group.terms.policy.warn_signal(), why);
}

void Steps::warn_early(Group& group, Step& step, const std::string& why) {
    step.warned_early = true;
    step.cutoff_ms = to_ms(context_.now() + to_duration(group.terms.policy.warn_ms()));
    warn(group, step, why);
    for (auto& [number, other] : group.steps) {
        if (step.is_script() && !group.terms.policy.warns_script() && other.state() == Step::State::running &&
            !other.warned) {
            other.warned_early = true;
            warn(group, other, why);
        }
    }
    await_cutoff(group, step);
}

/// A program that saves its state on the warning has not finished its work, and has not failed at it either, whatever
/// its exit status says.
void Steps::fail_after_warning(Group& group, Step& step, const std::string& how) {
    fail_for_time(group, step, end_after_warning(group, how, step.warned_early));
}

void Steps::note_missed_deadline(Group& group, const Step& step) {
    group.missed_deadline_ms = std::max<std::int64_t>(step.plan.deadline_ms(), 1);
    save(context_.journal, group);
}

void Steps::fail_for_time(Group& group, Step& step, const v1::Failure& cause) {
    note_missed_deadline(group, step);
    fail_or_restart(group, step, cause);
}

} // namespace rdv::core
