// What follows when a rank or a member fails: which steps fail with it, and which go on without it.
#include <fmt/core.h>

#include "server/core/groups/group_records.h"
#include "server/core/steps/steps.h"
#include "status/failure.h"

namespace rdv::core {
namespace {

constexpr std::size_t kept_losses = 8;

v1::Failure as_seen_by_parent(const Step& step, v1::Failure cause) {
    if (step.is_spawned() && cause.has_rank()) {
        cause.set_spawned(step.program);
    }
    return cause;
}

} // namespace

Step& Steps::root_of(Step& step) const {
    return step.is_spawned() ? *entries_.at(step.root).step : step;
}

Step& Steps::parent_of(Step& step) const {
    const auto parent = entries_.find(step.parent);
    return parent == entries_.end() || parent->second.step->has_ended() ? root_of(step) : *parent->second.step;
}

Step& Steps::step_to_fail(Step& origin) const {
    auto* step = &origin;
    while (step->ready && !step->fails_alone) {
        step = &parent_of(*step);
    }
    return *step;
}

void Steps::fail(Group& group, Step& step, const v1::Failure& cause) {
    if (step.failure || step.has_ended()) {
        return;
    }
    auto& root = root_of(step);
    if (step.fails_alone && step.ready && !root.failure) {
        note_loss(group, root, cause.spawned().empty() ? as_seen_by_parent(step, cause) : cause);
    }
    // Parents come before their children here. A step that has yet to start ends at once, and leaves the set.
    const auto family = root.spawned;
    fail_alone(group, step, cause);
    for (const auto number : family) {
        auto& other = group.steps.at(number);
        if (root.failure || (!other.fails_alone && parent_of(other).failure)) {
            fail_alone(group, other, step.failure.value_or(cause));
        }
    }
    end_if_over(group, root);
}

void Steps::fail_alone(Group& group, Step& step, const v1::Failure& cause) {
    if (step.failure || step.has_ended()) {
        return;
    }
    std::vector<Member*> members;
    for (const auto& part : step.parts) {
        if (part.done_ms == 0) {
            members.push_back(&group.members.at(part.member));
        }
    }
    const auto refusal =
        refusal_for(title_of(group, step), step.failure.emplace(groups_.with_lost_contact(cause, group, members)));
    step.failed_ms = to_ms(context_.now());
    entries_.at(step.id).deadline = {};
    // Record no event if the group or the step's root has failed, since that failure has an event of its own.
    if (group.is_running() && !step.is_check() && !(step.is_spawned() && root_of(step).failure)) {
        history_.record(v1::Event::STEP_FAILED, group.name, refusal.what());
    }
    fences_.fail_private(step.id, refusal);
    is_over(group, step) ? end(group, step) : publish(group, step);
}

void Steps::restart_after(Group& group, Step& step, const v1::Failure& cause) {
    fail(group, step, cause);
    group.restart_due = true;
    group.strikes = 0;
    save(context_.journal, group);
    groups_.changed(group);
}

void Steps::fail_script(Group& group, const v1::Failure& cause) {
    auto& script = *group.attempt();
    const bool is_first = !script.failure;
    group.restarts_after(cause.kind()) ? restart_after(group, script, cause) : fail(group, script, cause);
    // A script that merely exits releases its group, whose other callers' steps may then finish.
    const bool has_exited = cause.kind() == v1::Failure::RANK_EXITED && !group.restart_due;
    for (auto& [number, step] : group.steps) {
        if (is_first && !has_exited) {
            fail(group, step, cause);
        }
    }
    groups_.changed(group);
}

void Steps::fail_or_restart(Group& group, Step& step, const v1::Failure& cause) {
    if (step.is_script()) {
        fail_script(group, cause);
    } else if (&step == group.attempt() && group.restarts_after(cause.kind())) {
        restart_after(group, step, cause);
    } else {
        fail(group, step, cause);
    }
}

void Steps::fail_finished_attempt(Group& group, const v1::Failure& cause) {
    auto& attempt = *group.attempt();
    attempt.failure = cause;
    attempt.failed_ms = to_ms(context_.now());
    history_.record(v1::Event::STEP_FAILED, group.name, refusal_for(title_of(group, attempt), cause).what());
    publish(group, attempt);
    group.restart_due = group.restarts_after(cause.kind());
    group.strikes = 0;
    save(context_.journal, group);
    groups_.changed(group);
}

bool Steps::can_do_without(const Group& group, const Member& member) const {
    const auto* run = group.attempt();
    return group.terms.policy.tolerance() != v1::TOLERATE_NOTHING && !group.is_held() && !run->failure &&
           std::ranges::all_of(member.open_parts, [&](const auto& entry) {
               auto& step = *entry.second.step;
               return step.can_lose_ranks() || &step_to_fail(step) != run;
           });
}

void Steps::fail_steps_on(Group& group, const Member& member, const v1::Failure& cause) {
    for (const auto& [place, open] : member.open_parts) {
        if (open.step->can_lose_ranks()) {
            auto whole_part = cause;
            whole_part.clear_rank();
            lose_ranks(group, *open.step, open.index, whole_part);
        } else {
            fail(group, step_to_fail(*open.step), cause);
        }
    }
}

void Steps::lose_ranks(Group& group, Step& step, std::uint32_t index, const v1::Failure& cause) {
    const auto& part = step.parts[index];
    const auto lost_before = step.lost_ranks.size();
    for (auto rank = part.first_rank; rank < part.first_rank + part.slots.size(); ++rank) {
        if (!cause.has_rank() || cause.rank() == rank) {
            step.lost_ranks.insert(rank);
        }
    }
    if (step.lost_ranks.size() == lost_before) {
        return;
    }
    auto& root = root_of(step);
    const auto loss = as_seen_by_parent(step, cause);
    root.awaits_survivor |= !step.fails_alone;
    note_loss(group, root, loss);
    history_.record(v1::Event::RANKS_LOST, group.name,
                    fmt::format("{} goes on: {}", title_of(group, root), rdv::describe(loss)));
    if (step.is_spawned()) {
        publish(group, step);
    }
    if (step.ranks_left_in(part) == 0) {
        fences_.excuse(step.id, index);
    }
    groups_.changed(group);
}

void Steps::note_loss(Group& group, Step& root, const v1::Failure& cause) {
    ++root.loss_count;
    root.losses.push_back(cause);
    if (root.losses.size() > kept_losses) {
        root.losses.erase(root.losses.begin());
    }
    publish(group, root);
}

void Steps::part_failed(Group& group, Step& origin, Member& member, const v1::Failure& reported) {
    auto& step = step_to_fail(origin);
    const auto cause = &step == &origin ? reported : as_seen_by_parent(origin, reported);
    if (step.failure || !group.is_running()) {
        return;
    }
    const bool is_own_end = step.is_script() ? group.terms.policy.needs_all_hosts() : cause.has_rank();
    if (was_cut_short(group, step) && (is_own_end || cause.kind() == v1::Failure::INTERRUPTED)) {
        fail_after_warning(group, step, rdv::describe(cause));
        return;
    }
    if (step.is_script()) {
        fail_script(group, cause);
        return;
    }
    if (group.is_held() || step.is_spawned() || step.is_check()) {
        fail(group, step, cause);
        // The script would see only a status, which it may pass over.
        if (cause.kind() == v1::Failure::STALLED && group.script_runs() && group.terms.policy.stall_ms() != 0) {
            fail_script(group, cause);
        }
        return;
    }
    // The member that reports a stall is no more to blame for it than any other.
    if (cause.kind() == v1::Failure::STALLED) {
        fail_or_restart(group, step, cause);
        return;
    }
    // A rank often fails because a job is being lost or preempted, which the server hears of later. Where
    // that would be restarted, the verdict waits until the step has ended.
    const bool may_go_on = cause.kind() != v1::Failure::CANCELLED &&
                           (group.restarts_after(cause.kind()) || group.restarts_after(v1::Failure::MEMBER_LOST) ||
                            group.restarts_after(v1::Failure::INTERRUPTED) || !group.terms.policy.until().empty());
    if (!may_go_on) {
        blame(group, member);
        groups_.fail(group, groups_.with_lost_contact(cause, group, group.places));
        return;
    }
    fail(group, step, cause);
    group.restart_due = group.restarts_after(cause.kind());
    group.strikes = group.culprit == member.number ? group.strikes + 1 : 1;
    group.culprit = member.number;
    save(context_.journal, group);
    groups_.changed(group);
}

void Steps::blame(Group& group, Member& member) {
    if (group.is_active(member)) {
        member.state = Member::State::failed;
        member.left_ms = to_ms(context_.now());
        save(context_.journal, group, member);
    }
}

} // namespace rdv::core
