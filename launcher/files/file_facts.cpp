#include "launcher/files/file_facts.h"

#include <ctime>

#include <fcntl.h>
#include <zlib.h>

namespace rdv::launch {

std::optional<FileFacts> facts_of(const std::filesystem::path& path, Links links) {
    struct statx facts {};
    const int flags = AT_STATX_FORCE_SYNC | (links == Links::keep ? AT_SYMLINK_NOFOLLOW : 0);
    if (::statx(AT_FDCWD, path.c_str(), flags, STATX_BASIC_STATS | STATX_BTIME, &facts) != 0) {
        return std::nullopt;
    }
    const auto nanoseconds = [](const statx_timestamp& time) -> std::int64_t {
        return time.tv_sec * nanoseconds_per_second + time.tv_nsec;
    };
    return FileFacts{.mode = facts.stx_mode,
                     .inode = facts.stx_ino,
                     .bytes = facts.stx_size,
                     .modified_ns = nanoseconds(facts.stx_mtime),
                     .changed_ns = nanoseconds(facts.stx_ctime),
                     .born_ns = (facts.stx_mask & STATX_BTIME) != 0 ? nanoseconds(facts.stx_btime) : 0};
}

std::int64_t file_clock_ns() {
    timespec now{};
    ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return now.tv_sec * nanoseconds_per_second + now.tv_nsec;
}

std::filesystem::path folder_of(const std::filesystem::path& path) {
    return path.has_parent_path() ? path.parent_path() : ".";
}

std::uint32_t extend_checksum(std::uint32_t checksum, std::string_view bytes) {
    const void* start = bytes.data();
    return bytes.empty()
               ? checksum
               : static_cast<std::uint32_t>(::crc32_z(checksum, static_cast<const Bytef*>(start), bytes.size()));
}

} // namespace rdv::launch
