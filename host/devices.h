// Which GPU each rank on a host takes. No GPU library is involved.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace rdv {

/// The GPUs that one process sees, in its own order. On one host, equal texts mean the same GPU.
using DeviceList = std::vector<std::string>;

/// Reads a value of CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES; nothing stands for an unset one.
/// Its numbers count within `accessible`, the device files that the process may open. That tells
/// apart two tasks whose cgroups each show them a different GPU as 0.
[[nodiscard]] DeviceList identify_devices(const std::optional<std::string>& variable, const DeviceList& accessible);

/// What a GPU runtime would see, by these variables and the files below `root`. An empty variable is not an unset one.
[[nodiscard]] DeviceList visible_devices(const std::function<std::optional<std::string>(const char*)>& variable,
                                         const std::filesystem::path& root);
/// For this process.
[[nodiscard]] DeviceList visible_devices();

class TooFewDevices : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// For each rank of one host, an index into its own list, such that no two ranks get the same GPU.
/// Where that is impossible, `share` spreads the remaining ranks evenly. A rank that sees no GPU is
/// always an error. The error names the host; the caller adds how to ask for sharing.
[[nodiscard]] std::vector<std::size_t> assign_devices(std::string_view host, const std::vector<DeviceList>& ranks,
                                                      bool share);

} // namespace rdv
