// The stated limits. docs/reference/guarantees.md lists them for users.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rdv::limits {

inline constexpr std::size_t mebibyte = std::size_t{1} << 20;

/// Room for an Open MPI port string (1024) with the suffixes that connect/accept adds.
inline constexpr std::size_t name_bytes = 2048;
/// One name's value, or one fence entry.
inline constexpr std::size_t value_bytes = 16 * mebibyte;
/// A host name, a program name, a job id or the reason for a failure.
inline constexpr std::size_t label_bytes = 4096;
/// All entries of one fence together.
inline constexpr std::size_t fence_bytes = 256 * mebibyte;
inline constexpr std::uint32_t fence_entries = 1U << 22;
inline constexpr std::uint32_t group_jobs = 1U << 20;
inline constexpr std::uint32_t group_ranks = 1U << 24;
inline constexpr std::size_t names = 1U << 22;
inline constexpr std::size_t leases = 1U << 20;
/// Calls of one lease that wait or are not yet settled.
inline constexpr std::size_t calls_per_lease = 1U << 16;
inline constexpr std::size_t default_memory_bytes = 2048 * mebibyte;

/// One serialized request. An Upstream message takes further requests only while it is small.
inline constexpr std::size_t request_bytes = 64 * mebibyte;
inline constexpr std::size_t requests_per_message = 1024;
/// One line between a client and its agent: the largest fence, in base64.
inline constexpr std::size_t local_message_bytes = 2 * fence_bytes;

} // namespace rdv::limits
