// What the user asks of `rdv run`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace rdv::launch {

struct Options {
    std::string uri;
    /// Bounds the waits for other jobs to come. 0: no limit.
    std::uint64_t timeout_ms = 0;
    std::string group;
    std::uint32_t jobs = 1;
    /// 0: all must come.
    std::uint32_t min_jobs = 0;
    std::uint64_t last_call_ms = 0;
    std::uint32_t ranks = 1;
    std::vector<std::string> command;
    std::vector<std::filesystem::path> stage;
    std::vector<std::string> export_patterns;
    std::filesystem::path client_library;
    bool label = false;
    bool capture = false;
    bool share_devices = false;
    bool torch = false;
};

} // namespace rdv::launch
