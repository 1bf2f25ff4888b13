#include "cli/submit/script.h"

#include <algorithm>
#include <regex>
#include <stdexcept>
#include <utility>

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::submit {
namespace {

constexpr std::size_t longest_job_name = 40;

bool is_plain(char letter, std::string_view also) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || (letter >= '0' && letter <= '9') ||
           also.find(letter) != std::string_view::npos;
}

std::string shell_word(const std::string& word) {
    if (!word.empty() && std::ranges::all_of(word, [](char letter) { return is_plain(letter, "_-./:=,+@"); })) {
        return word;
    }
    std::string text = "'";
    for (const char letter : word) {
        text += letter;
        if (letter == '\'') {
            text += "\\''";
        } else if (letter == '\n' || letter == '\r' || letter == '\\') {
            // Grid Engine and LSF look for directives in every line, Slurm refuses "\r\n", and PBS joins "\\\n".
            text += "''";
        }
    }
    return text + "'";
}

std::map<std::string, Words> placeholders(const Plan& plan) {
    return {{"name", {job_name(plan.group)}},
            {"jobs", {std::to_string(plan.jobs)}},
            {"ranks", {std::to_string(plan.ranks)}},
            {"options", plan.scheduler_options},
            {"script", {script_file(plan)}}};
}

bool has_placeholder(std::string_view text, const std::string& key) {
    return fill_in(text, {{key, {}}}) != text;
}

} // namespace

std::string shell_words(const Words& words) {
    std::string text;
    for (const auto& word : words) {
        text += (text.empty() ? "" : " ") + shell_word(word);
    }
    return text;
}

Words split_words(std::string_view text) {
    Words words;
    bool in_word = false;
    char quote = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const char letter = text[at];
        if (quote == 0 && (letter == ' ' || letter == '\t' || letter == '\n')) {
            in_word = false;
            continue;
        }
        if (!std::exchange(in_word, true)) {
            words.emplace_back();
        }
        const char next = at + 1 < text.size() ? text[at + 1] : '\0';
        if (letter == '\\' && next != 0 && (quote == 0 || (quote == '"' && (next == '"' || next == '\\')))) {
            words.back() += text[++at];
        } else if (quote == 0 ? letter == '"' || letter == '\'' : letter == quote) {
            quote = quote == 0 ? letter : '\0';
        } else {
            words.back() += letter;
        }
    }
    if (quote != 0) {
        throw std::invalid_argument(fmt::format("a quote is left open in {}", in_quotes(text)));
    }
    return words;
}

std::string fill_in(std::string_view text, const std::map<std::string, Words>& values) {
    std::string filled;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const bool opens = text[at] == '{' && (at == 0 || text[at - 1] != '$');
        const auto end = opens ? text.find('}', at) : std::string_view::npos;
        const auto value =
            end != std::string_view::npos ? values.find(std::string(text.substr(at + 1, end - at - 1))) : values.end();
        if (value == values.end()) {
            filled += text[at];
        } else {
            filled += shell_words(value->second);
            at = end;
        }
    }
    return filled;
}

std::string job_name(std::string_view group) {
    auto name = fmt::format("rdv-{}", group).substr(0, longest_job_name);
    std::ranges::replace_if(
        name, [](char letter) { return !is_plain(letter, "_-."); }, '_');
    return name;
}

std::string job_script(const Plan& plan) {
    const auto& scheduler = plan.scheduler;
    std::string script = "#!/bin/sh\n";
    for (const auto lines :
         {scheduler.directives, plan.jobs > 1 ? scheduler.array_directive : scheduler.single_directive}) {
        script += lines.empty() ? "" : fill_in(lines, placeholders(plan)) + "\n";
    }
    script += fmt::format("cd {} || exit\n", shell_word(plan.folder));
    script += fmt::format("export RDV_URI={} RDV_AUTOSTART={:d} RDV_SUBMISSION={}\n", shell_word(plan.uri_file),
                          plan.autostart, shell_word(plan.submission));
    return script + fmt::format("exec {} {}\n", shell_words({plan.rdv, "run", "--group=" + plan.group}),
                                shell_words(plan.run_arguments));
}

Words unknown_placeholders(const Plan& plan) {
    auto values = placeholders(plan);
    values["index"] = {};
    // Not the shell's ${word}, nor a word in quotes, which is for a program such as awk.
    const std::regex candidate(R"((?:^|[^${'"])(\{([A-Za-z_]{1,20})\}))");
    const std::string command(plan.scheduler.submit);
    Words unknown;
    for (std::sregex_iterator at(command.begin(), command.end(), candidate); at != std::sregex_iterator(); ++at) {
        if (!values.contains(at->str(2))) {
            unknown.push_back(at->str(1));
        }
    }
    return unknown;
}

std::string script_file(const Plan& plan) {
    return has_placeholder(plan.scheduler.submit, "script")
               ? fmt::format("{}/{}.{}.sh", plan.folder, job_name(plan.group), plan.submission)
               : "";
}

std::vector<std::string> submit_commands(const Plan& plan) {
    const auto& scheduler = plan.scheduler;
    const bool is_array = !scheduler.array_directive.empty() ||
                          (has_placeholder(scheduler.submit, "jobs") && !has_placeholder(scheduler.submit, "index"));
    auto values = placeholders(plan);
    std::vector<std::string> commands;
    for (std::uint32_t index = 1; index <= (is_array ? 1 : plan.jobs); ++index) {
        values["index"] = {std::to_string(index)};
        commands.emplace_back(trim(fill_in(scheduler.submit, values)));
    }
    return commands;
}

} // namespace rdv::submit
