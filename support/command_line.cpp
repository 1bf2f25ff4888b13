#include "support/command_line.h"

#include <algorithm>
#include <map>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <fmt/core.h>
#include <unistd.h>

#include "support/system.h"
#include "support/text.h"

namespace rdv {
namespace {

constexpr std::size_t help_column = 32;

class FormatterWithProgram : public CLI::Formatter {
public:
    explicit FormatterWithProgram(std::string usage) : usage_(std::move(usage)) { column_width(help_column); }

    std::string make_usage(const CLI::App* app, std::string name) const override {
        auto usage = CLI::Formatter::make_usage(app, std::move(name));
        return usage.insert(usage.rfind(']') + 1, " " + usage_);
    }

private:
    std::string usage_;
};

/// For a command line that does not begin with one of the program's commands.
void refuse_all_but_help(const std::vector<std::string>& words) {
    if (words.empty()) {
        throw UsageError("a command is required");
    }
    if (const auto& first = words.front(); first != "-h" && first != "--help" && first != "--version") {
        throw UsageError(fmt::format("{} is not a command{}", in_quotes(first),
                                     first.starts_with('-') ? "; the command comes before its options" : ""));
    }
}

} // namespace

struct CommandLine::State {
    /// Takes values as typed: CLI11's own conversions read "[a,b]" as a list and "010" as octal.
    CLI::Option* add(const std::string& names, const std::string& value, const std::string& help,
                     std::function<void(const std::string&)> store) const {
        const auto store_all = [store = std::move(store)](const CLI::results_t& words) {
            std::ranges::for_each(words, store);
            return true;
        };
        return app->add_option(names, store_all, help)->type_name(names.starts_with('-') ? value : "");
    }

    /// Words that the parser had no use for.
    [[nodiscard]] std::vector<std::string> leftovers() const {
        // What follows a needless "--" goes back to the program's own parser.
        auto words = (app->get_parent() != nullptr ? app->get_parent() : app)->remaining(true);
        std::erase(words, "--");
        return words;
    }

    /// A misspelt option is the likely cause of any other complaint, such as that a required one is missing.
    [[nodiscard]] std::optional<std::string> unknown_option() const {
        const auto words = leftovers();
        if (words.empty() || !words.front().starts_with('-')) {
            return std::nullopt;
        }
        return fmt::format("{} is not an option of this command", in_quotes(words.front()));
    }

    [[nodiscard]] std::string explain(const std::exception& error, const std::vector<std::string>& words) const {
        for (const auto& word : words) {
            if (const auto known = advice.find(word); known != advice.end()) {
                return known->second;
            }
        }
        return unknown_option().value_or(error.what());
    }

    std::unique_ptr<CLI::App> root;
    CLI::App* app = nullptr;
    std::vector<std::unique_ptr<CommandLine>> subcommands;
    std::vector<std::string>* program = nullptr;
    bool needs_program = false;
    std::map<std::string, std::string> advice;
    std::function<int()> action;
    std::function<int(const std::vector<std::string>&)> foreign_action;
};

CommandLine::CommandLine(const std::string& program, const std::string& summary) : state_(std::make_unique<State>()) {
    state_->root = std::make_unique<CLI::App>(summary, program);
    state_->app = state_->root.get();
    state_->app->set_version_flag("--version", program + " " RDV_VERSION);
    state_->app->get_formatter()->column_width(help_column);
    state_->app->get_formatter()->label("SUBCOMMAND", "COMMAND");
    state_->app->allow_extras();
}

CommandLine::CommandLine(std::unique_ptr<State> state) : state_(std::move(state)) {}

CommandLine::~CommandLine() = default;

CommandLine& CommandLine::subcommand(const std::string& name, const std::string& summary) {
    auto state = std::make_unique<State>();
    state->app = state_->app->require_subcommand(0, 1)->add_subcommand(name, summary);
    state->app->group(summary.empty() ? "" : "Commands")->footer("");
    return *state_->subcommands.emplace_back(new CommandLine(std::move(state)));
}

void CommandLine::foreign_subcommand(const std::string& name, const std::string& summary,
                                     std::function<int(const std::vector<std::string>&)> run) {
    subcommand(name, summary).state_->foreign_action = std::move(run);
}

void CommandLine::examples(const std::vector<std::string>& lines) {
    std::string text = "Examples:";
    for (const auto& line : lines) {
        text += "\n  " + line;
    }
    state_->app->footer(text);
}

void CommandLine::flag(const std::string& names, bool& target, const std::string& help) {
    state_->app->add_flag(names, target, help);
}

void CommandLine::option(const std::string& names, const std::string& value, std::string& target,
                         const std::string& help, Need need) {
    state_->add(names, value, help, [&target](const std::string& word) { target = word; })
        ->required(need == Need::required);
}

void CommandLine::option(const std::string& names, const std::string& value, std::optional<std::string>& target,
                         const std::string& help) {
    state_->add(names, value, help, [&target](const std::string& word) { target = word; });
}

void CommandLine::option(const std::string& names, const std::string& value, std::vector<std::string>& target,
                         const std::string& help) {
    state_->add(names, value, help, [&target](const std::string& word) { target.push_back(word); })
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

void CommandLine::number(const std::string& names, const std::string& value, std::optional<std::int64_t>& target,
                         std::int64_t least, std::int64_t most, const std::string& help, Need need) {
    const auto store = [&target, least, most, name = std::string(split(names, ',').back())](const std::string& word) {
        target = parse_integer(trim(word));
        if (!target || *target < least || *target > most) {
            throw UsageError(
                fmt::format("{} takes a whole number from {} to {}, not {}", name, least, most, in_quotes(word)));
        }
    };
    state_->add(names, value, help, store)->required(need == Need::required);
}

void CommandLine::advise(const std::string& word, const std::string& advice) {
    state_->advice[word] = advice;
}

void CommandLine::program(std::vector<std::string>& target, Need need, const std::string& name) {
    state_->program = &target;
    state_->needs_program = need == Need::required;
    const auto usage = fmt::format("-- {} [ARG...]", name);
    state_->app->formatter(std::make_shared<FormatterWithProgram>(state_->needs_program ? usage : "[" + usage + "]"));
}

void CommandLine::action(std::function<int()> run) {
    state_->action = std::move(run);
}

int CommandLine::run(int argc, const char* const* argv) {
    std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
    if (!state_->subcommands.empty() && !words.empty() && words.front() == "help") {
        words.erase(words.begin());
        words.emplace_back("--help");
    }
    const auto named = std::ranges::find_if(state_->subcommands, [&](const auto& command) {
        return !words.empty() && command->state_->app->get_name() == words.front();
    });
    const bool has_subcommand = named != state_->subcommands.end();
    const auto& name = state_->app->get_name();
    const auto hint = fmt::format("; see `{}{} --help`", name, has_subcommand ? " " + words.front() : "");
    const auto fail = [&](int status, const std::string& message) {
        write_all(STDERR_FILENO, fmt::format("{}: {}\n", name, printable(message)));
        return status;
    };

    CommandLine& chosen = has_subcommand ? **named : *this;
    const auto misuse = [&](const std::exception& error) {
        return fail(2, chosen.state_->explain(error, words) + hint);
    };
    std::optional<std::vector<std::string>> words_after_dashes;
    if (const auto dashes = std::ranges::find(words, "--");
        chosen.state_->program != nullptr && dashes != words.end()) {
        words_after_dashes.emplace(dashes + 1, words.end());
        words.erase(dashes, words.end());
    }
    try {
        if (chosen.state_->foreign_action) {
            return chosen.state_->foreign_action({words.begin() + 1, words.end()});
        }
        if (!state_->subcommands.empty() && !has_subcommand) {
            refuse_all_but_help(words);
        }
        state_->app->parse(std::vector<std::string>(words.rbegin(), words.rend()));
        return chosen.run_chosen(words_after_dashes);
    } catch (const CLI::ParseError& error) {
        return error.get_exit_code() == 0 ? state_->app->exit(error) : misuse(error);
    } catch (const UsageError& error) {
        return misuse(error);
    } catch (const std::exception& error) {
        return fail(1, error.what());
    }
}

int CommandLine::run_chosen(const std::optional<std::vector<std::string>>& words_after_dashes) {
    if (state_->program != nullptr && (state_->needs_program || words_after_dashes || !state_->leftovers().empty())) {
        if (!words_after_dashes || words_after_dashes->empty()) {
            throw UsageError("the program to run must come last, after --");
        }
        *state_->program = *words_after_dashes;
    }
    if (const auto words = state_->leftovers(); !words.empty()) {
        throw UsageError(fmt::format("{} is an argument too many", in_quotes(words.front())));
    }
    return state_->action();
}

} // namespace rdv
