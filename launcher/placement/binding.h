// What the user asks about the CPUs of ranks.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace rdv::launch {

enum class BindTo { share, core, numa, none };

[[nodiscard]] constexpr std::optional<BindTo> bind_to_named(std::string_view name) {
    return name == "share"  ? std::optional(BindTo::share)
           : name == "core" ? std::optional(BindTo::core)
           : name == "numa" ? std::optional(BindTo::numa)
           : name == "none" ? std::optional(BindTo::none)
                            : std::nullopt;
}

struct Binding {
    /// The kernel's own limit.
    static constexpr std::uint32_t most_cpus = 8192;

    std::optional<BindTo> bind_to;
    /// 0: not given.
    std::uint32_t cpus_per_rank = 0;
    bool report = false;

    [[nodiscard]] BindTo unit() const { return bind_to.value_or(cpus_per_rank != 0 ? BindTo::core : BindTo::share); }
};

} // namespace rdv::launch
