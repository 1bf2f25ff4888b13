// The keeper is a process that the launcher forks before it has threads. The ranks are its children
// and their orphans come to it, so that it can end them all and remove the job's files when the
// launcher goes, however that happens. This is its side; keeper.h has the launcher's.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "launcher/placement/layout.h"
#include "support/system.h"

namespace rdv::launch {

/// Followed by `payload_bytes`. Closing the socket orders the end.
struct KeeperOrder {
    enum class Kind : std::uint32_t {
        /// Comes with RankDescriptors. The payload is the program's path and its variables, each ended by NUL.
        start,
        signal,
        /// The payload is one more temporary path.
        remove_at_end
    };
    Kind kind;
    Rank local_rank;
    /// The signal; for `start`, whether the rank gets the launcher's stdin.
    int value;
    std::uint32_t payload_bytes;
};

/// A rank's stdout, stderr and PMI socket.
using RankDescriptors = std::array<Descriptor, 3>;

struct KeeperReport {
    enum class Kind : std::uint32_t { started, not_started, exited };
    Kind kind;
    Rank local_rank;
    /// The pid, errno, or the status from waitpid.
    int value;
};

/// False if the keeper has gone.
bool send_order(int socket, KeeperOrder order, const std::string& payload = {},
                const RankDescriptors* passed = nullptr);

void remove_paths(const std::vector<std::filesystem::path>& paths);

[[noreturn]] void run_keeper(Descriptor orders, Descriptor reports, std::vector<std::string> command,
                             std::vector<std::filesystem::path> temporary_paths);

} // namespace rdv::launch
