// How a step starts and ends. What makes it fail is in step_failures.cpp, the calls about steps are in step_calls.cpp,
// and signals and deadlines in step_signals.cpp.
#include "server/core/steps/steps.h"

#include <fmt/core.h>

#include "proto/steps.h"
#include "server/core/groups/group_records.h"
#include "server/core/groups/host_time.h"
#include "status/failure.h"
#include "support/text.h"

namespace rdv::core {
namespace {

/// Scripts and checks are numbered apart from the steps that users order.
constexpr std::uint64_t first_script_number = std::uint64_t{1} << 62U;
constexpr std::uint64_t first_check_number = std::uint64_t{1} << 61U;

std::size_t bytes_of(const Step& step) {
    // The plan is held twice: as a message, and serialized.
    return 2 * step.plan.ByteSizeLong() + step.parts.size() * sizeof(Part) + step.ranks * sizeof(std::uint32_t);
}

/// Whether the step's start and end are events of their own. For a group's only step, the group's events say the same.
bool has_own_events(const Group& group, const Step& step) {
    return !step.is_check() && (group.is_held() || group.terms.policy.max_restarts() > 0 || step.is_spawned());
}

} // namespace

Step& Steps::create(Group& group, std::uint64_t number) {
    auto& step = group.steps[number] = {.id = groups_.new_id(), .number = number, .ordered_ms = to_ms(context_.now())};
    entries_[step.id] = {&group, &step};
    ++group.unended_steps;
    return step;
}

Step& Steps::enqueue(Group& group, const v1::Order& order, LeaseId caller) {
    auto& step = create(group, ++group.steps_ordered);
    step.kind = order.kind();
    step.program = order.apps(0).program();
    step.ranks = static_cast<std::uint32_t>(ranks_in(order));
    *step.plan.mutable_order() = order;
    step.parent = order.parent();
    step.charge = context_.budget.charge(order.ByteSizeLong());
    step.caller = caller;
    hold_caller(step);
    if (step.is_spawned()) {
        auto& parent = *entries_.at(step.parent).step;
        auto& root = root_of(parent);
        step.root = root.id;
        step.restarts = root.restarts;
        root.spawned.insert(step.number);
        group.queued_spawns.insert(step.number);
    } else {
        group.queued_steps.insert(step.place_in_queue());
    }
    save(context_.journal, group);
    save(context_.journal, group, step);
    save_plan(context_.journal, group, step);
    history_.record(v1::Event::STEP_QUEUED, group.name,
                    fmt::format("{}, {}, was ordered by {}", title_of(group, step), in_quotes(step.program),
                                describe(leases_.client(caller))));
    groups_.changed(group);
    return step;
}

void Steps::start_script(Group& group) {
    const auto member = std::ranges::find_if(
        group.places, [&](const Member* one) { return group.is_active(*one) && one->job.has_script(); });
    auto& step = create(group, first_script_number + group.restarts);
    step.kind = v1::SCRIPT;
    step.restarts = group.restarts;
    step.members = static_cast<std::uint32_t>(group.active);
    group.attempt_number = step.number;
    group.missed_deadline_ms = 0;
    group.completed_ms = group.complete_at().value_or(Time::max()) <= context_.now() ? to_ms(context_.now()) : 0;
    if (member == group.places.end()) {
        save(context_.journal, group);
        fail(group, step, failure_of(v1::Failure::CANCELLED, "none of its jobs has the script"));
        return;
    }
    step.program = (*member)->client.program();
    step.plan.mutable_order()->set_kind(v1::SCRIPT);
    step.plan.set_deadline_ms(group.deadline_ms());
    start(group, step, {{*member, 1}});
}

void Steps::start_attempt(Group& group) {
    if (group.is_held()) {
        start_script(group);
        return;
    }
    auto& step = create(group, ++group.steps_ordered);
    step.program = group.places.front()->client.program();
    step.restarts = group.restarts;
    group.attempt_number = step.number;
    std::vector<Share> shares;
    shares.reserve(group.places.size());
    for (auto* member : group.places) {
        if (member->job.ranks() > 0) {
            shares.push_back({member, member->job.ranks()});
        }
    }
    if (shares.empty()) {
        save(context_.journal, group);
        fail(group, step, failure_of(v1::Failure::CANCELLED, "none of its jobs has a rank; give one of them -n 1"));
        return;
    }
    step.program = shares.front().member->client.program();
    start(group, step, shares);
}

void Steps::start_check(Group& group, Member& member) {
    auto& step = create(group, first_check_number + group.steps_started);
    step.kind = v1::CHECK;
    step.restarts = group.restarts;
    step.plan.mutable_order()->set_kind(v1::CHECK);
    start(group, step, {{&member, 1}});
}

const Step* Steps::last_check(const Group& group) {
    const auto beyond = group.steps.lower_bound(first_script_number);
    const auto* last = beyond == group.steps.begin() ? nullptr : &std::prev(beyond)->second;
    return last != nullptr && last->is_check() && last->restarts == group.restarts ? last : nullptr;
}

void Steps::start(Group& group, Step& step, const std::vector<Share>& shares) {
    group.queued_steps.erase(step.place_in_queue());
    if (group.queued_spawns.erase(step.number) > 0) {
        auto& root = root_of(step);
        step.plan.set_first_part(static_cast<std::uint32_t>(root.parts.size()) + root.spawned_parts);
        root.spawned_parts += static_cast<std::uint32_t>(shares.size());
        save(context_.journal, group, root);
    }
    ++group.steps_started;
    lay_out(group, step, shares);
    step.started_ms = to_ms(context_.now());
    limit_to_stretch(group, step);
    if (const auto deadline_ms = step.plan.deadline_ms();
        !group.terms.policy.needs_all_hosts() && !step.is_check() &&
        (deadline_ms == 0 || deadline_ms > group.missed_deadline_ms)) {
        group.missed_deadline_ms = 0;
    }
    note_life(group, step, step.started_ms);
    step.open_parts = shares.size();
    for (std::uint32_t index = 0; index < shares.size(); ++index) {
        shares[index].member->open_parts[{step.plan.sequence(), index}] = {&step, index};
        save_part(context_.journal, group, step, index);
    }
    save(context_.journal, group);
    save_plan(context_.journal, group, step);
    activate(group, step);
    if (has_own_events(group, step)) {
        history_.record(v1::Event::STEP_STARTED, group.name,
                        fmt::format("{} has started with {} on {}", title_of(group, step), counted(step.ranks, "rank"),
                                    counted(shares.size(), "job")));
    }
    publish(group, step);
    for (const auto& share : shares) {
        wake(group, share.member->lease);
    }
}

void Steps::activate(Group& group, Step& step) {
    auto& entry = entries_.at(step.id);
    entry.assignments = std::make_unique<Assignments>(group, step);
    step.charge = context_.budget.charge(bytes_of(step));
    for (std::uint32_t index = 0; index < step.parts.size(); ++index) {
        if (step.parts[index].done_ms == 0) {
            const auto lease = group.members.at(step.parts[index].member).lease;
            open_parts_.emplace(lease, step.id, index);
            leases_.expect(lease);
            leases_.reserve(lease_of_part(step.id, index), lease);
        }
    }
    watch_deadline(group, step);
}

void Steps::note_life(Group& group, Step& step, std::int64_t time_ms) {
    auto& root = watched_root_of(group, step);
    root.alive_ms = std::max(root.alive_ms, time_ms);
}

Step& Steps::watched_root_of(Group& group, Step& step) const {
    return step.kind == v1::SHELL && group.script_runs() ? *group.attempt() : root_of(step);
}

void Steps::part_is_ready(Group& group, Step& step, Part& part) {
    if (!std::exchange(part.ready, true) && ++step.ready_parts == step.parts.size() && !step.failure) {
        step.ready = true;
        publish(group, step);
    }
}

void Steps::close_parts(Group& group, Member& member) {
    while (!member.open_parts.empty()) {
        const auto open = member.open_parts.begin()->second;
        abandon_part(group, *open.step, open.index);
    }
}

void Steps::abandon_part(Group& group, Step& step, std::uint32_t index) {
    // A check that nobody has finished must not count as passed.
    if (step.is_check()) {
        fail(group, step, failure_of(v1::Failure::MEMBER_LOST, "its job has gone", step.parts[index].host));
    }
    close_part(group, step, index);
}

void Steps::close_part(Group& group, Step& step, std::uint32_t index) {
    auto& part = step.parts[index];
    auto& member = group.members.at(part.member);
    part.done_ms = to_ms(context_.now());
    save_part(context_.journal, group, step, index);
    count_running_time(group, member, context_.now());
    save(context_.journal, group);
    member.open_parts.erase({step.plan.sequence(), index});
    open_parts_.erase({member.lease, step.id, index});
    leases_.end_unless_open(lease_of_part(step.id, index), "has ended its ranks");
    if (group.is_held()) {
        groups_.changed(group);
    }
    note_life(group, step, part.done_ms);
    if (auto& root = root_of(step);
        root.awaits_survivor && !step.failure && !step.fails_alone && step.ranks_left_in(part) > 0) {
        root.awaits_survivor = false;
        save(context_.journal, group, root);
    }
    if (--step.open_parts > 0) {
        fences_.excuse(step.id, index);
        fences_.fail_private(step.id, departure_from(group, step, part), step.parts.size());
    }
    end_if_over(group, step);
    if (step.is_spawned()) {
        end_if_over(group, root_of(step));
    }
    if (group.is_held() && group.attempt() != nullptr) {
        end_if_over(group, *group.attempt());
    }
    if (!group.is_held() && group.is_done_with(member)) {
        group.attempt()->has_ended() ? wake_all(group) : wake(group, member.lease);
    }
}

bool Steps::is_over(const Group& group, const Step& step) {
    return step.open_parts == 0 && step.spawned.empty() && (!step.is_script() || group.unended_steps == 1);
}

bool Steps::was_cut_short(const Group& group, const Step& step) {
    if (step.is_script() && !group.terms.policy.warns_script()) {
        // The script may have passed over the status of such a step, as `mpirun ... | tee` does.
        return group.missed_deadline_ms != 0;
    }
    return step.warned && !step.is_spawned();
}

void Steps::end_if_over(Group& group, Step& step) {
    if (step.has_ended() || !is_over(group, step)) {
        return;
    }
    if (!step.failure && was_cut_short(group, step)) {
        fail_after_warning(group, step, "");
    } else if (!step.failure && step.awaits_survivor) {
        fail_or_restart(group, step, v1::Failure(step.losses.back()));
    } else if (!step.failure && step.is_spawned() && step.lost_ranks.size() == step.ranks) {
        step.fails_alone = true;
        fail_alone(group, step, failure_of(v1::Failure::MEMBER_LOST, "it has lost all its ranks"));
    } else if (!step.failure && step.late_failure) {
        fail(group, step, *step.late_failure);
    } else {
        end(group, step);
    }
}

void Steps::end(Group& group, Step& step) {
    auto& entry = entries_.at(step.id);
    entry.assignments.reset();
    entry.deadline = {};
    step.ended_ms = to_ms(context_.now());
    group.queued_steps.erase(step.place_in_queue());
    group.queued_spawns.erase(step.number);
    step.plan = {};
    if (step.is_check() || (!step.failure && !group.awaits_check_of(step))) {
        step.evidence.Clear();
    } else if (step.evidence.ByteSizeLong() > 0) {
        drop_old_evidence(group);
    }
    step.charge = step.caller == 0 ? Charge{} : context_.budget.charge(bytes_of(step));
    save_plan(context_.journal, group, step);
    --group.unended_steps;
    if (step.is_spawned()) {
        root_of(step).spawned.erase(step.number);
    }
    if (step.caller == 0) {
        group.prunable_steps.emplace(step.ended_ms, step.number);
    }
    if (!step.failure && has_own_events(group, step) && !group.awaits_check_of(step)) {
        history_.record(v1::Event::STEP_FINISHED, group.name, title_of(group, step) + " finished");
    }
    const auto refusal = end_of(group, step);
    fences_.fail_private(step.id, refusal);
    chunks_.end_step(step.id, refusal.body());
    publish(group, step);
    groups_.changed(group);
}

void Steps::drop_old_evidence(Group& group) {
    std::vector<Step*> failed;
    for (auto& [number, step] : group.steps) {
        if (step.has_ended() && step.evidence.ByteSizeLong() > 0) {
            failed.push_back(&step);
        }
    }
    if (failed.size() > steps_with_evidence) {
        auto& oldest = **std::ranges::min_element(failed, {}, &Step::ended_ms);
        oldest.evidence = {};
        save(context_.journal, group, oldest);
    }
}

void Steps::publish(Group& group, Step& step) {
    ++step.revision;
    save(context_.journal, group, step);
    answer_followers(group, step, std::exchange(entries_.at(step.id).followers, {}));
}

void Steps::hold_caller(Step& step) {
    callers_.emplace(step.caller, step.id);
    leases_.pin(step.caller);
}

void Steps::release_caller(Group& group, Step& step) {
    if (step.caller == 0) {
        return;
    }
    callers_.erase({step.caller, step.id});
    leases_.unpin(std::exchange(step.caller, 0));
    save(context_.journal, group, step);
    if (step.has_ended()) {
        step.charge = {};
        group.prunable_steps.emplace(step.ended_ms, step.number);
        groups_.changed(group);
    }
}

void Steps::prune_ended_steps(Group& group) {
    while (group.prunable_steps.size() > kept_steps) {
        // Drop the step that ended first, because its launchers have had the longest to hear of its end.
        auto oldest = group.prunable_steps.begin();
        std::advance(oldest, oldest->second == group.attempt_number ? 1 : 0);
        const auto number = group.prunable_steps.extract(oldest).value().second;
        auto& step = group.steps.at(number);
        drop(step);
        erase(context_.journal, group, step);
        group.steps.erase(number);
    }
}

void Steps::lease_ended(LeaseId lease, const std::string& how) {
    for (auto next = callers_.lower_bound({lease, 0}); next != callers_.end() && next->first == lease;
         next = callers_.lower_bound({lease, 0})) {
        const auto& entry = entries_.at(next->second);
        const auto& client = leases_.client(lease);
        release_caller(*entry.group, *entry.step);
        if (entry.step->ready) {
            continue;
        }
        fail(*entry.group, *entry.step,
             failure_of(v1::Failure::CANCELLED,
                        fmt::format("it was cancelled because {} {}",
                                    client.host().empty() ? "its caller" : describe(client), how)));
    }
    for (auto next = open_parts_.lower_bound({lease, 0, 0}); next != open_parts_.end() && std::get<0>(*next) == lease;
         next = open_parts_.lower_bound({lease, 0, 0})) {
        const auto& entry = entries_.at(std::get<1>(*next));
        abandon_part(*entry.group, *entry.step, std::get<2>(*next));
    }
}

std::set<Group*> Steps::groups_called_by(LeaseId lease) const {
    std::set<Group*> groups;
    for (auto next = callers_.lower_bound({lease, 0}); next != callers_.end() && next->first == lease; ++next) {
        groups.insert(entries_.at(next->second).group);
    }
    return groups;
}

void Steps::restore(Group& group) {
    for (auto& [number, step] : group.steps) {
        entries_[step.id] = {&group, &step};
        if (step.caller != 0) {
            leases_.expect(step.caller);
            hold_caller(step);
            step.charge = context_.budget.charge(bytes_of(step));
        }
        step.alive_ms = step.started_ms;
        if (step.open_parts > 0 || !step.spawned.empty()) {
            activate(group, step);
        }
    }
}

void Steps::group_ended(Group& group) {
    for (auto& [number, step] : group.steps) {
        if (group.failure) {
            fail(group, step, *group.failure);
        }
        release_caller(group, step);
    }
    wake_all(group);
}

void Steps::group_forgotten(Group& group) {
    for (auto& [number, step] : group.steps) {
        release_caller(group, step);
        for (std::uint32_t index = 0; index < step.parts.size(); ++index) {
            if (step.parts[index].done_ms == 0) {
                open_parts_.erase({group.members.at(step.parts[index].member).lease, step.id, index});
                leases_.end_unless_open(lease_of_part(step.id, index), "is gone");
            }
        }
        drop(step);
    }
    const auto body = error_body(v1::Error::NOT_FOUND, "the server does not know this group");
    for (auto next = awaiting_.lower_bound({group.id, {}}); next != awaiting_.end() && next->first.first == group.id;
         next = awaiting_.erase(next)) {
        calls_.answer(next->first.second, body);
    }
}

} // namespace rdv::core
