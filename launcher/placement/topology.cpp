#include "launcher/placement/topology.h"

#include "launcher/placement/binding.h"
#include "support/range_list.h"

namespace rdv::launch {

std::string to_list(const std::set<unsigned>& numbers) {
    RangeList list;
    for (const auto number : numbers) {
        list.add(number);
    }
    return list.text();
}

std::string to_mask(const CpuSet& cpus) {
    std::string mask(cpus.empty() ? 0 : *cpus.rbegin() / 8 + 1, '\0');
    for (const auto cpu : cpus) {
        mask[cpu / 8] = static_cast<char>(mask[cpu / 8] | 1 << cpu % 8);
    }
    return mask;
}

CpuSet from_mask(std::string_view mask) {
    CpuSet cpus;
    for (unsigned cpu = 0; cpu / 8 < mask.size() && cpu < Binding::most_cpus; ++cpu) {
        if ((mask[cpu / 8] >> cpu % 8 & 1) != 0) {
            cpus.insert(cpu);
        }
    }
    return cpus;
}

std::string Topology::locality_of(const CpuSet& chosen) const {
    std::map<std::string, std::set<unsigned>> kinds;
    for (const auto& cpu : cpus) {
        if (chosen.contains(cpu.number)) {
            for (const auto& [kind, index] : cpu.locality) {
                kinds[kind].insert(index);
            }
        }
    }
    std::string text;
    for (const auto& [kind, indices] : kinds) {
        text += (text.empty() ? "" : ":") + kind + to_list(indices);
    }
    return text;
}

} // namespace rdv::launch
