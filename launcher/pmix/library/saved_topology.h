// The library explores the hardware whenever it starts, which takes most of a short step's time, and more on a host
// with GPUs. So a job's first PMIx server saves what it has found, and those of later steps read that.
#pragma once

#include <filesystem>

namespace rdv::launch::libpmix {

/// Call it before the library starts. Returns false if the library will have to explore the hardware.
[[nodiscard]] bool use_saved_topology(const std::filesystem::path& file);

/// Call it after the library has started. If it fails, the next server only takes longer to start.
void save_topology(const std::filesystem::path& file);

} // namespace rdv::launch::libpmix
