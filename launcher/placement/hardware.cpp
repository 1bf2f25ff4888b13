#include "launcher/placement/hardware.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <memory>

#include <hwloc.h>
#include <sched.h>

#include "launcher/placement/binding.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

using AffinityMask = std::array<cpu_set_t, Binding::most_cpus / CPU_SETSIZE>;

Cpu describe_cpu(hwloc_topology_t topology, hwloc_obj_t thread) {
    static const std::map<hwloc_obj_type_t, std::string> letters{{HWLOC_OBJ_PACKAGE, "SK"}, {HWLOC_OBJ_L3CACHE, "L3"},
                                                                 {HWLOC_OBJ_L2CACHE, "L2"}, {HWLOC_OBJ_L1CACHE, "L1"},
                                                                 {HWLOC_OBJ_CORE, "CR"},    {HWLOC_OBJ_PU, "HT"}};
    Cpu cpu{.number = thread->os_index};
    for (const auto* holder = thread; holder != nullptr; holder = holder->parent) {
        cpu.path.insert(cpu.path.begin(), holder->logical_index);
        if (const auto kind = letters.find(holder->type); kind != letters.end()) {
            cpu.locality[kind->second] = holder->logical_index;
        }
    }
    cpu.core = cpu.locality.emplace("CR", thread->logical_index).first->second;
    // hwloc lists the nearer memory first.
    if (const auto* memory =
            hwloc_get_next_obj_covering_cpuset_by_type(topology, thread->cpuset, HWLOC_OBJ_NUMANODE, nullptr)) {
        cpu.numa_node = cpu.locality["NM"] = memory->logical_index;
    }
    return cpu;
}

/// hwloc's plug-ins find only devices, and take longer to load than all the rest.
hwloc_topology_t new_topology_without_plugins() {
    constexpr auto variable = "HWLOC_PLUGINS_PATH";
    const bool is_users = std::getenv(variable) != nullptr;
    ::setenv(variable, "", /*replace=*/0);
    hwloc_topology_t topology = nullptr;
    const bool made = hwloc_topology_init(&topology) == 0;
    if (!is_users) {
        ::unsetenv(variable);
    }
    return made ? topology : nullptr;
}

CpuSet cpus_local_to(const std::filesystem::path& pci_device) {
    std::string list;
    std::getline(std::ifstream(pci_device / "local_cpulist"), list);
    CpuSet cpus;
    for (const auto range : split(list, ',')) {
        const auto dash = range.find('-');
        const auto last = parse_integer(range.substr(dash == std::string_view::npos ? 0 : dash + 1)).value_or(-1);
        for (auto cpu = parse_integer(range.substr(0, dash)).value_or(0); cpu <= last && cpu < Binding::most_cpus;
             ++cpu) {
            cpus.insert(static_cast<unsigned>(cpu));
        }
    }
    return cpus;
}

} // namespace

Topology read_topology(const std::string& synthetic) {
    const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(new_topology_without_plugins(),
                                                                            hwloc_topology_destroy);
    auto* source = owner.get();
    // Jobs with different cpusets must see the same machine to divide it alike.
    if (source == nullptr || hwloc_topology_set_flags(source, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED) != 0 ||
        (!synthetic.empty() && hwloc_topology_set_synthetic(source, synthetic.c_str()) != 0) ||
        hwloc_topology_load(source) != 0) {
        return {};
    }
    Topology topology;
    for (hwloc_obj_t thread = nullptr;
         (thread = hwloc_get_next_obj_by_type(source, HWLOC_OBJ_PU, thread)) != nullptr;) {
        topology.cpus.push_back(describe_cpu(source, thread));
    }
    return topology;
}

CpuSet allowed_cpus() {
    AffinityMask mask{};
    ::sched_getaffinity(0, sizeof mask, mask.data());
    CpuSet cpus;
    for (unsigned cpu = 0; cpu < Binding::most_cpus; ++cpu) {
        if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) {
            cpus.insert(cpu);
        }
    }
    return cpus;
}

void bind_process(const CpuSet& cpus) {
    AffinityMask mask{};
    for (const auto cpu : cpus) {
        CPU_SET_S(cpu, sizeof mask, mask.data());
    }
    if (!cpus.empty()) {
        ::sched_setaffinity(0, sizeof mask, mask.data());
    }
}

std::map<std::string, CpuSet> cpus_near_devices(const std::filesystem::path& root) {
    std::map<std::string, CpuSet> near;
    std::error_code ignored;
    // NVIDIA's driver has a folder for each GPU, named after its PCI address.
    for (const auto& gpu : std::filesystem::directory_iterator(root / "proc/driver/nvidia/gpus", ignored)) {
        const auto cpus = cpus_local_to(root / "sys/bus/pci/devices" / gpu.path().filename());
        std::ifstream facts(gpu.path() / "information");
        for (std::string line; std::getline(facts, line);) {
            const std::string value(trim(std::string_view(line).substr(line.find(':') + 1)));
            if (line.starts_with("Device Minor:")) {
                near["nvidia" + value] = cpus;
            } else if (line.starts_with("GPU UUID:")) {
                near[value] = cpus;
            }
        }
    }
    for (const auto& gpu : std::filesystem::directory_iterator(root / "sys/class/drm", ignored)) {
        if (const auto name = gpu.path().filename().string(); name.starts_with("renderD")) {
            near[name] = cpus_local_to(gpu.path() / "device");
        }
    }
    return near;
}

} // namespace rdv::launch
