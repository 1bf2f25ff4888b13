#include "ompi/job_ids.h"

#include <algorithm>
#include <array>
#include <charconv>

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::ompi {
namespace {

/// A job id is a 16-bit family and a number within it, of which Open MPI keeps only 15 bits in places. Launchers count
/// that number from 0, so random ids use the upper half of its range and cannot collide with theirs.
constexpr std::uint32_t random_id_bits = 0x7fff3fff;
constexpr std::uint32_t random_id_marker = 0x4000;

constexpr std::string_view world_prefix = "rdv-";
constexpr std::size_t step_digits = 16;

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

std::optional<std::uint64_t> leading_step(std::string_view text) {
    if (text.size() < world_prefix.size() + step_digits) {
        return std::nullopt;
    }
    const auto digits = text.substr(world_prefix.size(), step_digits);
    std::uint64_t id = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), id, 16);
    return text.starts_with(namespace_of(id)) ? std::optional(id) : std::nullopt;
}

} // namespace

std::uint32_t job_id(std::string_view nspace, Version version) {
    if (version == Version::v4) {
        // Under its own launcher, as with the bridge, a namespace is the id in decimal.
        const auto number = parse_integer(nspace);
        return number ? static_cast<std::uint32_t>(*number) : one_at_a_time(nspace) & ~0x8000U;
    }
    const auto at = nspace.rfind('@');
    const auto hash = one_at_a_time(nspace.substr(0, at));
    const auto number = at == std::string_view::npos ? 0 : parse_integer(nspace.substr(at + 1)).value_or(0);
    return ((hash ^ (hash >> 16U)) << 16U) | static_cast<std::uint16_t>(number);
}

bool JobIds::add(const std::string& nspace) {
    return std::ranges::all_of(std::array{Version::v4, Version::v5_or_later}, [&](Version version) {
        return namespaces_.try_emplace({version, job_id(nspace, version)}, nspace).first->second == nspace;
    });
}

std::string random_namespace(std::uint32_t random, Version version) {
    auto id = (random & random_id_bits) | random_id_marker;
    if (id >> 16U == 0) {
        id |= 1U << 16U; // Family 0 means a launch without mpirun.
    }
    return version == Version::v4 ? std::to_string(id) : fmt::format("rdv{}@{}", id >> 16U, id & 0xffffU);
}

bool is_random_namespace(std::string_view nspace, Version version) {
    if (version != Version::v4) {
        return nspace.starts_with("rdv");
    }
    const auto id = parse_integer(nspace);
    return id && (*id & ~std::int64_t{random_id_bits}) == random_id_marker;
}

std::string world_name(std::uint64_t step_id) {
    return fmt::format("{}{:016x}", world_prefix, step_id);
}

std::string namespace_of(std::uint64_t step_id) {
    // Open MPI packs a job id into a pointer, where it has room for 15 bits of the number.
    return fmt::format("{}@{}", world_name(step_id), step_id % 0x7fff + 1);
}

std::optional<std::uint64_t> step_of_namespace(std::string_view nspace) {
    const auto id = leading_step(nspace);
    return id && namespace_of(*id) == nspace ? id : std::nullopt;
}

std::vector<std::uint64_t> steps_named_in(std::string_view text) {
    std::vector<std::uint64_t> steps;
    for (auto at = text.find(world_prefix); at != std::string_view::npos; at = text.find(world_prefix, at + 1)) {
        if (const auto id = leading_step(text.substr(at)); id && (steps.empty() || steps.back() != *id)) {
            steps.push_back(*id);
        }
    }
    return steps;
}

} // namespace rdv::ompi
