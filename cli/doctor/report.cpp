#include <algorithm>
#include <regex>

#include <fmt/core.h>

#include "cli/command.h"
#include "cli/doctor/doctor.h"
#include "support/text.h"

namespace rdv::doctor {
namespace {

constexpr std::size_t most_quoted_lines = 12;

/// Hides URIs, which hold the secret. A program that fails may print its whole environment.
std::string without_uris(const std::string& text) {
    static const std::regex uri(R"((rdv://[^/\s]{0,4096}/)\S{1,8192})");
    return std::regex_replace(text, uri, "$1...");
}

} // namespace

void Report::write(const std::string& lines) {
    text_ += lines;
    cli::print(lines);
}

void Report::add(const std::string& mark, const std::string& topic, const std::string& text) {
    write(fmt::format("{:<4}  {:<11}  {}\n", mark, topic, without_uris(printable(text))));
}

void Report::warn(const std::string& topic, const std::string& text) {
    ++warnings_;
    add("warn", topic, text);
}

void Report::fail(const std::string& topic, const std::string& text) {
    ++problems_;
    add("FAIL", topic, text);
}

void Report::quote(const std::string& output) {
    auto lines = split(output, '\n');
    std::erase_if(lines, [](std::string_view line) { return trim(line).find_first_not_of('-') == std::string::npos; });
    lines.resize(std::min(lines.size(), most_quoted_lines));
    for (const auto line : lines) {
        add("", "", fmt::format("| {}", trim(line)));
    }
}

int Report::conclude() {
    write(fmt::format("\n{}, {}\n", counted(problems_, "problem"), counted(warnings_, "warning")));
    return problems_ == 0 ? 0 : 1;
}

} // namespace rdv::doctor
