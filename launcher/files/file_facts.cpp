#include "launcher/files/file_facts.h"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <fstream>
#include <thread>

#include <fcntl.h>
#include <sys/sysmacros.h>
#include <zlib.h>

namespace rdv::launch {

std::int64_t in_nanoseconds(const timespec& time) {
    constexpr std::int64_t per_second = 1'000'000'000;
    constexpr std::int64_t most_seconds = INT64_MAX / per_second - 1;
    return std::clamp<std::int64_t>(time.tv_sec, -most_seconds, most_seconds) * per_second + time.tv_nsec;
}

timespec time_of(const wire::Time& message) {
    return {message.seconds(), message.nanoseconds()};
}

wire::Time message_of(const timespec& time) {
    wire::Time message;
    message.set_seconds(time.tv_sec);
    message.set_nanoseconds(static_cast<std::uint32_t>(time.tv_nsec));
    return message;
}

std::optional<FileFacts> facts_of(const std::filesystem::path& path, Links links) {
    struct statx facts {};
    const int flags = AT_STATX_FORCE_SYNC | (links == Links::keep ? AT_SYMLINK_NOFOLLOW : 0);
    if (::statx(AT_FDCWD, path.c_str(), flags, STATX_BASIC_STATS | STATX_BTIME, &facts) != 0) {
        return std::nullopt;
    }
    const auto time = [](const statx_timestamp& stamp) { return timespec{stamp.tv_sec, stamp.tv_nsec}; };
    return FileFacts{.mode = facts.stx_mode,
                     .device = makedev(facts.stx_dev_major, facts.stx_dev_minor),
                     .inode = facts.stx_ino,
                     .names = facts.stx_nlink,
                     .bytes = facts.stx_size,
                     .stored_bytes = std::min(facts.stx_size, facts.stx_blocks * S_BLKSIZE),
                     .modified = time(facts.stx_mtime),
                     .changed_ns = in_nanoseconds(time(facts.stx_ctime)),
                     .born_ns = (facts.stx_mask & STATX_BTIME) != 0 ? in_nanoseconds(time(facts.stx_btime)) : 0};
}

bool have_same_content(const std::filesystem::path& left, const std::filesystem::path& right) {
    const auto one = facts_of(left);
    const auto other = facts_of(right);
    if (!one || !other || (one->mode & S_IFMT) != (other->mode & S_IFMT) || one->bytes != other->bytes) {
        return false;
    }
    if (S_ISLNK(one->mode)) {
        return std::filesystem::read_symlink(left) == std::filesystem::read_symlink(right);
    }
    std::ifstream first(left, std::ios::binary);
    std::ifstream second(right, std::ios::binary);
    constexpr std::streamsize block_bytes = 1 << 16;
    std::string first_block(block_bytes, '\0');
    std::string second_block(block_bytes, '\0');
    while (first && second && first_block == second_block) {
        first.read(first_block.data(), block_bytes);
        second.read(second_block.data(), block_bytes);
    }
    return first.eof() && second.eof() && first_block == second_block;
}

std::int64_t file_clock_ns() {
    timespec now{};
    ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return in_nanoseconds(now);
}

std::int64_t await_file_clock_tick() {
    // Since Linux 6.13 a stamp can also come from the precise clock, which is ahead of the other.
    const auto precise_ns = [] {
        return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
    };
    // The second condition ends the wait if the clock is set back.
    for (const auto called_ns = precise_ns(); file_clock_ns() <= called_ns && precise_ns() >= called_ns;) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return file_clock_ns();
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
