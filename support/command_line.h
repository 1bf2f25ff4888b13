// A program's options and subcommands. CLI11 does the work, but its header is slow to compile and
// to lint, so only command_line.cpp includes it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace rdv {

/// Ends the program with status 2. Any other exception ends it with 1.
class UsageError : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// `names` is "-n,--ranks" for an option and "NAME" for a positional argument; `value` is what the
/// help calls its value. Targets must outlive run(). What a target holds at first is its default.
class CommandLine {
public:
    enum class Need { optional, required };

    CommandLine(const std::string& program, const std::string& summary);
    CommandLine(const CommandLine&) = delete;
    CommandLine& operator=(const CommandLine&) = delete;
    ~CommandLine();

    /// An empty summary hides the subcommand from the help.
    CommandLine& subcommand(const std::string& name, const std::string& summary);
    /// One with a grammar of its own. `run` gets the words after its name, --help too, and returns the exit status.
    void foreign_subcommand(const std::string& name, const std::string& summary,
                            std::function<int(const std::vector<std::string>&)> run);
    /// Shown at the end of the help, one command a line.
    void examples(const std::vector<std::string>& lines);

    void flag(const std::string& names, bool& target, const std::string& help);
    void option(const std::string& names, const std::string& value, std::string& target, const std::string& help,
                Need need = Need::optional);
    void option(const std::string& names, const std::string& value, std::optional<std::string>& target,
                const std::string& help);
    /// May be given several times, with one value each.
    void option(const std::string& names, const std::string& value, std::vector<std::string>& target,
                const std::string& help);
    void number(const std::string& names, const std::string& value, std::optional<std::int64_t>& target,
                std::int64_t least, std::int64_t most, const std::string& help, Need need = Need::optional);
    /// If a command line with `word` in it is refused, `advice` is given as the reason.
    void advise(const std::string& word, const std::string& advice);
    /// The words after "--", exactly as typed. `name` is what the help calls the first.
    void program(std::vector<std::string>& target, Need need = Need::required, const std::string& name = "PROGRAM");

    /// What the command does; returns the exit status.
    void action(std::function<int()> run);

    /// Parses, runs the chosen command's action, reports errors, and returns the exit status.
    [[nodiscard]] int run(int argc, const char* const* argv);

private:
    struct State;
    explicit CommandLine(std::unique_ptr<State> state);
    int run_chosen(const std::optional<std::vector<std::string>>& words_after_dashes);

    std::unique_ptr<State> state_;
};

} // namespace rdv
