// Which CPUs each rank gets. Does no I/O.
//
// First the members on a machine divide its CPUs: each works out the same division, and keeps its own portion. That is
// cut into a share for each slot, and a step's ranks take the shares that no running step has.
#pragma once

#include "launcher/placement/binding.h"
#include "launcher/placement/topology.h"

namespace rdv::launch {

/// A member of the group on this machine.
struct Tenant {
    CpuSet allowed;
    std::uint32_t slots = 1;
    std::uint32_t cpus_per_slot = 1;
    /// For each slot, the CPUs near its GPU; or nothing.
    std::vector<CpuSet> near;
};

/// Empty if tenants that have the same CPUs as this one want more than there are.
[[nodiscard]] CpuSet portion_of(const Topology& topology, const std::vector<Tenant>& tenants, std::size_t own);

/// What a step asks of one member.
struct Demand {
    Binding binding;
    std::uint32_t ranks = 1;
    /// All the slots that the member has.
    std::uint32_t slots = 1;
    /// How many threads a rank will start. It gets a CPU for each if there is room.
    std::uint32_t threads = 1;
    /// For each rank, the CPUs near its GPU; or nothing.
    std::vector<CpuSet> near;
};

struct RankCpus {
    /// No other rank has these as its share.
    CpuSet share;
    /// The CPUs that the rank is bound to. That is its share by default, and may be fewer or more with another
    /// --bind-to.
    CpuSet bound;
};

/// One for each rank, or nothing if the portion has too few CPUs that are not `busy`.
[[nodiscard]] std::vector<RankCpus> place_ranks(const Topology& topology, const CpuSet& portion, const CpuSet& busy,
                                                const Demand& demand);

} // namespace rdv::launch
