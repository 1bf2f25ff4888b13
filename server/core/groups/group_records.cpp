#include "server/core/groups/group_records.h"

#include <fmt/core.h>

#include "records.pb.h"

namespace rdv::core {
namespace {

std::string key_of(const Group& group) {
    return fmt::format("group/{:016x}", group.id);
}

std::string key_of(const Group& group, const Member& member) {
    return fmt::format("member/{:016x}/{:08x}", group.id, member.number);
}

std::string key_of(const Group& group, const Step& step) {
    return fmt::format("step/{:016x}/{:016x}", group.id, step.number);
}

std::string part_key(const Group& group, const Step& step, std::size_t index) {
    return fmt::format("{}/part/{:08x}", key_of(group, step), index);
}

std::string plan_key(const Group& group, const Step& step) {
    return key_of(group, step) + "/plan";
}

stored::Progress record_of(const Progress& progress) {
    stored::Progress record;
    record.mutable_ranks()->Assign(progress.ranks.begin(), progress.ranks.end());
    record.set_staged_ms(progress.staged_ms);
    record.set_wired_up_ms(progress.wired_up_ms);
    record.set_exiting_ms(progress.exiting_ms);
    return record;
}

Progress from_record(const stored::Progress& record) {
    return {
        {record.ranks().begin(), record.ranks().end()}, record.staged_ms(), record.wired_up_ms(), record.exiting_ms()};
}

template <typename Value> std::optional<Value> present_if(bool is_present, const Value& value) {
    return is_present ? std::optional(value) : std::nullopt;
}

Group from_record(const stored::Group& record) {
    const auto ended = record.has_failure() ? Group::State::failed : Group::State::finished;
    return {.id = record.id(),
            .name = record.name(),
            .terms = {record.jobs(), record.min_jobs(), to_duration(record.last_call_ms()), record.growable(),
                      record.has_policy(), record.policy()},
            .state = record.ended_ms() == 0 ? Group::State::running : ended,
            .began_ms = record.began_ms(),
            .sealed_ms = record.sealed_ms(),
            .ended_ms = record.ended_ms(),
            .failure = present_if(record.has_failure(), record.failure()),
            .submissions = {record.submissions().begin(), record.submissions().end()},
            .steps_ordered = record.steps_ordered(),
            .steps_started = record.steps_started(),
            .quorum_ms = record.quorum_ms(),
            .restarts = record.restarts(),
            .free_restarts = record.free_restarts(),
            .uncounted_run_ms = record.uncounted_run_ms(),
            .restart_due = record.restart_due(),
            .culprit = record.culprit(),
            .strikes = record.strikes(),
            .has_progressed = record.has_progressed(),
            .fruitless_attempts = record.fruitless_attempts(),
            .fruitless_ms = record.fruitless_ms(),
            .restart_at_ms = record.restart_at_ms(),
            .released = record.released(),
            .completed_ms = record.completed_ms(),
            .turned_away = record.turned_away(),
            .missed_deadline_ms = record.missed_deadline_ms(),
            .release_cause = present_if(record.has_release_cause(), record.release_cause()),
            .may_idle_out = record.may_idle_out(),
            .idle_since_ms = record.idle_since_ms(),
            .running_host_ms = record.running_host_ms(),
            .former_host_ms = record.former_host_ms(),
            .restored = true};
}

Member from_record(const stored::Member& record) {
    const auto gone = record.failed() ? Member::State::failed : Member::State::left;
    const auto silent = record.vanished() ? Member::Contact::vanished : Member::Contact::unreachable;
    return {.lease = record.lease(),
            .client = record.client(),
            .job = record.job(),
            .state = record.left_ms() == 0 ? Member::State::running : gone,
            .contact = record.unreachable() ? silent : Member::Contact::heard,
            .number = record.number(),
            .position = present_if(record.has_position(), record.position()),
            .arrived_ms = record.arrived_ms(),
            .seated_ms = record.seated_ms(),
            .left_ms = record.left_ms(),
            .deadline_ms = record.deadline_ms(),
            .progress = from_record(record.progress()),
            .interrupted_by = record.interrupted_by(),
            .loss = present_if(record.has_loss(), record.loss()),
            .interrupted_ms = record.interrupted_ms(),
            .notice = record.notice()};
}

Step from_record(const stored::Step& record) {
    return {.id = record.id(),
            .number = record.number(),
            .revision = record.revision(),
            .kind = record.kind(),
            .program = record.program(),
            .ranks = record.ranks(),
            .members = record.members(),
            .restarts = record.restarts(),
            .caller = record.caller(),
            .ordered_ms = record.ordered_ms(),
            .started_ms = record.started_ms(),
            .ended_ms = record.ended_ms(),
            .failure = present_if(record.has_failure(), record.failure()),
            .late_failure = present_if(record.has_late_failure(), record.late_failure()),
            .signal_count = record.signal_count(),
            .signals = {record.signals().begin(), record.signals().end()},
            .warned = record.warned(),
            .warned_early = record.warned_early(),
            .cutoff_ms = record.cutoff_ms(),
            .parent = record.parent(),
            .root = record.root(),
            .ready = record.ready(),
            .spawned_parts = record.spawned_parts(),
            .fails_alone = record.fails_alone(),
            .survives_losses = record.survives_losses(),
            .lost_ranks = {record.lost_ranks().begin(), record.lost_ranks().end()},
            .losses = {record.losses().begin(), record.losses().end()},
            .loss_count = record.loss_count(),
            .awaits_survivor = record.awaits_survivor(),
            .failed_ms = record.failed_ms(),
            .evidence = record.evidence()};
}

Part from_record(const stored::Part& record) {
    return {.member = record.member(),
            .host = record.host(),
            .devices = {record.devices().begin(), record.devices().end()},
            .first_rank = record.first_rank(),
            .slots = {record.slots().begin(), record.slots().end()},
            .ranks_on_machine = record.ranks_on_machine(),
            .progress = from_record(record.progress()),
            .done_ms = record.done_ms(),
            .ready = record.ready()};
}

stored::Record record_in(const Group& group) {
    stored::Record record;
    record.set_group_id(group.id);
    return record;
}

bool link_families(Group& group) {
    std::map<std::uint64_t, Step*> roots;
    for (auto& [number, step] : group.steps) {
        step.ready_parts = static_cast<std::size_t>(std::ranges::count(step.parts, true, &Part::ready));
        if (step.is_check()) {
            continue;
        }
        if (!step.is_spawned()) {
            roots[step.id] = &step;
            group.attempt_number = group.is_held() && !step.is_script() ? 0 : number;
        } else if (!step.has_ended()) {
            const auto root = roots.find(step.root);
            if (root == roots.end()) {
                return false;
            }
            root->second->spawned.insert(number);
        }
    }
    return true;
}

bool link_steps(Group& group) {
    for (auto& [number, step] : group.steps) {
        for (std::uint32_t index = 0; index < step.parts.size(); ++index) {
            const auto member = group.members.find(step.parts[index].member);
            if (const auto done_ms = step.parts[index].done_ms; done_ms != 0) {
                if (member != group.members.end()) {
                    member->second.counted_until_ms = std::max(member->second.counted_until_ms, done_ms);
                }
                continue;
            }
            if (member == group.members.end()) {
                return false;
            }
            member->second.open_parts[{step.plan.sequence(), index}] = {&step, index};
            ++step.open_parts;
            step.interrupted |= member->second.interrupted_by != 0;
        }
        if (!step.has_ended()) {
            ++group.unended_steps;
        } else if (step.caller == 0) {
            group.prunable_steps.emplace(step.ended_ms, number);
        }
        if (step.state() == Step::State::queued && step.is_spawned()) {
            group.queued_spawns.insert(number);
        } else if (step.state() == Step::State::queued) {
            group.queued_steps.insert(step.place_in_queue());
        }
    }
    return group.is_held() || !group.terms.has_policy || !group.is_running() || group.attempt() != nullptr;
}

} // namespace

void save(Journal& journal, const Group& group) {
    stored::Record record;
    auto& stored = *record.mutable_group();
    stored.set_id(group.id);
    stored.set_name(group.name);
    stored.set_jobs(group.terms.jobs);
    stored.set_min_jobs(group.terms.min_jobs);
    stored.set_last_call_ms(static_cast<std::uint64_t>(group.terms.last_call.count()));
    stored.set_growable(group.terms.growable);
    if (group.terms.has_policy) {
        *stored.mutable_policy() = group.terms.policy;
    }
    stored.set_began_ms(group.began_ms);
    stored.set_sealed_ms(group.sealed_ms);
    stored.set_ended_ms(group.ended_ms);
    if (group.failure) {
        *stored.mutable_failure() = *group.failure;
    }
    stored.mutable_submissions()->Assign(group.submissions.begin(), group.submissions.end());
    stored.set_steps_ordered(group.steps_ordered);
    stored.set_steps_started(group.steps_started);
    stored.set_quorum_ms(group.quorum_ms);
    stored.set_restarts(group.restarts);
    stored.set_free_restarts(group.free_restarts);
    stored.set_uncounted_run_ms(group.uncounted_run_ms);
    stored.set_completed_ms(group.completed_ms);
    stored.set_turned_away(group.turned_away);
    stored.set_restart_due(group.restart_due);
    stored.set_culprit(group.culprit);
    stored.set_strikes(group.strikes);
    stored.set_has_progressed(group.has_progressed);
    stored.set_fruitless_attempts(group.fruitless_attempts);
    stored.set_fruitless_ms(group.fruitless_ms);
    stored.set_restart_at_ms(group.restart_at_ms);
    stored.set_missed_deadline_ms(group.missed_deadline_ms);
    stored.set_released(group.released);
    if (group.release_cause) {
        *stored.mutable_release_cause() = *group.release_cause;
    }
    stored.set_may_idle_out(group.may_idle_out);
    stored.set_idle_since_ms(group.idle_since_ms);
    stored.set_running_host_ms(group.running_host_ms);
    stored.set_former_host_ms(group.former_host_ms);
    journal.put(key_of(group), record);
}

void save(Journal& journal, const Group& group, const Member& member) {
    auto record = record_in(group);
    auto& stored = *record.mutable_member();
    stored.set_number(member.number);
    if (member.position) {
        stored.set_position(*member.position);
    }
    stored.set_lease(member.lease);
    *stored.mutable_client() = member.client;
    *stored.mutable_job() = member.job;
    stored.set_arrived_ms(member.arrived_ms);
    stored.set_seated_ms(member.seated_ms);
    stored.set_left_ms(member.left_ms);
    stored.set_failed(member.state == Member::State::failed);
    stored.set_unreachable(member.contact != Member::Contact::heard);
    stored.set_vanished(member.contact == Member::Contact::vanished);
    stored.set_deadline_ms(member.deadline_ms);
    *stored.mutable_progress() = record_of(member.progress);
    stored.set_interrupted_by(member.interrupted_by);
    stored.set_interrupted_ms(member.interrupted_ms);
    stored.set_notice(member.notice);
    if (member.loss) {
        *stored.mutable_loss() = *member.loss;
    }
    journal.put(key_of(group, member), record);
}

void save(Journal& journal, const Group& group, const Step& step) {
    auto record = record_in(group);
    auto& stored = *record.mutable_step();
    stored.set_id(step.id);
    stored.set_number(step.number);
    stored.set_revision(step.revision);
    stored.set_program(step.program);
    stored.set_kind(step.kind);
    stored.set_ranks(step.ranks);
    stored.set_members(step.members);
    stored.set_restarts(step.restarts);
    stored.set_caller(step.caller);
    stored.set_ordered_ms(step.ordered_ms);
    stored.set_started_ms(step.started_ms);
    stored.set_ended_ms(step.ended_ms);
    if (step.failure) {
        *stored.mutable_failure() = *step.failure;
    }
    if (step.late_failure) {
        *stored.mutable_late_failure() = *step.late_failure;
    }
    stored.set_signal_count(step.signal_count);
    stored.mutable_signals()->Assign(step.signals.begin(), step.signals.end());
    stored.set_warned(step.warned);
    stored.set_warned_early(step.warned_early);
    stored.set_cutoff_ms(step.cutoff_ms);
    stored.set_parent(step.parent);
    stored.set_root(step.root);
    stored.set_ready(step.ready);
    stored.set_spawned_parts(step.spawned_parts);
    stored.set_fails_alone(step.fails_alone);
    stored.set_survives_losses(step.survives_losses);
    stored.mutable_lost_ranks()->Assign(step.lost_ranks.begin(), step.lost_ranks.end());
    stored.mutable_losses()->Assign(step.losses.begin(), step.losses.end());
    stored.set_loss_count(step.loss_count);
    stored.set_awaits_survivor(step.awaits_survivor);
    stored.set_failed_ms(step.failed_ms);
    if (step.evidence.ByteSizeLong() > 0) {
        *stored.mutable_evidence() = step.evidence;
    }
    journal.put(key_of(group, step), record);
}

void save_part(Journal& journal, const Group& group, const Step& step, std::size_t index) {
    const auto& part = step.parts.at(index);
    auto record = record_in(group);
    auto& stored = *record.mutable_part();
    stored.set_member(part.member);
    stored.set_host(part.host);
    stored.mutable_devices()->Assign(part.devices.begin(), part.devices.end());
    stored.set_first_rank(part.first_rank);
    stored.mutable_slots()->Assign(part.slots.begin(), part.slots.end());
    stored.set_ranks_on_machine(part.ranks_on_machine);
    *stored.mutable_progress() = record_of(part.progress);
    stored.set_done_ms(part.done_ms);
    stored.set_ready(part.ready);
    journal.put(part_key(group, step, index), record);
}

void save_plan(Journal& journal, const Group& group, const Step& step) {
    if (step.has_ended()) {
        journal.erase(plan_key(group, step));
        return;
    }
    auto record = record_in(group);
    *record.mutable_plan() = step.plan;
    journal.put(plan_key(group, step), record);
}

void erase(Journal& journal, const Group& group) {
    journal.erase(key_of(group));
    for (const auto& [number, member] : group.members) {
        erase(journal, group, member);
    }
    for (const auto& [number, step] : group.steps) {
        erase(journal, group, step);
    }
}

void erase(Journal& journal, const Group& group, const Member& member) {
    journal.erase(key_of(group, member));
}

void erase(Journal& journal, const Group& group, const Step& step) {
    journal.erase(key_of(group, step));
    journal.erase(plan_key(group, step));
    for (std::size_t index = 0; index < step.parts.size(); ++index) {
        journal.erase(part_key(group, step, index));
    }
}

bool load(std::map<std::uint64_t, Group>& groups, const stored::Record& record) {
    if (record.has_group()) {
        return groups.emplace(record.group().id(), from_record(record.group())).second;
    }
    const auto found = groups.find(record.group_id());
    if (found == groups.end()) {
        return false;
    }
    auto& group = found->second;
    if (record.has_member()) {
        return group.members.emplace(record.member().number(), from_record(record.member())).second;
    }
    if (record.has_step()) {
        return group.steps.emplace(record.step().number(), from_record(record.step())).second;
    }
    if (group.steps.empty()) {
        return false;
    }
    auto& step = group.steps.rbegin()->second;
    if (record.has_part()) {
        step.parts.push_back(from_record(record.part()));
    } else {
        step.plan = record.plan();
    }
    return record.has_part() || record.has_plan();
}

bool finish_loading(Group& group) {
    std::map<std::uint32_t, Member*> by_position;
    for (auto& [number, member] : group.members) {
        group.by_lease[member.lease] = &member;
        group.active += group.is_active(member) ? 1U : 0U;
        if (member.position && !by_position.emplace(*member.position, &member).second) {
            return false;
        }
    }
    for (const auto& [position, member] : by_position) {
        if (position != group.places.size()) {
            return false;
        }
        group.places.push_back(member);
    }
    return link_families(group) && link_steps(group);
}

} // namespace rdv::core
