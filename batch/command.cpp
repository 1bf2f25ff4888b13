#include "batch/command.h"

#include <algorithm>
#include <iterator>
#include <sstream>

#include <fnmatch.h>
#include <unistd.h>

#include "support/spawn.h"
#include "support/text.h"

namespace rdv::batch {

std::string text_of(const Command& command) {
    const auto& words = command.words;
    return words.size() == 3 && words[0] == "/bin/sh" && words[1] == "-c" ? words[2] : shell_words(words);
}

SubprocessPlan plan_of(const Command& command, std::chrono::milliseconds time_limit,
                       const std::function<bool(std::string_view)>& is_handed_on) {
    auto variables = command.set;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        const std::string_view text = *entry;
        const std::string name(text.substr(0, text.find('=')));
        const auto unsets_it = [&](const auto& pattern) { return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0; };
        const auto sets_it = [&](const auto& setting) { return setting.starts_with(name + "="); };
        // RDV_URI may hold the secret, and schedulers show their commands' variables to other users.
        if (name != "RDV_URI" && std::ranges::none_of(command.unset, unsets_it) &&
            std::ranges::none_of(command.set, sets_it) && (!is_handed_on || is_handed_on(name))) {
            variables.emplace_back(text);
        }
    }
    return {.words = command.words, .variables = std::move(variables), .time_limit = time_limit, .detached = true};
}

SubprocessResult run_blocking(const Command& command, std::chrono::milliseconds time_limit) try {
    return run_subprocess(plan_of(command, time_limit));
} catch (const std::system_error& error) {
    return {.status = status_if_not_run, .errors = error.what()};
}

SubprocessResult run_briefly(const Command& command) {
    return run_blocking(command, std::chrono::seconds(5));
}

bool is_on_path(const char* program) {
    const auto path = environment("PATH").value_or("/usr/bin:/bin");
    return std::ranges::any_of(split(path, ':'), [&](std::string_view folder) {
        return ::access((std::filesystem::path(folder) / program).c_str(), X_OK) == 0;
    });
}

bool contains(std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
}

std::string_view word_after(std::string_view text, std::string_view label) {
    const auto at = text.find(label);
    const auto rest = at == std::string_view::npos ? "" : trim(text.substr(at + label.size()));
    return rest.substr(0, rest.find_first_of(" \t\n,"));
}

std::vector<Words> rows_of(std::string_view text) {
    std::vector<Words> rows;
    for (const auto line : split(text, '\n')) {
        std::istringstream words{std::string(line)};
        if (Words row(std::istream_iterator<std::string>(words), {}); !row.empty()) {
            rows.push_back(std::move(row));
        }
    }
    return rows;
}

std::string leading_number(std::string_view text) {
    return std::string(text.substr(0, text.find_first_not_of("0123456789")));
}

std::string_view line_after(std::string_view text, std::string_view label) {
    const auto at = text.find(label);
    const auto rest = at == std::string_view::npos ? "" : text.substr(at + label.size());
    return trim(rest.substr(0, rest.find('\n')));
}

std::vector<std::string_view> records_of(std::string_view listing, std::string_view label) {
    std::vector<std::string_view> records;
    for (auto at = listing.find(label); at != std::string_view::npos;) {
        const auto next = listing.find(label, at + 1);
        records.push_back(listing.substr(at, next - at));
        at = next;
    }
    return records;
}

Words ids_of_records_with(std::string_view tag, std::string_view listing, std::string_view label) {
    Words ids;
    for (const auto record : records_of(listing, label)) {
        if (contains(record, tag)) {
            ids.emplace_back(word_after(record, label));
        }
    }
    return ids;
}

Words followed_by(Words words, const Words& more) {
    words.insert(words.end(), more.begin(), more.end());
    return words;
}

} // namespace rdv::batch
