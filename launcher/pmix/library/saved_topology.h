// The library explores the hardware whenever it starts, which takes most of a short step's time, and more on a host
// with GPUs. So a job's first PMIx server saves what it has found, and those of later steps read that.
#pragma once

#include <filesystem>

namespace rdv::launch::libpmix {

/// Before the library starts. False if it will have to explore the hardware.
[[nodiscard]] bool use_saved_topology(const std::filesystem::path& file);

/// After it has started. A failure only costs the next server its time.
void save_topology(const std::filesystem::path& file);

} // namespace rdv::launch::libpmix
