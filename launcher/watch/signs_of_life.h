// What a host shows of a step's progress, besides its output. All of this can block for as long as a file system does.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <sys/types.h>

namespace rdv::launch {

/// Changes when a file that matches a pattern comes, goes, or gets another size or time. No time is compared with the
/// clock, which the file's server may not share.
[[nodiscard]] std::string fingerprint_of_files(const std::vector<std::string>& patterns);

struct ProcessSigns {
    /// A debugger has attached to one of them, or holds one at a breakpoint.
    bool is_debugged = false;
    /// How many bytes the launchers of an MPI's own have written, which pass on their ranks' output. Nothing if none
    /// runs.
    std::optional<std::uint64_t> bytes_of_mpi_launchers;
};

/// For these processes and their descendants.
[[nodiscard]] ProcessSigns signs_of(const std::vector<pid_t>& started);

} // namespace rdv::launch
