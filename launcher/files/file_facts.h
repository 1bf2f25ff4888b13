// Facts about files, which the sender and the receiver must work out in the same way.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include <sys/stat.h>

#include "files.pb.h"

namespace rdv::launch {

/// Good for comparing. A time that is centuries away becomes the nearest that fits.
[[nodiscard]] std::int64_t in_nanoseconds(const timespec& time);
[[nodiscard]] timespec time_of(const wire::Time& message);
[[nodiscard]] wire::Time message_of(const timespec& time);

struct FileFacts {
    /// With the file's type.
    mode_t mode = 0;
    std::uint64_t device = 0;
    std::uint64_t inode = 0;
    std::uint64_t names = 0;
    std::uint64_t bytes = 0;
    /// Fewer than `bytes` if the file has holes.
    std::uint64_t stored_bytes = 0;
    timespec modified{};
    std::int64_t changed_ns = 0;
    /// 0 where the file system does not tell.
    std::int64_t born_ns = 0;

    [[nodiscard]] std::int64_t modified_ns() const { return in_nanoseconds(modified); }
};

enum class Links { follow, keep };

/// Asks a network file system's server, not the cache. Nothing if it fails; errno then says why.
[[nodiscard]] std::optional<FileFacts> facts_of(const std::filesystem::path& path, Links links = Links::keep);

/// For two links, whether they have one target. False if either cannot be read.
[[nodiscard]] bool have_same_content(const std::filesystem::path& left, const std::filesystem::path& right);

/// Now, on the clock that the kernel stamps files with.
[[nodiscard]] std::int64_t file_clock_ns();
/// The same after waiting for that clock's next tick, a few milliseconds at most. Files that were changed before the
/// call have earlier stamps, and those that are changed after it do not.
[[nodiscard]] std::int64_t await_file_clock_tick();

/// "." for a bare name.
[[nodiscard]] std::filesystem::path folder_of(const std::filesystem::path& path);

/// The checksum of no bytes is 0.
[[nodiscard]] std::uint32_t extend_checksum(std::uint32_t checksum, std::string_view bytes);

} // namespace rdv::launch
