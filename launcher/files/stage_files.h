// What the reader and the writer of staged files must compute alike.
#pragma once

#include <cstdint>
#include <ctime>
#include <string_view>

#include <zlib.h>

namespace rdv::launch {

inline constexpr std::int64_t nanoseconds_per_second = 1'000'000'000;

[[nodiscard]] inline std::int64_t to_nanoseconds(const timespec& time) {
    return time.tv_sec * nanoseconds_per_second + time.tv_nsec;
}

/// Starts from 0.
[[nodiscard]] inline std::uint32_t extend_checksum(std::uint32_t checksum, std::string_view bytes) {
    const void* start = bytes.data();
    return bytes.empty()
               ? checksum
               : static_cast<std::uint32_t>(::crc32_z(checksum, static_cast<const Bytef*>(start), bytes.size()));
}

} // namespace rdv::launch
