#include "server/core/groups/host_time.h"

namespace rdv::core {
namespace {

std::uint64_t time_held_since(std::int64_t since_ms, const Group& group, const Member& member, Time now) {
    const auto until = earlier_of(earlier_of(member.left_ms, group.ended_ms), to_ms(now));
    return static_cast<std::uint64_t>(std::max<std::int64_t>(until - since_ms, 0));
}

/// The member's running time that is not yet in the group's sum. Steps that overlap on a member count once.
std::uint64_t uncounted_running_time(const Group& group, const Member& member, Time now) {
    if (!group.terms.has_policy) {
        return time_held_since(member.seated_ms, group, member, now);
    }
    if (member.open_parts.empty()) {
        return 0;
    }
    const auto since_ms = std::max(member.open_parts.begin()->second.step->started_ms, member.counted_until_ms);
    return time_held_since(since_ms, group, member, now);
}

} // namespace

void count_running_time(Group& group, Member& member, Time now) {
    group.running_host_ms += uncounted_running_time(group, member, now);
    member.counted_until_ms = to_ms(now);
}

void count_former_member(Group& group, const Member& member, Time now) {
    group.running_host_ms += uncounted_running_time(group, member, now);
    group.former_host_ms += time_held_since(member.arrived_ms, group, member, now);
}

void show_host_time(v1::GroupStatus& status, const Group& group, Time now) {
    auto running = group.running_host_ms;
    auto held = group.former_host_ms;
    for (const auto& [number, member] : group.members) {
        running += uncounted_running_time(group, member, now);
        held += time_held_since(member.arrived_ms, group, member, now);
    }
    status.set_running_host_ms(running);
    status.set_waiting_host_ms(held - std::min(held, running));
}

void show_waiting_time(v1::GroupStatus& status, const Member& waiter, Time now) {
    status.set_waiting_host_ms(status.waiting_host_ms() + waited_ms(waiter, now));
}

std::uint64_t waited_ms(const Member& waiter, Time now) {
    return static_cast<std::uint64_t>(std::max<std::int64_t>(to_ms(now) - waiter.arrived_ms, 0));
}

} // namespace rdv::core
