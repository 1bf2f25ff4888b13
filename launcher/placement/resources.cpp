#include "launcher/placement/resources.h"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include "host/devices.h"
#include "support/system.h"

namespace rdv::launch {
namespace {

/// Nothing if the GPUs are too few, and the ranks can do without.
std::optional<std::vector<std::size_t>> try_to_assign(const Options& options, const std::vector<DeviceList>& ranks,
                                                      bool may_warn) {
    try {
        return assign_devices(host_name(), ranks, options.share_devices);
    } catch (const TooFewDevices& error) {
        if (options.require_devices) {
            throw std::runtime_error(fmt::format("{}; --require-devices asks for a GPU for each rank", error.what()));
        }
        // GPUs that a machine merely has are no sign that the program wants them.
        if (may_warn && (environment("CUDA_VISIBLE_DEVICES") || environment("ROCR_VISIBLE_DEVICES") ||
                         environment("HIP_VISIBLE_DEVICES"))) {
            tell_user(fmt::format("{}; so none gets RDV_DEVICE. --share-devices lets ranks share, and "
                                  "--require-devices makes this an error",
                                  error.what()));
        }
        return std::nullopt;
    }
}

} // namespace

void check_own_devices(const Options& options) {
    if (const auto devices = visible_devices(); !devices.empty() || options.require_devices) {
        try_to_assign(options, std::vector(options.slots, devices), true);
    }
}

/// Every launcher on a host computes the same assignment for all of them, and takes its share.
std::vector<std::uint32_t> devices_of_part(const Options& options, const v1::Assignment& assignment,
                                           const Layout& layout) {
    std::vector<DeviceList> slots;
    std::optional<std::size_t> own_start;
    for (const auto& neighbor : assignment.neighbors()) {
        const bool is_own = neighbor.part() == assignment.part();
        own_start = is_own ? slots.size() : own_start;
        // GPUs go by slot, so that steps that run side by side get different ones.
        slots.insert(slots.end(), is_own ? options.slots : layout.ranks(neighbor.part()),
                     DeviceList(neighbor.devices().begin(), neighbor.devices().end()));
    }
    std::vector<std::uint32_t> devices;
    // A job that has too few for itself has said so before the wait.
    const bool may_warn = own_start && slots.at(own_start.value_or(0)).size() >= options.slots;
    if (const auto assigned = own_start ? try_to_assign(options, slots, may_warn) : std::nullopt) {
        for (const auto slot : assignment.slots()) {
            devices.push_back(static_cast<std::uint32_t>(assigned->at(own_start.value_or(0) + slot % options.slots)));
        }
    }
    return devices;
}

bool is_oversubscribed(const v1::Assignment& assignment) {
    cpu_set_t allowed{};
    const bool confined =
        ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 && assignment.slots_size() > CPU_COUNT(&allowed);
    return confined || assignment.ranks_on_machine() > ::sysconf(_SC_NPROCESSORS_ONLN);
}

} // namespace rdv::launch
