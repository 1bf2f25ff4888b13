#include "server/core/groups/groups.h"

#include <fmt/core.h>

#include "server/core/groups/group_records.h"
#include "support/text.h"

namespace rdv::core {
namespace {

constexpr std::size_t most_ended_groups = 1024;
constexpr std::size_t most_ended_ranks = 1U << 18;

Body outcome_of(const Group& group) {
    return group.failure ? refusal_for(title_of(group), *group.failure).body() : success_body();
}

Refusal unknown_group() {
    return {v1::Error::NOT_FOUND, "the server does not know this group"};
}

} // namespace

std::uint64_t Groups::new_id() {
    // The revision makes it unique on this server, the time among servers that kept no state.
    const auto fresh = (static_cast<std::uint64_t>(to_ms(context_.started)) << 22U) + history_.revision();
    last_id_ = std::max(last_id_, fresh) + 1;
    return last_id_;
}

Group& Groups::create(const std::string& name, const Terms& terms) {
    const auto id = new_id();
    auto& group = groups_[id] = {.id = id, .name = name, .terms = terms, .sealed_ms = to_ms(context_.now())};
    entries_[id];
    by_name_[name].push_back(&group);
    return group;
}

void Groups::changed(Group& group) {
    review_at(group, context_.now());
}

void Groups::review_at(Group& group, Time time) {
    auto& entry = entries_.at(group.id);
    if (group.is_running() && (!entry.alarm.pending() || time < entry.review_due)) {
        entry.review_due = time;
        entry.alarm = context_.agenda.at(time, [this, &group] { observer_.review(group); });
    }
}

void Groups::finish(Group& group, const std::string& remark) {
    group.state = Group::State::finished;
    end(group, fmt::format("{} finished{}", title_of(group), remark));
}

void Groups::fail(Group& group, const v1::Failure& failure) {
    group.state = Group::State::failed;
    auto& cause = group.failure.emplace(failure);
    cause.set_advice(advice_after(group, cause.kind()));
    end(group, refusal_for(title_of(group), cause).what());
}

void Groups::end(Group& group, const std::string& text) {
    group.ended_ms = to_ms(context_.now());
    group.restart_due = false;
    group.active = 0;
    save(context_.journal, group);
    const auto body = outcome_of(group);
    for (const auto call : std::exchange(entries_.at(group.id).end_waiters, {})) {
        calls_.answer(call, body);
    }
    history_.record(group.failure ? v1::Event::GROUP_FAILED : v1::Event::GROUP_FINISHED, group.name, text);
    fences_.fail_private(group.id, group.failure ? refusal_for(title_of(group), *group.failure)
                                                 : Refusal(v1::Error::GROUP_FAILED, text));
    observer_.ended(group);
    remember(group);
}

void Groups::remember(Group& group) {
    auto& entry = entries_.at(group.id);
    entry.alarm = context_.agenda.at(from_ms(group.ended_ms) + remembered_for, [this, &group] { forget(group); });
    for (const auto& [number, step] : group.steps) {
        entry.ranks += step.parts.empty() ? 1 : step.ranks;
    }
    entry.ranks = std::max(entry.ranks, group.ranks());
    ended_.emplace(group.ended_ms, group.id);
    ended_ranks_ += entry.ranks;
    // Drop old groups later and not here, because a function further up the stack may still be using one of them.
    if (const auto oldest = ended_.begin()->second;
        oldest != group.id && (ended_.size() > most_ended_groups || ended_ranks_ > most_ended_ranks)) {
        trimming_ = context_.agenda.after({}, [this] {
            while (ended_.size() > 1 && (ended_.size() > most_ended_groups || ended_ranks_ > most_ended_ranks)) {
                forget(groups_.at(ended_.begin()->second));
            }
        });
    }
}

void Groups::forget(Group& group) {
    const auto id = group.id;
    observer_.forgotten(group);
    const auto entry = entries_.extract(id);
    ended_.erase({group.ended_ms, id});
    ended_ranks_ -= entry.mapped().ranks;
    for (const auto call : entry.mapped().end_waiters) {
        calls_.answer(call, unknown_group().body());
    }
    erase(context_.journal, group);
    auto& namesakes = by_name_.at(group.name);
    std::erase(namesakes, &group);
    if (namesakes.empty()) {
        by_name_.erase(group.name);
    }
    groups_.erase(id);
}

v1::Failure Groups::with_lost_contact(v1::Failure failure, const Group& group,
                                      const std::vector<Member*>& suspects) const {
    for (const auto* member : suspects) {
        if (group.is_active(*member) &&
            (member->contact != Member::Contact::heard || leases_.is_out_of_contact(member->lease))) {
            if (failure.out_of_contact() == 0) {
                failure.set_first_out_of_contact(describe(group, *member));
            }
            failure.set_out_of_contact(failure.out_of_contact() + 1);
        }
    }
    return failure;
}

void Groups::await_end(const v1::Request& request) {
    const auto& group = require(request.await_group_end().group_id());
    const auto call = id_of(request);
    if (!group.is_running()) {
        calls_.answer(call, outcome_of(group));
        return;
    }
    auto& waiters = entries_.at(group.id).end_waiters;
    waiters.insert(call);
    calls_.park(request, {.describe = [&group](bool) { return title_of(group) + " to end"; },
                          .withdraw = [&waiters, call](auto, const auto&) { waiters.erase(call); }});
}

void Groups::enter_fence(const v1::Request& request) {
    const auto* group = find(request.enter_fence().group_id());
    // The fences of a group that the server has forgotten go on working: its members may be well.
    if (group == nullptr) {
        fences_.enter(request, "");
        return;
    }
    if (group->failure) {
        throw refusal_for(title_of(*group), *group->failure);
    }
    if (const auto& places = group->places;
        request.enter_fence().size() == places.size() && group->active < places.size()) {
        const auto gone = std::ranges::find_if(places, [&](const Member* one) { return !group->is_active(*one); });
        throw Refusal(v1::Error::GROUP_FAILED, fmt::format("{} has left {}", describe(**gone), title_of(*group)));
    }
    fences_.enter(request, group->name);
}

Group* Groups::find(std::uint64_t id) {
    const auto found = groups_.find(id);
    return found == groups_.end() ? nullptr : &found->second;
}

Group& Groups::require(std::uint64_t id) {
    auto* group = find(id);
    if (group == nullptr) {
        throw unknown_group();
    }
    return *group;
}

Member& Groups::require_member(const Group& group, LeaseId lease) {
    auto* member = group.member_with(lease);
    if (member == nullptr) {
        throw Refusal(v1::Error::INVALID, "this client is no member of " + title_of(group));
    }
    return *member;
}

Group& Groups::require_running(std::uint64_t id, LeaseId lease) {
    auto& group = require(id);
    static_cast<void>(require_member(group, lease));
    if (group.failure) {
        throw refusal_for(title_of(group), *group.failure);
    }
    if (!group.is_running()) {
        throw Refusal(v1::Error::GROUP_ENDED, title_of(group) + " has finished");
    }
    return group;
}

Group* Groups::running(const std::string& name) const {
    const auto& groups = named(name);
    return !groups.empty() && groups.back()->is_running() ? groups.back() : nullptr;
}

const std::vector<Group*>& Groups::named(const std::string& name) const {
    static const std::vector<Group*> none;
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? none : found->second;
}

std::vector<const Group*> Groups::newest() const {
    std::vector<const Group*> groups;
    groups.reserve(by_name_.size());
    for (const auto& [name, namesakes] : by_name_) {
        groups.push_back(namesakes.back());
    }
    return groups;
}

void Groups::restore(std::map<std::uint64_t, Group> groups, const std::function<void(Group&)>& on_each) {
    groups_ = std::move(groups);
    for (auto& [id, group] : groups_) {
        if (!finish_loading(group)) {
            throw std::runtime_error(fmt::format("its records of {} are damaged", title_of(group)));
        }
        last_id_ = std::max({last_id_, id, group.steps.empty() ? 0 : group.steps.rbegin()->second.id});
        entries_[id];
        by_name_[group.name].push_back(&group);
        on_each(group);
        group.is_running() ? changed(group) : remember(group);
    }
    for (auto& [name, namesakes] : by_name_) {
        std::ranges::stable_sort(namesakes, {},
                                 [](const Group* group) { return std::pair(group->is_running(), group->ended_ms); });
    }
}

} // namespace rdv::core
