#include "server/core/steps/plan.h"

#include <bit>

#include "server/core/groups/roster.h"

namespace rdv::core {
namespace {

constexpr std::size_t most_listed_hosts = 1024;

const std::string& machine_of(const Member& member) {
    return member.job.machine().empty() ? member.client.host() : member.job.machine();
}

/// The `count` lowest free slots of the member, from `first` on.
std::vector<std::uint32_t> lowest_free_slots(const Member& member, std::uint32_t first, std::uint32_t count) {
    std::set<std::uint32_t> busy;
    for (const auto& [sequence, open] : member.open_parts) {
        const auto& part = open.step->parts[open.index];
        for (std::uint32_t rank = 0; open.step->kind == v1::RANKS && rank < part.slots.size(); ++rank) {
            if (!open.step->lost_ranks.contains(part.first_rank + rank)) {
                busy.insert(part.slots[rank]);
            }
        }
    }
    std::vector<std::uint32_t> slots;
    for (std::uint32_t slot = first; slots.size() < count; ++slot) {
        if (!busy.contains(slot)) {
            slots.push_back(slot);
        }
    }
    return slots;
}

/// Serializes Assignment.tenants for the members of one machine. It is empty if they outnumber their CPUs, which also
/// bounds the size of each member's reply.
std::string serialized_tenants(const std::vector<const Member*>& members) {
    std::string all_cpus;
    v1::Reply reply;
    for (const auto* member : members) {
        const auto& job = member->job;
        all_cpus.resize(std::max(all_cpus.size(), job.cpus().size()));
        std::ranges::transform(job.cpus(), all_cpus, all_cpus.begin(), std::bit_or<char>());
        auto& tenant = *reply.mutable_assignment()->add_tenants();
        tenant.set_cpus(job.cpus());
        tenant.set_slots(member->slots());
        tenant.set_cpus_per_slot(job.cpus_per_slot());
        *tenant.mutable_devices() = job.devices();
    }
    std::size_t count = 0;
    for (const char byte : all_cpus) {
        count += static_cast<std::size_t>(std::popcount(static_cast<unsigned char>(byte)));
    }
    return members.size() <= count ? reply.SerializeAsString() : "";
}

} // namespace

std::uint64_t ranks_in(const v1::Order& order) {
    std::uint64_t ranks = 0;
    for (const auto& app : order.apps()) {
        ranks += app.ranks();
    }
    return ranks;
}

void check_order(const v1::Order& order) {
    const auto& apps = order.apps();
    const bool needs_numbers = apps.size() > 1 || order.parent() != 0;
    if (apps.empty() || (needs_numbers && std::ranges::count(apps, 0U, &v1::App::ranks) > 0)) {
        throw Refusal(v1::Error::INVALID, "a step needs a program, and each of several needs its number of ranks");
    }
    if (order.kind() == v1::SCRIPT || order.kind() == v1::CHECK || !v1::StepKind_IsValid(order.kind())) {
        throw Refusal(v1::Error::INVALID, "a client cannot order a step of this kind");
    }
    for (const auto& app : apps) {
        check_limit("the length of a program's name in bytes", app.program().size(), limits::label_bytes);
    }
    check_limit("the number of the step's ranks", ranks_in(order), limits::group_ranks);
    check_limit("the size of the step's command and environment in bytes", order.ByteSizeLong(), limits::value_bytes);
}

std::uint32_t busy_slots(const Member& member, std::uint32_t below_depth) {
    std::size_t busy = 0;
    for (const auto& [sequence, open] : member.open_parts) {
        if (const auto& order = open.step->plan.order(); order.kind() == v1::RANKS && order.depth() < below_depth) {
            busy += order.is_exclusive()
                        ? member.slots()
                        : open.step->ranks_left_in(open.step->parts[open.index]) * std::max(order.slots_per_rank(), 1U);
        }
    }
    return static_cast<std::uint32_t>(busy);
}

void lay_out(const Group& group, Step& step, const std::vector<Share>& shares) {
    std::map<std::string_view, std::uint32_t> ranks_on;
    for (const auto& [member, ranks] : shares) {
        ranks_on[machine_of(*member)] += ranks;
    }
    for (const auto& [number, member] : group.members) {
        if (!member.open_parts.empty()) {
            ranks_on[machine_of(member)] += busy_slots(member);
        }
    }

    // The step's ranks may spawn onto any of these, and must then reach it.
    std::vector<Member*> members;
    std::uint64_t universe = 0;
    for (auto* member : group.places) {
        if (group.is_active(*member)) {
            members.push_back(member);
            universe += member->slots();
        }
    }

    auto& plan = step.plan;
    plan.set_root(step.root);
    plan.set_universe(static_cast<std::uint32_t>(std::min<std::uint64_t>(universe, limits::group_ranks)));
    plan.set_step_id(step.id);
    plan.set_sequence(group.steps_started);
    plan.set_restarts(group.is_held() ? group.restarts : step.restarts);
    plan.set_free_restarts(group.free_restarts);
    plan.set_is_in_grace(group.script_is_ending());
    *plan.mutable_ambiguous_addresses() = ambiguous_addresses(members);
    step.ranks = 0;
    std::map<const Member*, std::uint32_t> next_slot;
    for (const auto& [member, ranks] : shares) {
        if (shares.size() <= most_listed_hosts) {
            plan.add_hosts(member->client.host());
        }
        plan.add_part_sizes(ranks);
        plan.set_deadline_ms(earlier_of(plan.deadline_ms(), member->deadline_ms));
        step.parts.push_back({.member = member->number,
                              .host = member->client.host(),
                              .devices = {member->job.devices().begin(), member->job.devices().end()},
                              .first_rank = step.ranks,
                              .slots = lowest_free_slots(*member, next_slot[member], ranks),
                              .ranks_on_machine = ranks_on.at(machine_of(*member))});
        next_slot[member] = step.parts.back().slots.back() + 1;
        step.ranks += ranks;
    }
    if (plan.order().apps_size() == 1) {
        plan.mutable_order()->mutable_apps(0)->set_ranks(step.ranks);
    }
}

Assignments::Assignments(const Group& group, const Step& step) {
    v1::Reply reply;
    *reply.mutable_assignment()->mutable_plan() = step.plan;
    shared_ = to_body(reply);
    for (std::uint32_t index = 0; index < step.parts.size(); ++index) {
        if (!step.parts[index].devices.empty()) {
            with_devices_[step.parts[index].host].push_back(index);
        }
    }
    std::map<std::string_view, std::vector<const Member*>> machines;
    for (const auto& part : step.parts) {
        if (const auto member = group.members.find(part.member); member != group.members.end()) {
            machines.try_emplace(machine_of(member->second));
        }
    }
    for (const auto* member : group.places) {
        if (const auto machine = machines.find(machine_of(*member));
            machine != machines.end() && group.is_active(*member)) {
            machine->second.push_back(member);
        }
    }
    for (const auto& [machine, members] : machines) {
        for (std::uint32_t position = 0; position < members.size(); ++position) {
            tenancies_[members[position]->number] = {tenants_.size(), position};
        }
        tenants_.push_back(serialized_tenants(members));
    }
}

std::string Assignments::suffix(const Step& step, std::uint32_t index) const {
    const auto& part = step.parts.at(index);
    v1::Reply reply;
    auto& own = *reply.mutable_assignment();
    own.set_part(index);
    own.set_ranks_on_machine(part.ranks_on_machine);
    own.mutable_slots()->Assign(part.slots.begin(), part.slots.end());
    if (const auto found = with_devices_.find(part.host); found != with_devices_.end()) {
        for (const auto other : found->second) {
            auto& neighbor = *own.add_neighbors();
            neighbor.set_part(other);
            neighbor.mutable_devices()->Assign(step.parts[other].devices.begin(), step.parts[other].devices.end());
        }
    }
    const auto tenancy = tenancies_.find(part.member);
    if (tenancy == tenancies_.end()) {
        return reply.SerializeAsString();
    }
    own.set_tenant(tenancy->second.second);
    return reply.SerializeAsString() + tenants_[tenancy->second.first];
}

} // namespace rdv::core
