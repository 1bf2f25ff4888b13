// A description of one command, and what is made from it: its help, its man page and a shell's completion.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rdv {

struct Manual {
    /// An option, a positional argument or a subcommand.
    struct Entry {
        /// Such as "-n,--ranks".
        std::string names;
        /// What the help calls an option's value. It ends with "..." if the option may be repeated.
        std::string value;
        std::string help;
        /// The heading above it. Sections are shown in the order of their first entries.
        std::string section;
        bool is_command = false;
    };

    /// Such as "rdv run".
    std::string command;
    std::string summary;
    /// What follows "[OPTIONS]" in the line of usage, each part with a space before it.
    std::string operands;
    std::vector<Entry> entries;
    std::vector<std::string> examples;

    [[nodiscard]] std::string help() const;
    /// Such as "rdv-run".
    [[nodiscard]] std::string page_name() const;
    /// In roff. `related` is the text of SEE ALSO.
    [[nodiscard]] std::string man_page(std::string_view version, std::string_view related) const;
    /// The words that may follow `previous`, one a line. Nothing if a path follows, which a shell completes better.
    [[nodiscard]] std::optional<std::string> completions(std::string_view previous) const;
};

} // namespace rdv
