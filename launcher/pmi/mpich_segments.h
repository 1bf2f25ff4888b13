// The files in /dev/shm that MPICH 5 removes only when it finalizes.
#pragma once

#include <fmt/core.h>

#include "ompi/job_ids.h"

namespace rdv::launch {

/// MPICH names them after a hash of its key space, which is the world's name, and the node's number.
[[nodiscard]] inline std::vector<std::string> mpich_segments(std::uint64_t step_id, std::uint32_t part) {
    std::uint32_t fnv_1a = 0x811c9dc5U;
    for (const char letter : ompi::world_name(step_id)) {
        fnv_1a = (fnv_1a ^ static_cast<std::uint32_t>(letter)) * 0x1000193U;
    }
    return {fmt::format("/dev/shm/mpich_shm_{:x}_{}", fnv_1a, part),
            fmt::format("/dev/shm/mpich_vci_{:x}_{}", fnv_1a, part)};
}

} // namespace rdv::launch
