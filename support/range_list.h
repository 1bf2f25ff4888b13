// A set of numbers, as people write it: "0,4-7".
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace rdv {

class RangeList {
public:
    /// Nothing unless `text` names at least one number.
    [[nodiscard]] static std::optional<RangeList> parse(std::string_view text);

    void add(std::uint32_t number) { add(number, number); }
    void add(const RangeList& other);

    [[nodiscard]] bool empty() const { return ranges_.empty(); }
    [[nodiscard]] std::uint64_t size() const;
    /// Only if it is not empty.
    [[nodiscard]] std::uint32_t highest() const { return ranges_.rbegin()->second; }
    /// Whether the list has any of the `count` numbers from `first` on. An empty list chooses every number.
    [[nodiscard]] bool chooses(std::uint32_t first, std::uint32_t count = 1) const;
    [[nodiscard]] std::string text() const;

private:
    void add(std::uint32_t first, std::uint32_t last);

    /// Each range's last number, by its first. No two touch.
    std::map<std::uint32_t, std::uint32_t> ranges_;
};

} // namespace rdv
