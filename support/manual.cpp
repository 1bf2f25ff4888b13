#include "support/manual.h"

#include <algorithm>
#include <array>
#include <cctype>

#include <fmt/core.h>

#include "support/text.h"

namespace rdv {
namespace {

constexpr std::size_t help_column = 32;

/// The entries of each section.
std::vector<std::vector<Manual::Entry>> in_sections(const std::vector<Manual::Entry>& entries) {
    std::vector<std::vector<Manual::Entry>> sections;
    for (const auto& entry : entries) {
        const auto known =
            std::ranges::find_if(sections, [&](const auto& other) { return other.front().section == entry.section; });
        (known == sections.end() ? sections.emplace_back() : *known).push_back(entry);
    }
    return sections;
}

/// The text as roff prints it, also at the start of a line.
std::string roff(std::string_view text) {
    constexpr std::string_view special = "\\-'`~";
    constexpr std::array<std::string_view, special.size()> escapes{"\\e", "\\-", "\\(aq", "\\(ga", "\\(ti"};
    std::string result = "\\&";
    for (const char& letter : text) {
        const auto found = special.find(letter);
        result += found == std::string_view::npos ? std::string_view(&letter, 1) : escapes.at(found);
    }
    return result;
}

std::string in_capitals(std::string text) {
    std::ranges::transform(text, text.begin(), [](unsigned char c) { return static_cast<char>(std::toupper(c)); });
    return text;
}

std::string man_term(const Manual& manual, const Manual::Entry& entry) {
    if (entry.is_command) {
        return fmt::format("\\fB{}\\fR(1)", roff(manual.page_name() + "-" + entry.names));
    }
    std::string term;
    for (const auto name : split(entry.names, ',')) {
        term += fmt::format("{}\\f{}{}\\fR", term.empty() ? "" : ", ", name.starts_with('-') ? 'B' : 'I', roff(name));
    }
    return entry.value.empty() ? term : fmt::format("{} \\fI{}\\fR", term, roff(entry.value));
}

} // namespace

std::string Manual::help() const {
    auto text = fmt::format("{}\nUsage: {} [OPTIONS]{}\n", summary, command, operands);
    for (const auto& section : in_sections(entries)) {
        text += fmt::format("\n{}:\n", section.front().section);
        for (const auto& entry : section) {
            auto term = fmt::format("  {}{}{}", entry.names, entry.value.empty() ? "" : " ", entry.value);
            term += term.size() + 2 <= help_column ? std::string(help_column - term.size(), ' ')
                                                   : "\n" + std::string(help_column, ' ');
            text += term + entry.help + "\n";
        }
    }
    text += examples.empty() ? "" : "\nExamples:\n";
    for (const auto& line : examples) {
        text += "  " + line + "\n";
    }
    return text;
}

std::string Manual::page_name() const {
    auto name = command;
    std::ranges::replace(name, ' ', '-');
    return name;
}

std::string Manual::man_page(std::string_view version, std::string_view related) const {
    auto text = fmt::format(
        ".TH {} 1 \"\" \"{}\" \"User Commands\"\n.nh\n.ad l\n.SH NAME\n{} \\- {}\n.SH SYNOPSIS\n{}\n",
        in_capitals(page_name()), version, page_name(), roff(summary), roff(command + " [OPTIONS]" + operands));
    for (const auto& section : in_sections(entries)) {
        text += fmt::format(".SH {}\n", roff(in_capitals(section.front().section)));
        for (const auto& entry : section) {
            text += fmt::format(".TP\n{}\n{}\n", man_term(*this, entry), roff(entry.help));
        }
    }
    text += examples.empty() ? "" : ".SH EXAMPLES\n";
    for (const auto& line : examples) {
        text += fmt::format(".nf\n{}\n.fi\n", roff(line));
    }
    return text + fmt::format(".SH SEE ALSO\n{}\n", roff(related));
}

std::optional<std::string> Manual::completions(std::string_view previous) const {
    constexpr std::array<std::string_view, 5> paths{"FILE", "FOLDER", "PATH", "PATH...", "URI"};
    std::string words;
    for (const auto& entry : entries) {
        for (const auto name : split(entry.names, ',')) {
            if (name == previous && !entry.value.empty()) {
                return std::ranges::count(paths, entry.value) > 0 ? std::nullopt : std::optional<std::string>("");
            }
            words += entry.is_command || name.starts_with('-') ? std::string(name) + "\n" : "";
        }
    }
    return words;
}

} // namespace rdv
