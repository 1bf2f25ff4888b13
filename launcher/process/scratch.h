// One job's own folders. They are named before they are made, so that the keeper never misses one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace rdv::launch {

struct Scratch {
    Scratch();

    /// Returns `files`. Throws std::system_error.
    [[nodiscard]] std::filesystem::path make() const;

    /// The folders of the job's step number `step`, inside these.
    [[nodiscard]] Scratch below(std::uint64_t step) const;

    /// No other process has the same name.
    std::string name;
    std::filesystem::path files;
    std::filesystem::path shared_memory;
};

} // namespace rdv::launch
