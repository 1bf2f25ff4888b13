#include "cli/submit/script.h"

#include <algorithm>
#include <regex>
#include <stdexcept>
#include <utility>

#include <fmt/core.h>

#include "cli/submit/scheduler_options.h"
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

std::map<std::string, Words> sizes(const Recipe& recipe) {
    const auto number = [](std::uint64_t value) { return Words{std::to_string(value)}; };
    const auto cpus_per_rank = std::max(recipe.cpus_per_rank(), 1U);
    return {{"nodes", number(nodes_of(recipe))},
            {"ranks", number(recipe.ranks())},
            {"cpus", number(cpus_of(recipe))},
            {"all_ranks", number(std::uint64_t{nodes_of(recipe)} * recipe.ranks())},
            {"all_cpus", number(nodes_of(recipe) * cpus_of(recipe))},
            {"cpus_per_rank", number(cpus_per_rank)},
            {"threads", number(recipe.threads() != 0 ? recipe.threads() : cpus_per_rank)}};
}

/// The scheduler's options that only some jobs need, each with its value.
Words further_options(const Recipe& recipe) {
    const auto scheduler = scheduler_of(recipe);
    Words options;
    for (const auto& [is_needed, option] : {std::pair(recipe.cpus_per_rank() != 0, scheduler.cpus_option),
                                            {nodes_of(recipe) > 1, scheduler.nodes_option},
                                            {recipe.exclusive(), scheduler.exclusive_option}}) {
        if (is_needed && !option.empty()) {
            options.push_back(fill_in(option, sizes(recipe)));
        }
    }
    return options;
}

std::map<std::string, Words> placeholders(const Recipe& recipe, std::uint32_t jobs) {
    Words options(recipe.scheduler_options().begin(), recipe.scheduler_options().end());
    if (recipe.submitted_jobs() != 0) {
        options = without_array_option(recipe.scheduler(), options);
    }
    for (const auto& option : scheduler_of(recipe).directives.empty() ? further_options(recipe) : Words{}) {
        const auto words = split_words(option);
        options.insert(options.begin(), words.begin(), words.end());
    }
    auto values = sizes(recipe);
    values.insert({{"name", {job_name(recipe.group())}},
                   {"jobs", {std::to_string(jobs)}},
                   {"options", options},
                   {"script", {script_file(recipe)}}});
    return values;
}

/// What the job script becomes, so that the scheduler's signals reach the launcher.
Words launch_command(const Recipe& recipe) {
    Words words;
    if (!recipe.functions().empty()) {
        // A /bin/sh that is not bash drops them from its environment, and cannot export them either.
        words.emplace_back("env");
        words.insert(words.end(), recipe.functions().begin(), recipe.functions().end());
        if (recipe.rdv().find('=') != std::string::npos) {
            // To env, that path would be one more variable.
            words.insert(words.end(), {"nice", "-n", "0"});
        }
    }
    words.insert(words.end(), {recipe.rdv(), recipe.held() ? "hold" : "run", "--group=" + recipe.group()});
    words.insert(words.end(), recipe.run_arguments().begin(), recipe.run_arguments().end());
    return words;
}

std::string launch_lines(const Recipe& recipe, char separator) {
    auto lines = fmt::format("cd {} || exit{}", shell_word(recipe.folder()), separator);
    lines += fmt::format("export RDV_URI={} RDV_AUTOSTART={:d} RDV_SUBMISSION={}{}", shell_word(recipe.uri_file()),
                         recipe.autostart(), shell_word(recipe.submission()), separator);
    lines += "export RDV_SUPERVISE=1";
    lines += recipe.port_range().empty() ? "" : " RDV_PORT_RANGE=" + shell_word(recipe.port_range());
    lines += recipe.scheduler().empty() ? "" : fmt::format(" RDV_ARRAY_OFFSET={}", recipe.submitted_jobs());
    lines +=
        recipe.shape() == 0 ? "" : fmt::format(" RDV_SHAPE={}:{}", recipe.shape(), recipe.jobs() * nodes_of(recipe));
    return lines + fmt::format("{}exec {}", separator, shell_words(launch_command(recipe)));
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

std::uint32_t nodes_of(const Recipe& recipe) {
    return std::max(recipe.nodes(), 1U);
}

std::uint64_t cpus_of(const Recipe& recipe) {
    return std::uint64_t{recipe.ranks()} * std::max(recipe.cpus_per_rank(), 1U);
}

Scheduler scheduler_of(const Recipe& recipe) {
    if (recipe.scheduler().empty()) {
        return {.submit = recipe.submit_command()};
    }
    const auto* known = find_scheduler(recipe.scheduler());
    if (known == nullptr) {
        throw std::runtime_error(fmt::format("this release knows no scheduler {}", in_quotes(recipe.scheduler())));
    }
    return *known;
}

std::vector<std::uint32_t> array_sizes(const Recipe& recipe, std::uint32_t jobs) {
    const Words options(recipe.scheduler_options().begin(), recipe.scheduler_options().end());
    const bool is_users_array =
        recipe.submitted_jobs() == 0 && without_array_option(recipe.scheduler(), options) != options;
    const auto largest = recipe.largest_array() == 0 || is_users_array ? jobs : recipe.largest_array();
    std::vector<std::uint32_t> sizes;
    for (; jobs > 0; jobs -= sizes.back()) {
        sizes.push_back(std::min(jobs, largest));
    }
    return sizes;
}

std::string job_script(const Recipe& recipe, std::uint32_t jobs) {
    const auto scheduler = scheduler_of(recipe);
    std::string script = "#!/bin/sh\n";
    for (const auto lines : {scheduler.directives, jobs > 1 ? scheduler.array_directive : scheduler.single_directive}) {
        script += lines.empty() ? "" : fill_in(lines, placeholders(recipe, jobs)) + "\n";
    }
    for (const auto& option : scheduler.directives.empty() ? Words{} : further_options(recipe)) {
        script += fmt::format("{} {}\n", split(scheduler.directives, ' ').front(), option);
    }
    if (nodes_of(recipe) == 1) {
        return script + launch_lines(recipe, '\n') + "\n";
    }
    // The launchers' own output goes into pipes.
    script += "export RDV_OUTPUT_FILE=\"$(readlink /proc/$$/fd/2)\"\n";
    // Not every scheduler's launcher hands on the script's folder and variables.
    return script + fmt::format("exec {} /bin/sh -c {}\n", fill_in(scheduler.on_each_node, sizes(recipe)),
                                shell_word(launch_lines(recipe, ';')));
}

Words unknown_placeholders(const Recipe& recipe) {
    auto values = placeholders(recipe, 1);
    values["index"] = {};
    // Not the shell's ${word}, nor a word in quotes, which is for a program such as awk.
    const std::regex candidate(R"((?:^|[^${'"])(\{([A-Za-z_]{1,20})\}))");
    const std::string command(scheduler_of(recipe).submit);
    Words unknown;
    for (std::sregex_iterator at(command.begin(), command.end(), candidate); at != std::sregex_iterator(); ++at) {
        if (!values.contains(at->str(2))) {
            unknown.push_back(at->str(1));
        }
    }
    return unknown;
}

std::string script_file(const Recipe& recipe) {
    if (!has_placeholder(scheduler_of(recipe).submit, "script")) {
        return "";
    }
    // Queued jobs have yet to read the earlier ones.
    const auto batch = recipe.submitted_jobs() == 0 ? "" : fmt::format(".{}", recipe.submitted_jobs());
    return fmt::format("{}/{}.{}{}.sh", recipe.folder(), job_name(recipe.group()), recipe.submission(), batch);
}

Words submit_commands(const Recipe& recipe, std::uint32_t jobs) {
    const auto scheduler = scheduler_of(recipe);
    const bool is_array = !scheduler.array_directive.empty() ||
                          (has_placeholder(scheduler.submit, "jobs") && !has_placeholder(scheduler.submit, "index"));
    auto values = placeholders(recipe, jobs);
    Words commands;
    for (std::uint32_t index = 1; index <= (is_array ? 1 : jobs); ++index) {
        values["index"] = {std::to_string(recipe.submitted_jobs() + index)};
        commands.emplace_back(trim(fill_in(scheduler.submit, values)));
    }
    return commands;
}

} // namespace rdv::submit
