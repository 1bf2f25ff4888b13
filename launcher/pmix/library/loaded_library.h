// Finds the PMIx library that a running process has loaded, from what /proc says of it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "launcher/process/rank_environment.h"

namespace rdv::launch::libpmix {

struct LoadedLibrary {
    /// The PMIx library, and the process's own copies of the libraries that it is built on.
    std::vector<std::filesystem::path> files;
    /// The process's copy of the compiler's runtime, which may be newer or older than rdv's.
    std::vector<std::filesystem::path> runtime;
    /// Those of the process's variables that say where libraries and their parts are.
    Variables variables;
};

/// For the process that has the socket with this inode. Throws std::runtime_error, with a clause that says why not.
[[nodiscard]] LoadedLibrary library_behind(std::uint64_t socket_inode);

/// Whether a process of this namespace has loaded the library whose file name begins with `name`.
[[nodiscard]] bool ranks_have_loaded(const std::string& nspace, std::string_view name);

} // namespace rdv::launch::libpmix
