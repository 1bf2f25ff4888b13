#include "server/core/groups/group_status.h"

#include "server/core/groups/roster.h"
#include "server/core/steps/silence.h"
#include "status/failure.h"

namespace rdv::core {
namespace {

v1::Member::State shown_state(const Member& member) {
    switch (member.state) {
    case Member::State::waiting:
        return v1::Member::WAITING;
    case Member::State::running:
        return member.contact == Member::Contact::heard ? v1::Member::RUNNING : v1::Member::UNREACHABLE;
    case Member::State::left:
        return v1::Member::LEFT;
    default:
        return v1::Member::FAILED;
    }
}

/// Merges `progress` into the status. Fields that `progress` has not set keep their values.
template <typename Status> void show_progress(Status& status, const Progress& progress, Detail detail) {
    if (detail == Detail::ranks && !progress.ranks.empty()) {
        status.mutable_ranks()->Assign(progress.ranks.begin(), progress.ranks.end());
    }
    status.set_staged_ms(earlier_of(status.staged_ms(), progress.staged_ms));
    status.set_wired_up_ms(earlier_of(status.wired_up_ms(), progress.wired_up_ms));
    status.set_exiting_ms(earlier_of(status.exiting_ms(), progress.exiting_ms));
}

void show_parts(v1::StepStatus& status, const Step& step, Detail detail) {
    for (const auto& part : step.parts) {
        auto& shown = *status.add_parts();
        shown.set_host(part.host);
        shown.set_member(part.member);
        shown.set_first_rank(part.first_rank);
        shown.set_rank_count(static_cast<std::uint32_t>(part.slots.size()));
        shown.set_done_ms(part.done_ms);
        show_progress(shown, part.progress, detail);
    }
}

void show_members(v1::GroupStatus& status, const Group& group, Detail detail) {
    for (const auto* member : group.places) {
        auto& shown = *status.add_members() = status_of(*member);
        shown.set_is_idle(group.terms.has_policy && group.is_active(*member) &&
                          member->open_parts.size() == (group.runs_script(*member) ? 1U : 0U));
        show_progress(shown, member->progress, detail);
    }
    for (const auto& [number, member] : group.members) {
        if (detail != Detail::summary && !member.position) {
            *status.add_former_members() = status_of(member);
        }
    }
    if (group.attempt() == nullptr || group.is_held()) {
        return;
    }
    // In a group of `rdv run`, a member's progress is that of its part in the last attempt.
    for (const auto& part : group.attempt()->parts) {
        const auto member = group.members.find(part.member);
        if (const auto position = member == group.members.end() ? std::nullopt : member->second.position) {
            show_progress(*status.mutable_members(static_cast<int>(*position)), part.progress, detail);
        }
    }
}

} // namespace

v1::Member status_of(const Member& member) {
    v1::Member status;
    *status.mutable_client() = member.client;
    *status.mutable_job() = member.job;
    status.set_state(shown_state(member));
    status.set_arrived_ms(member.arrived_ms);
    status.set_seated_ms(member.seated_ms);
    status.set_left_ms(member.left_ms);
    status.set_deadline_ms(member.deadline_ms);
    status.set_interrupted_by(member.interrupted_by);
    status.set_interrupted_ms(member.interrupted_ms);
    status.set_notice(member.notice);
    status.set_number(member.number);
    status.set_gave_way(member.gave_way());
    return status;
}

v1::GroupStatus status_of(const std::string& name, const Terms& terms) {
    v1::GroupStatus status;
    status.set_name(name);
    status.set_jobs(terms.jobs);
    status.set_min_jobs(terms.min_jobs);
    status.set_last_call_ms(static_cast<std::uint64_t>(terms.last_call.count()));
    status.set_growable(terms.growable);
    if (terms.has_policy) {
        *status.mutable_policy() = terms.policy;
    }
    return status;
}

v1::GroupStatus status_of(const Group& group, Detail detail, std::optional<Time> now) {
    auto status = status_of(group.name, group.terms);
    status.set_id(group.id);
    status.set_state(group.is_running() ? v1::GroupStatus::RUNNING : v1::GroupStatus::FINISHED);
    if (group.failure) {
        status.set_state(v1::GroupStatus::FAILED);
        status.set_failure(rdv::describe(*group.failure));
        *status.mutable_cause() = *group.failure;
    }
    status.set_began_ms(group.began_ms);
    status.set_sealed_ms(group.sealed_ms);
    status.set_ended_ms(group.ended_ms);
    status.mutable_submissions()->Assign(group.submissions.begin(), group.submissions.end());
    status.set_restarts(group.restarts);
    status.set_free_restarts(group.free_restarts);
    if (group.is_running() && group.takes_replacements() && !group.is_drained()) {
        const std::size_t places = group.seats_at_once() ? group.terms.jobs : group.places.size();
        status.set_vacancies(static_cast<std::uint32_t>(places - group.active));
    }
    status.set_deadline_ms(group.deadline_ms());
    if (now && group.restart_due && from_ms(group.restart_at_ms) > *now) {
        status.set_restart_at_ms(group.restart_at_ms);
    }
    show_members(status, group, detail);
    for (const auto& [number, step] : group.steps) {
        if (step.is_check()) {
            status.set_checking_since_ms(step.has_ended() ? 0 : step.started_ms);
            continue;
        }
        auto& shown = *(step.is_script() ? status.add_scripts() : status.add_steps()) = status_of(step);
        if (group.is_running() && step.state() == Step::State::finished && group.awaits_check_of(step)) {
            shown.set_state(v1::StepStatus::RUNNING);
            shown.clear_ended_ms();
        }
        if (now && !step.is_spawned() && step.state() == Step::State::running &&
            confirmed_silence_ms(group, step) > 0) {
            shown.set_silent_ms(static_cast<std::uint64_t>(std::max<std::int64_t>(to_ms(*now) - step.alive_ms, 0)));
        }
        if (detail == Detail::ranks || (detail == Detail::jobs && step.failure)) {
            show_parts(shown, step, detail);
            *shown.mutable_evidence() = step.evidence;
        }
    }
    return status;
}

v1::StepStatus status_of(const Step& step) {
    constexpr std::array states{v1::StepStatus::QUEUED, v1::StepStatus::RUNNING, v1::StepStatus::ENDING,
                                v1::StepStatus::FINISHED, v1::StepStatus::FAILED};
    v1::StepStatus status;
    status.set_id(step.id);
    status.set_number(step.is_script() ? 0 : step.number);
    status.set_kind(step.kind);
    status.set_state(states.at(static_cast<std::size_t>(step.state())));
    status.set_revision(step.revision);
    status.set_program(step.program);
    status.set_ranks(step.ranks);
    status.set_restarts(step.restarts);
    status.set_ordered_ms(step.ordered_ms);
    status.set_started_ms(step.started_ms);
    status.set_ended_ms(step.ended_ms);
    status.set_failed_ms(step.failed_ms);
    if (step.failure) {
        *status.mutable_failure() = *step.failure;
    }
    status.set_parent(step.parent);
    status.set_root(step.root);
    status.set_ready(step.ready);
    status.set_warned(step.warned);
    status.mutable_lost_ranks()->Assign(step.lost_ranks.begin(), step.lost_ranks.end());
    status.mutable_losses()->Assign(step.losses.begin(), step.losses.end());
    status.set_loss_count(step.loss_count);
    status.set_signal_count(step.signal_count);
    status.mutable_signals()->Assign(step.signals.begin(), step.signals.end());
    status.set_part_count(static_cast<std::uint32_t>(step.parts.size()));
    return status;
}

v1::Seat seat_in(const Group& group) {
    v1::Seat seat;
    seat.set_group_id(group.id);
    seat.set_deadline_ms(group.deadline_ms());
    // A held group seats its jobs one by one, and each step's plan has what its own hosts share.
    if (!group.is_held()) {
        *seat.mutable_ambiguous_addresses() = ambiguous_addresses(group.places);
    }
    if (!group.terms.has_policy) {
        for (const auto* member : group.places) {
            extend_layout(*seat.mutable_layout(), member->job.ranks());
        }
    }
    return seat;
}

} // namespace rdv::core
