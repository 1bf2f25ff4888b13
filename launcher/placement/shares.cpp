#include "launcher/placement/shares.h"

#include <algorithm>
#include <compare>
#include <span>

namespace rdv::launch {
namespace {

/// The least that is handed out: a core, or where those are too few a hardware thread.
struct Unit {
    CpuSet cpus;
    /// How many levels of the topology it has in common with the unit before it.
    std::size_t shared_levels = 0;
};

using Units = std::span<const Unit>;

std::vector<Unit> units_in(const Topology& topology, const CpuSet& pool, bool whole_cores) {
    std::vector<Unit> units;
    const Cpu* last = nullptr;
    for (const auto& cpu : topology.cpus) {
        if (!pool.contains(cpu.number)) {
            continue;
        }
        if (last == nullptr) {
            units.emplace_back();
        } else if (!whole_cores || cpu.core != last->core) {
            const auto common = std::ranges::mismatch(cpu.path, last->path).in1 - cpu.path.begin();
            units.push_back({.shared_levels = static_cast<std::size_t>(common)});
        }
        units.back().cpus.insert(cpu.number);
        last = &cpu;
    }
    return units;
}

std::vector<Unit> at_least(std::size_t count, const Topology& topology, const CpuSet& pool) {
    auto cores = units_in(topology, pool, true);
    return cores.size() >= count ? std::move(cores) : units_in(topology, pool, false);
}

CpuSet cpus_in(Units units) {
    CpuSet cpus;
    for (const auto& unit : units) {
        cpus.insert(unit.cpus.begin(), unit.cpus.end());
    }
    return cpus;
}

/// Cuts at the outermost boundary that leaves every share `least` units, and there as evenly as it can.
void cut(Units units, std::size_t count, std::size_t least, std::vector<Units>& shares) {
    if (count == 1) {
        shares.push_back(units);
        return;
    }
    struct Cut {
        std::size_t shared_levels = SIZE_MAX;
        double shortfall = 0;
        std::size_t off_centre = 0;
        std::size_t at = 0;
        std::size_t shares_before = 0;
        auto operator<=>(const Cut&) const = default;
    } best;
    const auto ratio = [](std::size_t part, std::size_t whole) {
        return static_cast<double>(part) / static_cast<double>(whole);
    };
    for (std::size_t at = 1; at < units.size(); ++at) {
        const auto rest = units.size() - at;
        for (const auto before : {count * at / units.size(), count * at / units.size() + 1}) {
            if (before > 0 && before < count && at >= before * least && rest >= (count - before) * least) {
                const auto smallest = std::min(ratio(at, before), ratio(rest, count - before));
                best = std::min(best, {units[at].shared_levels, -smallest, std::max(at, rest), at, before});
            }
        }
    }
    cut(units.first(best.at), best.shares_before, least, shares);
    cut(units.subspan(best.at), count - best.shares_before, least, shares);
}

/// There must be `count` times `need` units. A share gives up a quarter of its size at most to respect a boundary.
std::vector<Units> divide(Units units, std::size_t count, std::size_t need) {
    const auto even = units.size() / count;
    std::vector<Units> shares;
    cut(units, count, std::max(need, even - even / 4), shares);
    return shares;
}

/// Returns a share for each entry of `near`. It prefers a free share that lies mostly within that entry's CPUs, and
/// otherwise takes the first free one.
std::vector<Units> hand_out(std::vector<Units> shares, const std::vector<CpuSet>& near) {
    std::vector<Units> given(near.size());
    for (const bool must_be_near : {true, false}) {
        for (std::size_t taker = 0; taker < near.size(); ++taker) {
            if (!given[taker].empty() || (must_be_near && near[taker].empty())) {
                continue;
            }
            const auto is_near = [&](const Unit& unit) { return near[taker].contains(*unit.cpus.begin()); };
            const auto found = std::ranges::find_if(shares, [&](Units share) {
                return !must_be_near || 2 * std::ranges::count_if(share, is_near) >= std::ssize(share);
            });
            if (found != shares.end()) {
                given[taker] = *found;
                shares.erase(found);
            }
        }
    }
    return given;
}

/// `wanted` has the demand on each distinct cpuset. Those that overlap divide what they have in common, in such a
/// way that each ends up with about the same for what it wants.
CpuSet pool_of(const Topology& topology, const std::map<CpuSet, std::uint64_t>& wanted, const CpuSet& own) {
    const std::vector<std::pair<CpuSet, std::uint64_t>> sets(wanted.begin(), wanted.end());
    // The regions are sorted by their number of owners, so that CPUs with one owner are counted before the rest are
    // divided.
    std::map<std::pair<std::size_t, std::vector<std::size_t>>, std::vector<unsigned>> regions;
    for (const auto& cpu : topology.cpus) {
        std::vector<std::size_t> owners;
        for (std::size_t set = 0; set < sets.size(); ++set) {
            if (sets[set].first.contains(cpu.number)) {
                owners.push_back(set);
            }
        }
        if (!owners.empty()) {
            regions[{owners.size(), owners}].push_back(cpu.number);
        }
    }
    CpuSet pool;
    std::vector<std::uint64_t> has(sets.size());
    const auto is_poorer = [&](std::size_t one, std::size_t other) {
        return has[one] * sets[other].second < has[other] * sets[one].second;
    };
    for (const auto& [key, cpus] : regions) {
        std::vector<std::size_t> takers(cpus.size());
        for (auto& taker : takers) {
            taker = std::ranges::min(key.second, is_poorer);
            ++has[taker];
        }
        std::ranges::sort(takers);
        const auto own_set = static_cast<std::size_t>(std::distance(wanted.begin(), wanted.find(own)));
        for (std::size_t i = 0; i < cpus.size(); ++i) {
            if (takers[i] == own_set) {
                pool.insert(cpus[i]);
            }
        }
    }
    return pool;
}

CpuSet numa_nodes_around(const Topology& topology, const CpuSet& portion, const CpuSet& share) {
    std::set<unsigned> nodes;
    for (const auto& cpu : topology.cpus) {
        if (share.contains(cpu.number)) {
            nodes.insert(cpu.numa_node);
        }
    }
    CpuSet cpus;
    for (const auto& cpu : topology.cpus) {
        if (nodes.contains(cpu.numa_node) && portion.contains(cpu.number)) {
            cpus.insert(cpu.number);
        }
    }
    return cpus;
}

/// With `need` units or more for each rank.
std::vector<RankCpus> try_to_place(const Topology& topology, const CpuSet& portion, const CpuSet& busy,
                                   const Demand& demand, std::size_t need) {
    const auto units = at_least(std::max<std::size_t>(demand.slots, demand.ranks * need), topology, portion);
    const auto count = std::min<std::size_t>(std::max(demand.slots, demand.ranks), units.size() / need);
    auto shares = count == 0 ? std::vector<Units>{} : divide(units, count, need);
    std::erase_if(shares, [&](Units share) {
        return std::ranges::any_of(cpus_in(share), [&](unsigned cpu) { return busy.contains(cpu); });
    });
    if (shares.size() < demand.ranks) {
        return {};
    }
    auto near = demand.near;
    near.resize(demand.ranks);
    std::vector<RankCpus> ranks;
    for (const auto share : hand_out(std::move(shares), near)) {
        const auto unit = demand.binding.unit();
        const auto cpus = cpus_in(share);
        ranks.push_back({cpus, unit == BindTo::core   ? cpus_in(share.first(need))
                               : unit == BindTo::numa ? numa_nodes_around(topology, portion, cpus)
                                                      : cpus});
    }
    return ranks;
}

} // namespace

CpuSet portion_of(const Topology& topology, const std::vector<Tenant>& tenants, std::size_t own) {
    const auto width_of = [](const Tenant& tenant) { return std::uint64_t{tenant.slots} * tenant.cpus_per_slot; };
    std::map<CpuSet, std::uint64_t> wanted;
    for (const auto& tenant : tenants) {
        wanted[tenant.allowed] += width_of(tenant);
    }
    const auto& self = tenants.at(own);
    auto pool = pool_of(topology, wanted, self.allowed);
    const auto count = wanted.at(self.allowed);
    if (count == width_of(self)) {
        return pool;
    }
    if (count > pool.size()) {
        return {};
    }
    std::vector<CpuSet> near;
    std::size_t first_own = 0;
    for (const auto& tenant : tenants) {
        first_own = &tenant == &self ? near.size() : first_own;
        for (std::size_t slot = 0; tenant.allowed == self.allowed && slot < tenant.slots; ++slot) {
            near.insert(near.end(), tenant.cpus_per_slot, slot < tenant.near.size() ? tenant.near[slot] : CpuSet{});
        }
    }
    const auto units = at_least(count, topology, pool);
    const auto shares = hand_out(divide(units, count, 1), near);
    CpuSet portion;
    for (const auto share : std::span(shares).subspan(first_own, width_of(self))) {
        portion.merge(cpus_in(share));
    }
    return portion;
}

std::vector<RankCpus> place_ranks(const Topology& topology, const CpuSet& portion, const CpuSet& busy,
                                  const Demand& demand) {
    const std::size_t need = std::max(demand.binding.cpus_per_rank, 1U);
    // A step with fewer ranks than slots may take larger shares, so that its threads get a CPU each.
    const auto wish = std::min<std::size_t>(demand.threads, portion.size() / demand.ranks);
    if (demand.binding.unit() == BindTo::share && wish > need && demand.ranks < demand.slots) {
        if (auto ranks = try_to_place(topology, portion, busy, demand, wish); !ranks.empty()) {
            return ranks;
        }
    }
    return try_to_place(topology, portion, busy, demand, need);
}

} // namespace rdv::launch
