#include "batch/options.h"

#include <algorithm>
#include <array>

#include "support/text.h"

namespace rdv::batch {
namespace {

struct OptionUse {
    std::size_t first_word = 0;
    std::size_t words = 1;
    std::string value;
};

std::vector<OptionUse> uses_of(const OptionNames& names, const Words& options) {
    std::vector<OptionUse> uses;
    for (std::size_t at = 0; at < options.size(); ++at) {
        for (const auto name : names) {
            if (!options[at].starts_with(name)) {
                continue;
            }
            const auto rest = options[at].substr(name.size());
            if (rest.empty() && at + 1 < options.size()) {
                uses.push_back({at, 2, options[at + 1]});
            } else if (rest.starts_with('=')) {
                uses.push_back({at, 1, rest.substr(1)});
            } else if (name.size() == 2 && parse_integer(rest.substr(0, 1))) {
                uses.push_back({at, 1, rest});
            }
        }
    }
    return uses;
}

} // namespace

std::optional<std::string> value_of(const OptionNames& names, const Words& options) {
    const auto uses = uses_of(names, options);
    return uses.empty() ? std::nullopt : std::optional(uses.back().value);
}

Words detached(std::string_view flag, const Words& options) {
    Words words;
    for (const auto& word : options) {
        const bool has_value = word.starts_with(flag) && word.size() > flag.size();
        if (has_value) {
            words.emplace_back(flag);
        }
        words.push_back(word.substr(has_value ? flag.size() : 0));
    }
    return words;
}

std::optional<std::string> listed_value(std::string_view name, std::string_view key, const Words& options) {
    std::optional<std::string> value;
    for (const auto& use : uses_of({name}, detached(name, options))) {
        for (const auto item : split(use.value, ',')) {
            if (const auto equals = item.find('='); equals != std::string::npos && item.substr(0, equals) == key) {
                value = item.substr(equals + 1);
            }
        }
    }
    return value;
}

Words without_option(const OptionNames& names, Words options) {
    for (auto uses = uses_of(names, options); !uses.empty(); uses = uses_of(names, options)) {
        const auto first = options.begin() + static_cast<std::ptrdiff_t>(uses.front().first_word);
        options.erase(first, first + static_cast<std::ptrdiff_t>(uses.front().words));
    }
    return options;
}

std::optional<Throttle> throttle_from(const std::optional<std::string>& count, const std::string& spelling) {
    const auto jobs = parse_integer(count.value_or("")).value_or(0);
    return jobs > 0 ? std::optional(Throttle{jobs, spelling + std::to_string(jobs)}) : std::nullopt;
}

std::optional<Throttle> throttle_of_range(const std::optional<std::string>& range, const std::string& spelling) {
    const auto text = range.value_or("");
    const auto mark = text.rfind('%');
    return mark == std::string::npos ? std::nullopt
                                     : throttle_from(text.substr(mark + 1), spelling + text.substr(0, mark + 1));
}

bool starts_later(const Words& options) {
    constexpr std::array<std::string_view, 9> marks{
        "--dependency", "--begin", "--hold", "-hold_jid", "depend=", "-d", "-w", "-b", "-H"};
    return std::ranges::any_of(options, [&](const std::string& word) {
        return std::ranges::any_of(marks, [&](auto mark) { return word.starts_with(mark); });
    });
}

} // namespace rdv::batch
