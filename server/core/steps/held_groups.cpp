#include "server/core/steps/held_groups.h"

#include <list>
#include <numeric>

#include <fmt/core.h>

#include "server/core/groups/group_records.h"
#include "server/core/groups/group_status.h"
#include "support/text.h"

namespace rdv::core {
namespace {

std::uint32_t most_on_one_member(const v1::Order& order) {
    return order.ranks_per_member() == 0 ? limits::group_ranks : order.ranks_per_member();
}

std::uint64_t room_on(const std::vector<Member*>& members, const v1::Order& order) {
    std::uint64_t room = 0;
    for (const auto* member : members) {
        room += std::min(member->slots(), most_on_one_member(order));
    }
    return room;
}

/// Takes free slots from the members in their order. Empty if there are too few.
std::vector<Share> find_room(const std::vector<Member*>& members, const v1::Order& order, std::uint64_t ranks) {
    std::vector<Share> room;
    std::uint64_t total = 0;
    for (auto* member : members) {
        if (const auto free = std::min(free_slots(*member), most_on_one_member(order)); free > 0) {
            room.push_back({member, free});
            total += free;
        }
    }
    if (total < ranks) {
        return {};
    }
    std::vector<Share> shares(room.size());
    std::list<std::size_t> not_full(room.size());
    std::iota(not_full.begin(), not_full.end(), 0);
    for (auto next = not_full.begin(); ranks > 0; next = next == not_full.end() ? not_full.begin() : next) {
        auto& share = shares[*next];
        const auto taken =
            static_cast<std::uint32_t>(order.spread() ? 1 : std::min<std::uint64_t>(room[*next].ranks, ranks));
        share = {room[*next].member, share.ranks + taken};
        ranks -= taken;
        next = share.ranks == room[*next].ranks ? not_full.erase(next) : std::next(next);
    }
    std::erase_if(shares, [](const Share& share) { return share.ranks == 0; });
    return shares;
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
    const std::uint64_t unknown_jobs =
        group != nullptr ? group->terms.jobs - group->places.size() : submission->members();
    const auto room =
        (group != nullptr ? room_on(group->places, order) : 0) +
        unknown_jobs * std::min(knows_slots ? submission->slots_per_member() : UINT32_MAX, most_on_one_member(order));
    if (ranks_in(order) <= room) {
        return "";
    }
    return fmt::format("the step needs {}, and group {} has only {}{}; ask for fewer ranks, or hold more slots",
                       counted(ranks_in(order), "slot"), in_quotes(name), room,
                       order.ranks_per_member() == 0 ? "" : fmt::format(" at {} a job", order.ranks_per_member()));
}

void HeldGroups::start_step(const v1::Request& request) {
    const auto& start = request.start_step();
    const auto& name = start.group();
    check_order(start.order());
    if (admissions_.is_gathering(name)) {
        throw not_held(name);
    }
    if (auto* group = groups_.running(name)) {
        take_early_orders(*group);
        take_order(*group, id_of(request), start.order());
        return;
    }
    const auto* submission = submissions_.open_for(name);
    if (submission != nullptr && !submission->held()) {
        throw not_held(name);
    }
    if (const auto reason = why_unsatisfiable(name, nullptr, start.order()); !reason.empty()) {
        throw Refusal(v1::Error::LIMIT, reason);
    }
    if (const auto& earlier = groups_.named(name);
        !start.await_next() && submission == nullptr && !earlier.empty() && earlier.back()->is_held()) {
        const auto& last = *earlier.back();
        throw last.failure ? refusal_for(title_of(last), *last.failure)
                           : Refusal(v1::Error::GROUP_ENDED,
                                     fmt::format("{} was released {} ago; hold its hosts again", title_of(last),
                                                 format_duration(context_.now() - from_ms(last.ended_ms))));
    }
    const std::tuple key{name, calls_.made_at(request), id_of(request)};
    early_orders_.emplace(key, start.order());
    calls_.park(request, {.describe = [name](bool) { return "the first job of group " + in_quotes(name); },
                          .withdraw = [this, key](auto, const auto&) { early_orders_.erase(key); }});
}

void HeldGroups::take_early_orders(Group& group) {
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
}

void HeldGroups::submission_ended(const std::string& name) {
    refuse_early_orders(name, {v1::Error::GROUP_ENDED, fmt::format("no job is left for group {}", in_quotes(name))});
}

void HeldGroups::refuse_early_orders(const std::string& name, const Refusal& refusal) {
    for (auto next = early_orders_.lower_bound({name, Time::min(), {}});
         next != early_orders_.end() && std::get<std::string>(next->first) == name; next = early_orders_.erase(next)) {
        calls_.answer_once(std::get<CallId>(next->first), refusal.body());
    }
}

void HeldGroups::take_order(Group& group, CallId call, const v1::Order& order) {
    if (!group.is_held()) {
        throw not_held(group.name);
    }
    if (group.released) {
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
    if (!admissions_.is_active(name) && submissions_.open_for(name) == nullptr) {
        throw Refusal(v1::Error::NOT_FOUND, fmt::format("no group {} is held", in_quotes(name)));
    }
    if (group == nullptr || !group->is_held()) {
        throw not_held(name);
    }
    v1::Reply reply;
    *reply.mutable_status()->add_groups() = status_of(*group, false);
    const auto* caller = group->member_with(request.lease());
    const bool is_scripts_end = caller != nullptr && group->runs_script(*caller);
    group->script_has_ended |= is_scripts_end;
    if ((!std::exchange(group->released, true) || is_scripts_end) && request.release_group().has_cause()) {
        group->release_cause = as_reported(request.release_group().cause());
    } else if (is_scripts_end && group->missed_deadline_ms != 0) {
        // The script has passed over the status of a step that rdv cut short, as `mpirun ... | tee` does.
        group->release_cause = end_after_warning(*group, "");
    }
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
    if (is_complete && group.completed_ms == 0) {
        group.completed_ms = to_ms(context_.now());
        save(context_.journal, group);
    }
    if (const auto end_ms = group.end_of_stretch(context_.now()); end_ms != 0 && group.script_runs()) {
        if (context_.now() >= from_ms(end_ms)) {
            groups_.fail(group, end_of_time(group));
            return;
        }
        groups_.review_at(group, from_ms(end_ms));
    }
    if (!group.queued_steps.empty()) {
        start_queued_steps(group, is_complete);
    }
    if (group.is_drained() && group.script_runs()) {
        // Only the script can tell whether the work is done, but it needs the other hosts no more.
        steps_.wake_all(group);
    } else if (group.is_drained()) {
        group.release_cause ? groups_.fail(group, *group.release_cause) : groups_.finish(group);
    } else if (!group.terms.policy.has_script()) {
        watch_idleness(group, is_complete);
    }
}

std::vector<Member*> HeldGroups::usable_members(const Group& group) const {
    const auto need = to_duration(group.terms.policy.need_ms());
    std::vector<Member*> members;
    for (auto* member : group.places) {
        const bool lacks_time =
            need != Duration{} && member->deadline_ms != 0 && from_ms(member->deadline_ms) - need <= context_.now();
        if (group.is_active(*member) && member->interrupted_by == 0 && (!lacks_time || group.runs_script(*member)) &&
            leases_.stream_of(member->lease) != 0) {
            members.push_back(member);
        }
    }
    return members;
}

void HeldGroups::start_queued_steps(Group& group, bool is_complete) {
    const auto members = usable_members(group);
    const bool has_all = is_complete && members.size() == group.active && !admissions_.is_seating(group);
    const bool has_no_job_left = group.released && group.active == 0 && !admissions_.is_seating(group);
    auto& passed_over = passed_over_[group.id];
    Supply supply{{}, group.places.size(), has_all, has_no_job_left};
    std::ranges::transform(members, std::back_inserter(supply.members), &Member::number);
    if (passed_over.supply != supply) {
        passed_over = {std::move(supply)};
    }
    for (auto next = group.queued_steps.upper_bound(passed_over.through); next != group.queued_steps.end();) {
        auto& step = group.steps.at(*next++);
        const auto& order = step.plan.order();
        const auto room = room_on(members, order);
        const std::uint64_t ranks = step.ranks == 0 ? room : step.ranks;
        if (has_no_job_left) {
            steps_.fail(group, step, failure_of(v1::Failure::CANCELLED, "its group was released with no job left"));
            continue;
        }
        // Later steps may overtake a step that waits for more jobs to come, but not one that waits for busy slots to be
        // freed.
        if (step.ranks == 0 ? !has_all : ranks > room) {
            if (const auto reason = why_unsatisfiable(group.name, &group, order); !reason.empty()) {
                steps_.fail(group, step, failure_of(v1::Failure::CANCELLED, reason));
            }
            passed_over.through = step.number;
        } else if (const auto shares = find_room(members, order, ranks); shares.empty()) {
            return;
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
                              group.restored ? context_.started + std::min(limit, context_.settings.lease) : Time{});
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
