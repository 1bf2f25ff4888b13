#include "launcher/namespaces.h"

#include <charconv>

#include <fmt/core.h>

namespace rdv::launch {
namespace {

constexpr std::string_view prefix = "rdv-";
constexpr std::size_t id_digits = 16;

/// Open MPI packs a job id into a pointer, where it has room for 15 bits of this part.
std::uint32_t job_number(std::uint64_t group_id) {
    return static_cast<std::uint32_t>(group_id % 0x7fff) + 1;
}

/// Bob Jenkins's one-at-a-time hash, which Open MPI uses.
std::uint32_t one_at_a_time(std::string_view text) {
    std::uint32_t hash = 0;
    for (const char letter : text) {
        hash = (hash + static_cast<std::uint32_t>(letter)) * 1025U;
        hash ^= hash >> 6U;
    }
    hash *= 9U;
    return (hash ^ (hash >> 11U)) * 32769U;
}

std::optional<std::uint64_t> leading_group(std::string_view text) {
    if (text.size() < prefix.size() + id_digits) {
        return std::nullopt;
    }
    const auto digits = text.substr(prefix.size(), id_digits);
    std::uint64_t id = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), id, 16);
    return text.starts_with(namespace_of(id)) ? std::optional(id) : std::nullopt;
}

} // namespace

std::string world_name(std::uint64_t group_id) {
    return fmt::format("{}{:016x}", prefix, group_id);
}

std::string namespace_of(std::uint64_t group_id) {
    return fmt::format("{}@{}", world_name(group_id), job_number(group_id));
}

std::optional<std::uint64_t> group_of_namespace(std::string_view name) {
    const auto id = leading_group(name);
    return id && namespace_of(*id) == name ? id : std::nullopt;
}

std::vector<std::uint64_t> groups_named_in(std::string_view text) {
    std::vector<std::uint64_t> groups;
    for (auto at = text.find(prefix); at != std::string_view::npos; at = text.find(prefix, at + 1)) {
        if (const auto id = leading_group(text.substr(at)); id && (groups.empty() || groups.back() != *id)) {
            groups.push_back(*id);
        }
    }
    return groups;
}

std::vector<std::string> mpich_segments(std::uint64_t group_id, std::uint32_t job) {
    std::uint32_t fnv_1a = 0x811c9dc5U;
    for (const char letter : world_name(group_id)) {
        fnv_1a = (fnv_1a ^ static_cast<std::uint32_t>(letter)) * 0x1000193U;
    }
    return {fmt::format("/dev/shm/mpich_shm_{:x}_{}", fnv_1a, job),
            fmt::format("/dev/shm/mpich_vci_{:x}_{}", fnv_1a, job)};
}

bool JobIds::add(std::uint64_t group_id) {
    const auto id_4 = one_at_a_time(namespace_of(group_id)) & ~0x8000U;
    const auto hash = one_at_a_time(world_name(group_id));
    const auto id_5 = ((hash ^ (hash >> 16U)) << 16U) | job_number(group_id);
    return version_4_.emplace(id_4, group_id).first->second == group_id &&
           version_5_.emplace(id_5, group_id).first->second == group_id;
}

} // namespace rdv::launch
