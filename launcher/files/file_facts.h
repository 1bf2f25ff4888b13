// Facts about files, which the sender and the receiver must work out in the same way.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include <sys/stat.h>

namespace rdv::launch {

inline constexpr std::int64_t nanoseconds_per_second = 1'000'000'000;

struct FileFacts {
    /// With the file's type.
    mode_t mode = 0;
    std::uint64_t inode = 0;
    std::uint64_t bytes = 0;
    std::int64_t modified_ns = 0;
    std::int64_t changed_ns = 0;
    /// 0 where the file system does not tell.
    std::int64_t born_ns = 0;
};

enum class Links { follow, keep };

/// Asks a network file system's server, not the cache. Nothing if it fails; errno then says why.
[[nodiscard]] std::optional<FileFacts> facts_of(const std::filesystem::path& path, Links links = Links::keep);

/// Now, on the clock that the kernel stamps files with.
[[nodiscard]] std::int64_t file_clock_ns();

/// "." for a bare name.
[[nodiscard]] std::filesystem::path folder_of(const std::filesystem::path& path);

/// The checksum of no bytes is 0.
[[nodiscard]] std::uint32_t extend_checksum(std::uint32_t checksum, std::string_view bytes);

} // namespace rdv::launch
