// Reads backtraces as eu-stack and gdb print them. Nothing here does I/O.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "inspection.pb.h"

namespace rdv::launch {

/// From `eu-stack -s`. Threads without frames are left out.
[[nodiscard]] std::vector<wire::Thread> parse_eu_stack(std::string_view text);

/// From gdb's `thread apply ... backtrace`, with `set print frame-arguments none`.
[[nodiscard]] std::vector<wire::Thread> parse_gdb_backtrace(std::string_view text);

/// Part of a file in a process's memory.
struct Mapping {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    std::uint64_t offset = 0;
    /// The file's name, without its folder.
    std::string module;
};

/// From /proc/PID/maps: those that hold code, in order.
[[nodiscard]] std::vector<Mapping> parse_mappings(std::string_view text);

/// Gives the frames their modules and offsets, which unlike addresses are the same in every rank.
void locate_frames(wire::Thread& thread, const std::vector<Mapping>& mappings);

/// libmpi, libmpich, libmpifort and their like.
[[nodiscard]] bool is_mpi_library(std::string_view module);

} // namespace rdv::launch
