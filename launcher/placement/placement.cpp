#include "launcher/placement/placement.h"

#include <fmt/core.h>

#include "batch/job.h"
#include "host/devices.h"
#include "launcher/placement/hardware.h"
#include "launcher/step/step_options.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

bool is_asked_for(const Binding& binding) {
    return (binding.bind_to || binding.cpus_per_rank != 0) && binding.unit() != BindTo::none;
}

std::uint64_t cpus_needed(const Binding& binding, std::uint32_t ranks) {
    return std::uint64_t{ranks} * std::max(binding.cpus_per_rank, 1U);
}

std::string lack_of_cpus(const Binding& binding, std::uint32_t ranks, const CpuSet& allowed) {
    const auto needed = cpus_needed(binding, ranks);
    return fmt::format("the ranks on {} are not bound: they need {}, {}", host_name(), counted(needed, "CPU"),
                       needed > allowed.size() ? fmt::format("and their job may use only {}", allowed.size())
                                               : "and the group's other ranks on that machine leave too few");
}

CpuSet near_device(const JobCpus& job, const std::string& device) {
    // CUDA takes the beginning of a UUID for all of it.
    const auto found = job.near_devices.lower_bound(device);
    const bool matches = found != job.near_devices.end() &&
                         (device.starts_with("GPU-") ? found->first.starts_with(device) : found->first == device);
    return matches ? found->second : CpuSet{};
}

/// The group's members on this machine, with the CPUs near each slot's GPU. Slots get GPUs in the same way as ranks.
std::vector<Tenant> tenants_in(const v1::Assignment& assignment, const JobCpus& job) {
    std::vector<Tenant> tenants;
    std::vector<DeviceList> slots;
    for (const auto& given : assignment.tenants()) {
        tenants.push_back({from_mask(given.cpus()), given.slots(), std::max(given.cpus_per_slot(), 1U)});
        const bool has_gpus = !given.devices().empty() && given.slots() <= tenants.back().allowed.size();
        tenants.back().near.resize(has_gpus && !job.near_devices.empty() ? given.slots() : 0);
        slots.insert(slots.end(), tenants.back().near.size(), {given.devices().begin(), given.devices().end()});
    }
    const auto choices = assign_devices(host_name(), slots, /*share=*/true);
    for (std::size_t slot = 0; auto& tenant : tenants) {
        for (auto& near : tenant.near) {
            near = near_device(job, slots[slot][choices[slot]]);
            ++slot;
        }
    }
    return tenants;
}

std::uint32_t threads_in(const Variables& variables) {
    const auto found = variables.find("OMP_NUM_THREADS");
    // OMP_NUM_THREADS may be a list with a count for each level of nesting. The first counts.
    const auto count = found == variables.end() ? 1 : parse_integer(found->second.substr(0, found->second.find(',')));
    return static_cast<std::uint32_t>(std::clamp<std::int64_t>(count.value_or(1), 1, Binding::most_cpus));
}

} // namespace

JobCpus::JobCpus() : topology(read_topology()), allowed(allowed_cpus()), near_devices(cpus_near_devices()) {}

void check_own_cpus(const Options& options) {
    const auto allowed = allowed_cpus();
    const auto binding = binding_of(options.step);
    if (!options.policy.held() && is_asked_for(binding) && cpus_needed(binding, options.ranks) > allowed.size()) {
        tell_user(lack_of_cpus(binding, options.ranks, allowed));
    }
}

Placement::Placement(JobCpus& job, const Binding& binding, const v1::Assignment& assignment, const JobSetting& setting,
                     const Variables& variables)
    : job_(job) {
    const auto ranks = setting.layout.ranks(setting.part);
    if (binding.unit() != BindTo::none && !setting.oversubscribed && !assignment.tenants().empty()) {
        const auto& own = assignment.tenants().at(static_cast<int>(assignment.tenant()));
        Demand demand{.binding = binding, .ranks = ranks, .slots = own.slots(), .threads = threads_in(variables)};
        for (const auto device : setting.devices) {
            demand.near.push_back(near_device(job, own.devices().at(static_cast<int>(device))));
        }
        const auto portion = portion_of(job.topology, tenants_in(assignment, job), assignment.tenant());
        ranks_ = place_ranks(job.topology, portion, job.busy, demand);
    }
    for (const auto& rank : ranks_) {
        job.busy.insert(rank.share.begin(), rank.share.end());
    }
    const bool has_warned = !assignment.plan().has_order() && cpus_needed(binding, ranks) > job.allowed.size();
    if (ranks_.empty() && binding.unit() != BindTo::none && (is_asked_for(binding) ? !has_warned : binding.report)) {
        notes_.push_back(job.topology.cpus.empty()
                             ? fmt::format("the ranks on {} are not bound: hwloc cannot explore it", host_name())
                             : lack_of_cpus(binding, ranks, job.allowed));
    }
    // Only the first part warns of shared hosts, and only in a batch job. On a workstation the user has no other host.
    if (const auto& plan = assignment.plan();
        setting.part == 0 && !plan.has_order() && !scheduler_name(environment).empty()) {
        if (auto warning = shared_host_warning({plan.hosts().begin(), plan.hosts().end()})) {
            notes_.push_back(std::move(*warning));
        }
    }
    for (Rank rank = 0; binding.report && rank < ranks; ++rank) {
        const auto& cpus = ranks_.empty() ? job.allowed : ranks_[rank].bound;
        notes_.push_back(fmt::format("rank {} on {} {} CPU{} {}", setting.layout.first_rank(setting.part) + rank,
                                     host_name(), ranks_.empty() ? "is not bound, and may use" : "is bound to",
                                     cpus.size() == 1 ? "" : "s", to_list(cpus)));
    }
}

Placement::~Placement() {
    for (const auto& rank : ranks_) {
        for (const auto cpu : rank.share) {
            job_.busy.erase(cpu);
        }
    }
}

CpuSet Placement::cpus_of(Rank local_rank) const {
    return ranks_.empty() ? CpuSet{} : ranks_.at(local_rank).bound;
}

std::vector<Locality> Placement::localities() const {
    std::vector<Locality> all;
    all.reserve(ranks_.size());
    for (const auto& rank : ranks_) {
        all.push_back({to_list(rank.bound), job_.topology.locality_of(rank.bound)});
    }
    return all;
}

} // namespace rdv::launch
