// A machine's CPUs as plain values. A CPU is what the kernel numbers: a hardware thread.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace rdv::launch {

using CpuSet = std::set<unsigned>;

/// "0-3,8".
[[nodiscard]] std::string to_list(const std::set<unsigned>& numbers);
/// As rdv.v1.Job.cpus has it.
[[nodiscard]] std::string to_mask(const CpuSet& cpus);
[[nodiscard]] CpuSet from_mask(std::string_view mask);

struct Cpu {
    unsigned number = 0;
    /// The packages, groups, caches and so on that hold it, outermost first, each by its index among its kind.
    std::vector<unsigned> path;
    unsigned core = 0;
    unsigned numa_node = 0;
    /// The indexes of the objects that hold it, by PMIx's two-letter names for their kinds.
    std::map<std::string, unsigned> locality;
};

struct Topology {
    /// All the machine's, in an order in which those that share a core or a cache are neighbours.
    std::vector<Cpu> cpus;

    /// PMIx's locality string, such as "CR0-1:HT0-3:NM0:SK0".
    [[nodiscard]] std::string locality_of(const CpuSet& chosen) const;
};

} // namespace rdv::launch
