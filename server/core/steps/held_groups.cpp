#include "server/core/steps/held_groups.h"

#include <fmt/core.h>

#include "server/core/groups/group_records.h"
#include "server/core/groups/group_status.h"
#include "server/core/steps/room.h"
#include "support/text.h"

namespace rdv::core {
namespace {

v1::Hosts hosts_of(const Group& group) {
    auto members = group.places;
    std::stable_partition(members.begin(), members.end(),
                          [&](const Member* member) { return group.runs_script(*member); });
    v1::Hosts hosts;
    for (const auto* member : members) {
        if (group.is_active(*member)) {
            auto& host = *hosts.add_hosts();
            host.set_name(member->client.host());
            host.set_slots(member->slots());
        }
    }
    return hosts;
}

Refusal not_held(const std::string& name) {
    return {v1::Error::INVALID, fmt::format("group {} runs a program of its own; only a group of `rdv hold` or "
                                            "`rdv submit --hold` takes steps and can be released",
                                            in_quotes(name))};
}

} // namespace

std::string HeldGroups::why_unsatisfiable(const std::string& name, const Group* group, const v1::Order& order) const {
    // The slots of jobs that have not yet come are known only if the group was submitted.
    const auto* submission = submissions_.open_for(name);
    const bool knows_slots = submission != nullptr && submission->slots_per_member() != 0 &&
                             (group == nullptr || group->has_submission(submission->id()));
    if (group == nullptr && !knows_slots) {
        return "";
    }
    if (group != nullptr && group->completed_ms != 0) {
        for (const auto& host : order.hosts()) {
            const auto is_there = [&](const Member* one) { return group->is_active(*one) && is_on(*one, host.name()); };
            if (std::ranges::none_of(group->places, is_there)) {
                return no_member_on(*group, host.name());
            }
        }
    }
    const std::uint64_t unknown_jobs = group == nullptr         ? submission->members()
                                       : group->seats_at_once() ? group->terms.jobs - group->places.size()
                                                                : 0;
    const auto on_each =
        std::min(knows_slots && order.kind() == v1::RANKS ? submission->slots_per_member() : UINT32_MAX,
                 order.ranks_per_member() == 0 ? limits::group_ranks : order.ranks_per_member());
    // No job that comes from now on is of use to a script that is ending.
    const auto room = group == nullptr            ? unknown_jobs * on_each
                      : group->script_is_ending() ? capacity_for(order, usable_members(*group))
                                                  : capacity_for(order, group->places) + unknown_jobs * on_each;
    if (ranks_in(order) <= room) {
        return "";
    }
    return fmt::format("the step needs {}, and group {} has only {}{}{}; ask for fewer ranks, or hold more slots",
                       counted(ranks_in(order), "slot"), in_quotes(name), room,
                       order.ranks_per_member() == 0 ? "" : fmt::format(" at {} a job", order.ranks_per_member()),
                       order.hosts().empty() && order.members() == 0 ? "" : " on the hosts that it may use");
}

void HeldGroups::check_that_it_may_come(const std::string& name, bool awaits_next) const {
    const auto* gathering = admissions_.policy_of_gathering(name);
    const auto* submission = submissions_.open_for(name);
    if ((gathering != nullptr && !gathering->held()) || (submission != nullptr && !submission->held())) {
        throw not_held(name);
    }
    if (const auto& earlier = groups_.named(name); !awaits_next && gathering == nullptr && submission == nullptr &&
                                                   !earlier.empty() && earlier.back()->is_held()) {
        const auto& last = *earlier.back();
        throw last.failure ? refusal_for(title_of(last), *last.failure)
                           : Refusal(v1::Error::GROUP_ENDED,
                                     fmt::format("{} was released {} ago; hold its hosts again", title_of(last),
                                                 format_duration(context_.now() - from_ms(last.ended_ms))));
    }
}

void HeldGroups::start_step(const v1::Request& request) {
    const auto& start = request.start_step();
    const auto& name = start.group();
    check_order(start.order());
    if (auto* group = groups_.running(name)) {
        take_early_orders(*group);
        take_order(*group, id_of(request), start.order());
        return;
    }
    check_that_it_may_come(name, start.await_next());
    if (const auto reason = why_unsatisfiable(name, nullptr, start.order()); !reason.empty()) {
        throw Refusal(v1::Error::LIMIT, reason);
    }
    const std::tuple key{name, calls_.made_at(request), id_of(request)};
    early_orders_.emplace(key, start.order());
    calls_.park(request, {.describe =
                              [this, name](bool) {
                                  return fmt::format("the {} of group {}",
                                                     admissions_.is_gathering(name) ? "other jobs" : "first job",
                                                     in_quotes(name));
                              },
                          .withdraw = [this, key](auto, const auto&) { early_orders_.erase(key); }});
}

void HeldGroups::await_hosts(const v1::Request& request) {
    const auto& name = request.await_hosts().group();
    if (auto* group = groups_.running(name); group == nullptr) {
        check_that_it_may_come(name, /*awaits_next=*/false);
    } else if (!group->is_held()) {
        throw not_held(name);
    } else {
        groups_.changed(*group);
    }
    const std::pair key{name, id_of(request)};
    awaiting_hosts_.emplace(key, request.await_hosts());
    calls_.park(request, {.describe = [name](bool) { return "all jobs of group " + in_quotes(name); },
                          .withdraw = [this, key](auto, const auto&) { awaiting_hosts_.erase(key); }});
}

void HeldGroups::tell_hosts(const Group& group, bool has_them) {
    auto next = awaiting_hosts_.lower_bound({group.name, {}});
    if (next == awaiting_hosts_.end() || next->first.first != group.name) {
        return;
    }
    v1::Reply reply;
    auto& hosts = *reply.mutable_hosts() = has_them ? hosts_of(group) : v1::Hosts{};
    hosts.set_fingerprint(fingerprint(hosts.SerializeAsString()));
    const auto body = to_body(reply);
    while (next != awaiting_hosts_.end() && next->first.first == group.name) {
        const bool is_due = next->second.has_known() ? next->second.known() != hosts.fingerprint() : has_them;
        if (is_due) {
            calls_.answer(next->first.second, body);
        }
        next = is_due ? awaiting_hosts_.erase(next) : std::next(next);
    }
}

void HeldGroups::refuse_hosts(const std::string& name, const Refusal& refusal) {
    for (auto next = awaiting_hosts_.lower_bound({name, {}});
         next != awaiting_hosts_.end() && next->first.first == name; next = awaiting_hosts_.erase(next)) {
        calls_.answer(next->first.second, refusal.body());
    }
}

void HeldGroups::take_early_orders(Group& group) {
    if (!group.is_held()) {
        refuse_hosts(group.name, not_held(group.name));
    }
    for (auto next = early_orders_.lower_bound({group.name, Time::min(), {}});
         next != early_orders_.end() && std::get<std::string>(next->first) == group.name;
         next = early_orders_.erase(next)) {
        const auto call = std::get<CallId>(next->first);
        try {
            take_order(group, call, next->second);
        } catch (const Refusal& refusal) {
            calls_.answer_once(call, refusal.body());
        }
    }
}

void HeldGroups::group_ended(const Group& group) {
    if (group.failure) {
        refuse_early_orders(group.name, refusal_for(title_of(group), *group.failure));
    }
    refuse_hosts(group.name, {v1::Error::GROUP_ENDED, title_of(group) + " has ended"});
}

void HeldGroups::submission_ended(const std::string& name) {
    refuse_early_orders(name, {v1::Error::GROUP_ENDED, fmt::format("no job is left for group {}", in_quotes(name))});
}

void HeldGroups::refuse_early_orders(const std::string& name, const Refusal& refusal) {
    refuse_hosts(name, refusal);
    for (auto next = early_orders_.lower_bound({name, Time::min(), {}});
         next != early_orders_.end() && std::get<std::string>(next->first) == name; next = early_orders_.erase(next)) {
        calls_.answer_once(std::get<CallId>(next->first), refusal.body());
    }
}

void HeldGroups::take_order(Group& group, CallId call, const v1::Order& order) {
    if (!group.is_held()) {
        throw not_held(group.name);
    }
    if (group.is_closed()) {
        throw Refusal(v1::Error::GROUP_ENDED, title_of(group) + " has been released, and takes no more steps");
    }
    if (const auto reason = why_unsatisfiable(group.name, &group, order); !reason.empty()) {
        throw Refusal(v1::Error::LIMIT, reason);
    }
    group.idle_since_ms = 0;
    v1::Reply reply;
    *reply.mutable_step() = status_of(steps_.enqueue(group, order, call.lease));
    calls_.answer_once(call, to_body(reply));
}

void HeldGroups::release(const v1::Request& request) {
    const auto& name = request.release_group().name();
    auto* group = groups_.running(name);
    if (const auto id = request.release_group().group_id(); id != 0 && (group == nullptr || group->id != id)) {
        throw Refusal(v1::Error::NOT_FOUND, fmt::format("that group {} has ended", in_quotes(name)));
    }
    if (const auto* submission = submissions_.open_for(name);
        submission != nullptr && submission->held() && !admissions_.is_active(name)) {
        admissions_.cancel_group_of(
            v1::Submission(*submission),
            cancellation_by(leases_.client(request.lease()), "it was released before any of its jobs had come"));
        submissions_.cancel_all(name);
        calls_.answer_once(id_of(request), success_body(), Delivery::Kind::acknowledgement);
        return;
    }
    if (const auto* gathering = admissions_.policy_of_gathering(name); gathering != nullptr && gathering->held()) {
        admissions_.fail_group(
            name, {},
            cancellation_by(leases_.client(request.lease()), "it was released before its script had started"));
        submissions_.cancel_all(name);
        calls_.answer_once(id_of(request), success_body(), Delivery::Kind::acknowledgement);
        return;
    }
    if (!admissions_.is_active(name) && submissions_.open_for(name) == nullptr) {
        throw Refusal(v1::Error::NOT_FOUND, fmt::format("no group {} is held", in_quotes(name)));
    }
    if (group == nullptr || !group->is_held()) {
        throw not_held(name);
    }
    v1::Reply reply;
    *reply.mutable_status()->add_groups() = status_of(*group, Detail::summary);
    if (!std::exchange(group->released, true) && request.release_group().has_cause()) {
        group->release_cause = as_reported(request.release_group().cause());
    }
    group->restart_due = false;
    save(context_.journal, *group);
    groups_.changed(*group);
    calls_.answer_once(id_of(request), to_body(reply), Delivery::Kind::acknowledgement);
}

void HeldGroups::review(Group& group) {
    members_.dismiss_those_out_of_time(group);
    const auto complete_at = group.complete_at();
    const bool is_complete = complete_at && context_.now() >= *complete_at;
    if (complete_at && !is_complete) {
        groups_.review_at(group, *complete_at);
    }
    auto* script = group.attempt();
    if (is_complete && group.completed_ms == 0) {
        group.completed_ms = to_ms(context_.now());
        save(context_.journal, group);
        if (group.script_runs()) {
            steps_.start_clock(group, *script);
        }
    }
    tell_hosts(group, is_complete || group.script_is_ending());
    if (!group.queued_steps.empty()) {
        start_queued_steps(group, is_complete);
    }
    if (script != nullptr) {
        review_script(group, *script);
    } else if (group.is_drained() && !group.terms.policy.has_script()) {
        group.release_cause ? groups_.fail(group, *group.release_cause) : groups_.finish(group);
    } else if (!group.terms.policy.has_script()) {
        watch_idleness(group, is_complete);
    }
}

void HeldGroups::review_script(Group& group, Step& script) {
    steps_.end_if_over(group, script);
    if (script.has_ended() && !group.restart_due && (group.released || group.terms.policy.until().empty())) {
        const auto cause = script.failure ? script.failure : group.release_cause;
        cause ? groups_.fail(group, *cause) : groups_.finish(group);
        return;
    }
    for (const auto* member : group.places) {
        if (group.is_active(*member) && group.is_done_with(*member)) {
            steps_.wake(group, member->lease);
        }
    }
}

std::vector<Member*> HeldGroups::usable_members(const Group& group) const {
    const auto need = to_duration(group.terms.policy.need_ms());
    std::vector<Member*> members;
    for (auto* member : group.places) {
        const bool lacks_time =
            need != Duration{} && member->deadline_ms != 0 && from_ms(member->deadline_ms) - need <= context_.now();
        const bool is_fit = member->interrupted_by == 0 && (!lacks_time || group.script_needs(*member));
        if (group.is_active(*member) && (is_fit || group.script_is_ending()) && leases_.stream_of(member->lease) != 0) {
            members.push_back(member);
        }
    }
    return members;
}

void HeldGroups::start_queued_steps(Group& group, bool is_complete) {
    const auto members = usable_members(group);
    const bool has_all =
        group.script_is_ending() || (is_complete && members.size() == group.active && !admissions_.is_seating(group));
    const bool has_no_job_left = group.is_closed() && group.active == 0 && !admissions_.is_seating(group);
    auto& passed_over = passed_over_[group.id];
    Supply supply{{}, group.places.size(), has_all, has_no_job_left};
    std::ranges::transform(members, std::back_inserter(supply.members), &Member::number);
    if (passed_over.supply != supply) {
        passed_over = {std::move(supply)};
    }
    for (auto next = group.queued_steps.upper_bound({0, passed_over.through}); next != group.queued_steps.end();) {
        const auto [line, number] = *next++;
        auto& step = group.steps.at(number);
        const auto& order = step.plan.order();
        const auto room = capacity_for(order, members);
        const std::uint64_t ranks = step.ranks == 0 ? room : step.ranks;
        if (has_no_job_left) {
            steps_.fail(group, step, failure_of(v1::Failure::CANCELLED, "its group was released with no job left"));
            continue;
        }
        // Later steps may overtake a step that waits for more jobs to come, but not one that waits for busy slots to be
        // freed.
        if (ranks == 0 || (step.ranks == 0 ? !has_all : ranks > room)) {
            if (const auto reason = why_unsatisfiable(group.name, &group, order); !reason.empty()) {
                steps_.fail(group, step, failure_of(v1::Failure::CANCELLED, reason));
            }
            passed_over.through = line == 0 ? number : passed_over.through;
        } else if (const auto shares = find_room(members, order, ranks); shares.empty()) {
            next = group.queued_steps.upper_bound({line, UINT64_MAX});
        } else {
            steps_.start(group, step, shares);
        }
    }
}

void HeldGroups::watch_idleness(Group& group, bool is_complete) {
    // A group that has lost its first member may never become complete.
    const auto first = group.members.find(0);
    const bool may_idle_out =
        group.may_idle_out || is_complete || first == group.members.end() || !group.is_active(first->second);
    const bool is_idle = may_idle_out && group.unended_steps == 0;
    if (may_idle_out != group.may_idle_out || (is_idle && group.idle_since_ms == 0)) {
        group.may_idle_out = may_idle_out;
        note_time(group.idle_since_ms, is_idle, context_.now());
        save(context_.journal, group);
    }
    const auto limit = to_duration(group.terms.policy.idle_exit_ms());
    if (!is_idle || limit == Duration{}) {
        return;
    }
    // After a restart of the server, give clients time to repeat the orders that they made while it was down.
    const auto due = std::max(from_ms(group.idle_since_ms) + limit,
                              group.restored ? std::min(context_.started + limit, context_.returns_by) : Time{});
    const auto& loss = group.places.front()->loss;
    if (context_.now() < due) {
        groups_.review_at(group, due);
    } else if (group.active == 0 && loss) {
        groups_.fail(group, *loss);
    } else {
        groups_.finish(group, fmt::format(" after {} without a step", format_duration(limit)));
    }
}

} // namespace rdv::core
