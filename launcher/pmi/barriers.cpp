#include "launcher/pmi/barriers.h"

#include <numeric>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "support/text.h"

namespace rdv::launch::pmi {

std::optional<BarrierGroup> parse_barrier_group(std::string_view text, const Layout& layout, Rank caller) {
    const auto own_part = layout.part_of(caller);
    const auto members = text.substr(0, text.find(':'));
    const auto tag = members.size() < text.size() ? parse_integer(text.substr(members.size() + 1)) : 0;
    if (!tag) {
        return std::nullopt;
    }
    BarrierGroup group{std::string(text), text.empty() ? "" : std::to_string(*tag), {own_part}, layout.ranks(own_part)};
    if (text.empty() || members == "WORLD") {
        group.parts.resize(layout.parts());
        std::iota(group.parts.begin(), group.parts.end(), 0);
    } else if (members != "NODE") {
        std::set<Rank> ranks;
        for (const auto word : split(members, ',')) {
            const auto rank = parse_integer(word).value_or(-1);
            if (rank < 0 || rank >= layout.size()) {
                return std::nullopt;
            }
            ranks.insert(static_cast<Rank>(rank));
        }
        if (!ranks.contains(caller)) {
            return std::nullopt;
        }
        group = {fmt::format("{}:{}", fmt::join(ranks, ","), group.tag), group.tag, {}, 0};
        for (const auto rank : ranks) {
            const auto part = layout.part_of(rank);
            group.own_ranks += part == own_part ? 1 : 0;
            if (group.parts.empty() || group.parts.back() != part) {
                group.parts.push_back(part);
            }
        }
    }
    return group;
}

} // namespace rdv::launch::pmi
