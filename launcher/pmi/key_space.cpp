#include "launcher/pmi/key_space.h"

#include <algorithm>

#include "proto/limits.h"
#include "support/text.h"

namespace rdv::launch::pmi {

std::string_view KeySpace::put(std::string_view key, std::string_view value) {
    const auto fits = [](std::string_view text) {
        return text.size() <= value_bytes && text.find('\0') == std::string_view::npos;
    };
    if (key.empty() || !fits(key) || !fits(value)) {
        return "invalid_key_or_value";
    }
    if (puts_.size() + key.size() + value.size() + 2 >= limits::value_bytes) {
        return "too_many_puts_before_a_barrier";
    }
    puts_.append(key).append(1, '\0').append(value).append(1, '\0');
    values_[std::string(key)] = value;
    return {};
}

std::optional<std::string> KeySpace::get(std::string_view key) const {
    const auto found = values_.find(std::string(key));
    return found == values_.end() ? std::nullopt : std::optional(found->second);
}

std::string KeySpace::news_for(const std::vector<std::uint32_t>& parts) const {
    auto oldest = position();
    for (const auto part : parts) {
        const auto known = known_to_.find(part);
        oldest = std::min(oldest, known == known_to_.end() ? 0 : known->second);
    }
    return puts_.substr(std::max(oldest, known_to_all_) - known_to_all_);
}

void KeySpace::merge(std::string_view news) {
    const auto fields = split(news, '\0');
    for (std::size_t index = 0; index + 1 < fields.size(); index += 2) {
        values_[std::string(fields[index])] = fields[index + 1];
    }
}

void KeySpace::reached(const std::vector<std::uint32_t>& parts, std::uint64_t position) {
    for (const auto part : parts) {
        known_to_[part] = std::max(known_to_[part], position);
    }
}

void KeySpace::reached_all(std::uint64_t position) {
    if (position > known_to_all_) {
        puts_.erase(0, position - known_to_all_);
        known_to_all_ = position;
    }
}

} // namespace rdv::launch::pmi
