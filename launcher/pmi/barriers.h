// Who takes part in a PMI barrier.
//
// A plain barrier is for the whole world. From PMI 1.2 on a rank may name a group instead, as MPICH 5 can for MPI_Init
// and for each communicator of a session: "WORLD:TAG", "NODE:TAG" or "0,3,5:TAG". Several such barriers may be open.
#pragma once

#include <optional>
#include <string_view>

#include "launcher/placement/layout.h"

namespace rdv::launch::pmi {

struct BarrierGroup {
    /// The same for all members, however they list each other. Empty for the plain barrier.
    std::string name;
    /// The number that the answer repeats.
    std::string tag;
    /// Those with a member, in order.
    std::vector<std::uint32_t> parts;
    /// How many of the own part's ranks are members.
    std::uint32_t own_ranks = 0;
};

/// `caller` counts within the world. Nothing if `text` is no group, or one without the caller. Empty is the plain one.
[[nodiscard]] std::optional<BarrierGroup> parse_barrier_group(std::string_view text, const Layout& layout, Rank caller);

} // namespace rdv::launch::pmi
