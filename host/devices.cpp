#include "host/devices.h"

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>

#include <unistd.h>

#include "support/text.h"

namespace rdv {
namespace {

std::optional<std::string> identify(std::string_view entry, const DeviceList& accessible) {
    if (entry.starts_with("GPU-") || entry.starts_with("MIG-")) {
        return std::string(entry);
    }
    const auto number = parse_integer(entry);
    // HTCondor gives this number to a job that has no GPU.
    constexpr std::int64_t unassigned = 10000;
    if (!number || *number < 0 || *number >= unassigned) {
        return std::nullopt;
    }
    if (accessible.empty()) {
        return std::to_string(*number);
    }
    const auto index = static_cast<std::size_t>(*number);
    return index < accessible.size() ? std::optional(accessible[index]) : std::nullopt;
}

DeviceList accessible_files(const std::filesystem::path& folder, std::string_view prefix) {
    DeviceList files;
    std::error_code ignored;
    for (const auto& file : std::filesystem::directory_iterator(folder, ignored)) {
        const auto name = file.path().filename().string();
        if (name.starts_with(prefix) && parse_integer(name.substr(prefix.size())) &&
            ::access(file.path().c_str(), R_OK | W_OK) == 0) {
            files.push_back(name);
        }
    }
    std::ranges::sort(files, naturally_before);
    return files;
}

/// In the driver's order. Not every render file is a GPU: an MI300X has eight, for the partitions that it may get.
DeviceList amd_devices(const std::filesystem::path& root) {
    if (::access((root / "dev/kfd").c_str(), F_OK) != 0) {
        return {};
    }
    auto files = accessible_files(root / "dev/dri", "renderD");
    const auto nodes = root / "sys/class/kfd/kfd/topology/nodes";
    if (::access(nodes.c_str(), F_OK) != 0) {
        return files;
    }
    DeviceList devices;
    for (int node = 0; ::access((nodes / std::to_string(node)).c_str(), F_OK) == 0; ++node) {
        // A GPU that a cgroup hides cannot be read.
        std::ifstream properties(nodes / std::to_string(node) / "properties");
        for (std::string name, value; properties >> name >> value;) {
            if (name == "drm_render_minor" && std::ranges::count(files, "renderD" + value) > 0) {
                devices.push_back("renderD" + value);
            }
        }
    }
    return devices;
}

/// Unlike environment(), this keeps an empty value, which hides every GPU.
std::optional<std::string> device_variable(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

using Owners = std::map<std::string, std::size_t>;

/// Gives `newcomer` a GPU, moving other ranks along the shortest chain that ends at a free one.
bool assign_exclusively(std::size_t newcomer, const std::vector<DeviceList>& ranks, Owners& owners) {
    std::map<std::string, std::size_t> wanted_by;
    std::map<std::size_t, std::string> held_by;
    for (std::deque<std::size_t> queue{newcomer}; !queue.empty(); queue.pop_front()) {
        for (auto device : ranks[queue.front()]) {
            if (!wanted_by.emplace(device, queue.front()).second) {
                continue;
            }
            if (const auto owner = owners.find(device); owner != owners.end()) {
                held_by[owner->second] = device;
                queue.push_back(owner->second);
                continue;
            }
            while ((owners[device] = wanted_by[device]) != newcomer) {
                device = held_by[wanted_by[device]];
            }
            return true;
        }
    }
    return false;
}

std::string shortage(std::string_view host, const std::vector<DeviceList>& ranks, std::size_t served) {
    std::set<std::string> all;
    for (const auto& devices : ranks) {
        all.insert(devices.begin(), devices.end());
    }
    return "too few GPUs on host " + in_quotes(host) + ": its " + counted(ranks.size(), "rank") + " see " +
           counted(all.size(), "GPU") + ", and only " + std::to_string(served) + " can have one alone";
}

} // namespace

DeviceList identify_devices(const std::optional<std::string>& variable, const DeviceList& accessible) {
    if (!variable) {
        return accessible;
    }
    DeviceList devices;
    for (const auto entry : split(*variable, ',')) {
        auto device = identify(trim(entry), accessible);
        if (!device) {
            break; // The GPU runtimes, too, ignore everything from the first bad entry on.
        }
        devices.push_back(std::move(*device));
    }
    return devices;
}

DeviceList visible_devices(const std::function<std::optional<std::string>(const char*)>& variable,
                           const std::filesystem::path& root) {
    const auto cuda = variable("CUDA_VISIBLE_DEVICES");
    if (const auto nvidia = accessible_files(root / "dev", "nvidia"); !nvidia.empty()) {
        return identify_devices(cuda, nvidia);
    }
    const auto amd = amd_devices(root);
    const auto rocr = variable("ROCR_VISIBLE_DEVICES");
    const auto hip = variable("HIP_VISIBLE_DEVICES");
    if (!rocr) {
        return identify_devices(hip ? hip : cuda, amd);
    }
    const auto devices = identify_devices(rocr, amd);
    // HIP's variable indexes into the GPUs that ROCr's has left. But Slurm gives CUDA's and ROCr's variables the same
    // value when it does not know the GPUs' vendor, and that must not be applied twice.
    return devices.empty() || (amd.empty() && !hip && cuda == rocr) ? devices
                                                                    : identify_devices(hip ? hip : cuda, devices);
}

DeviceList visible_devices() {
    return visible_devices(device_variable, "/");
}

std::vector<std::size_t> assign_devices(std::string_view host, const std::vector<DeviceList>& ranks, bool share) {
    Owners owners;
    std::vector<std::size_t> unserved;
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
        if (ranks[rank].empty()) {
            throw TooFewDevices("a rank on host " + in_quotes(host) +
                                " sees no GPU: ask the scheduler for one, or check CUDA_VISIBLE_DEVICES and "
                                "ROCR_VISIBLE_DEVICES");
        }
        if (!assign_exclusively(rank, ranks, owners)) {
            unserved.push_back(rank);
        }
    }
    if (!unserved.empty() && !share) {
        throw TooFewDevices(shortage(host, ranks, owners.size()));
    }
    std::vector<std::size_t> choices(ranks.size());
    for (const auto& [device, rank] : owners) {
        choices[rank] = static_cast<std::size_t>(std::ranges::find(ranks[rank], device) - ranks[rank].begin());
    }
    std::map<std::string, std::size_t> extra_ranks;
    for (const auto rank : unserved) {
        const auto least_used =
            std::ranges::min_element(ranks[rank], {}, [&](const std::string& device) { return extra_ranks[device]; });
        ++extra_ranks[*least_used];
        choices[rank] = static_cast<std::size_t>(least_used - ranks[rank].begin());
    }
    return choices;
}

} // namespace rdv
