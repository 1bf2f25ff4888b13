#include "support/range_list.h"

#include <algorithm>

#include "support/text.h"

namespace rdv {

std::optional<RangeList> RangeList::parse(std::string_view text) {
    RangeList list;
    for (const auto range : split(text, ',')) {
        const auto dash = range.find('-');
        const auto first = parse_integer(range.substr(0, dash)).value_or(-1);
        const auto last = dash == std::string_view::npos ? first : parse_integer(range.substr(dash + 1)).value_or(-1);
        if (first < 0 || last < first || last > INT32_MAX) {
            return std::nullopt;
        }
        list.add(static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(last));
    }
    return list.empty() ? std::nullopt : std::optional(list);
}

void RangeList::add(std::uint32_t first, std::uint32_t last) {
    auto next = ranges_.upper_bound(last + 1);
    while (next != ranges_.begin() && std::prev(next)->second + 1 >= first) {
        first = std::min(first, std::prev(next)->first);
        last = std::max(last, std::prev(next)->second);
        next = ranges_.erase(std::prev(next));
    }
    ranges_.emplace(first, last);
}

void RangeList::add(const RangeList& other) {
    for (const auto& [first, last] : other.ranges_) {
        add(first, last);
    }
}

std::uint64_t RangeList::size() const {
    std::uint64_t count = 0;
    for (const auto& [first, last] : ranges_) {
        count += last - first + 1;
    }
    return count;
}

bool RangeList::chooses(std::uint32_t first, std::uint32_t count) const {
    const auto beyond = ranges_.lower_bound(first + count);
    return empty() || (beyond != ranges_.begin() && std::prev(beyond)->second >= first);
}

std::string RangeList::text() const {
    std::string text;
    for (const auto& [first, last] : ranges_) {
        text += (text.empty() ? "" : ",") + std::to_string(first) + (last == first ? "" : "-" + std::to_string(last));
    }
    return text;
}

} // namespace rdv
