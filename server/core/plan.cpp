#include "server/core/plan.h"

#include <bit>

#include "server/core/roster.h"

namespace rdv::core {
namespace {

constexpr std::size_t most_listed_hosts = 1024;

const std::string& machine_of(const Member& member) {
    return member.job.machine().empty() ? member.client.host() : member.job.machine();
}

std::vector<std::uint32_t> lowest_free_slots(const Member& member, std::uint32_t count) {
    std::set<std::uint32_t> busy;
    for (const auto& [sequence, open] : member.open_parts) {
        const auto& slots = open.step->parts[open.index].slots;
        busy.insert(slots.begin(), slots.end());
    }
    std::vector<std::uint32_t> slots;
    for (std::uint32_t slot = 0; slots.size() < count; ++slot) {
        if (!busy.contains(slot)) {
            slots.push_back(slot);
        }
    }
    return slots;
}

/// Empty where members outnumber their CPUs, which also bounds what each of them is sent.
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

std::uint32_t busy_slots(const Member& member) {
    std::size_t busy = 0;
    for (const auto& [sequence, open] : member.open_parts) {
        busy += open.step->parts[open.index].slots.size();
    }
    return static_cast<std::uint32_t>(busy);
}

void lay_out(const Group& group, Step& step, const std::vector<Share>& shares) {
    std::map<std::string_view, std::uint32_t> ranks_on;
    std::vector<Member*> members;
    for (const auto& [member, ranks] : shares) {
        ranks_on[machine_of(*member)] += ranks;
        members.push_back(member);
    }
    for (const auto& [number, member] : group.members) {
        if (!member.open_parts.empty()) {
            ranks_on[machine_of(member)] += busy_slots(member);
        }
    }

    auto& plan = step.plan;
    plan.set_step_id(step.id);
    plan.set_sequence(group.steps_started);
    plan.set_restarts(step.restarts);
    *plan.mutable_ambiguous_addresses() = ambiguous_addresses(members);
    step.ranks = 0;
    for (const auto& [member, ranks] : shares) {
        if (shares.size() <= most_listed_hosts) {
            plan.add_hosts(member->client.host());
        }
        extend_layout(*plan.mutable_layout(), ranks);
        plan.set_deadline_ms(earlier_of(plan.deadline_ms(), member->deadline_ms));
        step.parts.push_back({.member = member->number,
                              .host = member->client.host(),
                              .devices = {member->job.devices().begin(), member->job.devices().end()},
                              .first_rank = step.ranks,
                              .slots = lowest_free_slots(*member, ranks),
                              .ranks_on_machine = ranks_on.at(machine_of(*member))});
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
