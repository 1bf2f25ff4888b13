// One part's copy of a world's keys and values. What its ranks put reaches other parts through barriers.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace rdv::launch::pmi {

class KeySpace {
public:
    /// Longer values have broken MPICH and MVAPICH.
    static constexpr std::size_t value_bytes = 1024;

    /// For what every part knows from the start.
    void preset(const std::string& key, std::string value) { values_[key] = std::move(value); }
    /// Returns why not, as one word, or nothing.
    [[nodiscard]] std::string_view put(std::string_view key, std::string_view value);
    [[nodiscard]] std::optional<std::string> get(std::string_view key) const;

    /// Grows with each put.
    [[nodiscard]] std::uint64_t position() const { return known_to_all_ + puts_.size(); }
    /// The puts that one of these other parts may lack.
    [[nodiscard]] std::string news_for(const std::vector<std::uint32_t>& parts) const;
    /// The same for all other parts.
    [[nodiscard]] const std::string& news_for_all() const { return puts_; }
    /// Takes another part's news.
    void merge(std::string_view news);

    // The puts up to `position` have arrived.
    void reached(const std::vector<std::uint32_t>& parts, std::uint64_t position);
    void reached_all(std::uint64_t position);

private:
    std::unordered_map<std::string, std::string> values_;
    /// Those after known_to_all_, with a NUL after each key and each value.
    std::string puts_;
    std::uint64_t known_to_all_ = 0;
    std::map<std::uint32_t, std::uint64_t> known_to_;
};

} // namespace rdv::launch::pmi
