#include "cli/mpiexec/arguments.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <span>
#include <utility>

#include <fmt/core.h>

#include "proto/limits.h"
#include "support/command_line.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

/// What has been read so far.
struct MpiexecReading {
    MpiexecArguments arguments;
    MpiexecApp app;
    VariableChoice for_all;
    /// The option at hand as it was typed, and its values.
    std::string option;
    std::vector<std::string> values;

    [[nodiscard]] const std::string& value() const { return values.front(); }
    /// -x and --mca before the first program count for the others too.
    [[nodiscard]] VariableChoice& exported() { return arguments.apps.empty() ? for_all : app.variables; }

    [[noreturn]] void refuse_value(std::string_view expected) const {
        throw UsageError(fmt::format("{} takes {}, not {}", option, expected, in_quotes(value())));
    }

    [[nodiscard]] std::uint32_t count(std::string_view text) const {
        const auto number = parse_integer(text).value_or(0);
        if (number < 1 || number > limits::group_ranks) {
            refuse_value(fmt::format("a number from 1 to {}", limits::group_ranks));
        }
        return static_cast<std::uint32_t>(number);
    }

    [[nodiscard]] std::string variable(std::string_view name) const {
        if (name.empty() || name.find('=') != std::string_view::npos) {
            refuse_value("a variable's name");
        }
        return std::string(name);
    }

    /// NAME=VALUE in one word, NAME VALUE in two, or a NAME to pass on.
    void assign(VariableChoice& choice) const {
        if (const auto equals = value().find('='); equals != std::string::npos) {
            choice.set[variable(value().substr(0, equals))] = value().substr(equals + 1);
        } else if (values.size() == 2) {
            choice.set[variable(value())] = values.back();
        } else {
            choice.passed.push_back(variable(value()));
        }
    }

    void pass_list(VariableChoice& choice) const {
        for (const auto name : split(value(), ',')) {
            choice.passed.push_back(variable(name));
        }
    }

    void set_mca(VariableChoice& choice, const std::string& prefix) const {
        choice.set[prefix + variable(value())] = values.back();
    }

    [[nodiscard]] std::string lower_value() const {
        auto text = value();
        std::ranges::transform(text, text.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
        return text;
    }

    void bind_to() {
        auto unit = lower_value();
        unit = unit.ends_with(":overload-allowed") || unit.ends_with(":if-supported") ? unit.substr(0, unit.find(':'))
                                                                                      : unit;
        // A socket has one NUMA domain or several, and a core one hardware thread or several.
        unit = unit == "socket" || unit == "package" ? "numa" : unit == "hwthread" ? "core" : unit;
        if (unit != "share" && unit != "core" && unit != "numa" && unit != "none") {
            refuse_value("share, core, numa or none");
        }
        arguments.bind_to = unit;
    }

    void map_by() {
        constexpr auto expected = "slot, core, node or ppr:N:node, and after them :PE=N or :OVERSUBSCRIBE";
        const auto text = lower_value();
        auto parts = split(text, ':');
        if (parts.size() >= 3 && parts[0] == "ppr" && parts[2] == "node") {
            arguments.ranks_per_member = count(parts[1]);
            parts.erase(parts.begin(), parts.begin() + 2);
        } else if (!parts.empty() && parts[0] == "node") {
            arguments.spread = true;
        } else if (constexpr std::array<std::string_view, 7> within_a_host{"", "slot", "core", "hwthread", "socket",
                                                                           "package", "numa"};
                   text.empty() || std::ranges::count(within_a_host, parts[0]) == 0) {
            refuse_value(expected);
        }
        for (const auto modifiers : std::span(parts).subspan(1)) {
            for (const auto modifier : split(modifiers, ',')) {
                if (modifier.starts_with("pe=")) {
                    arguments.cpus_per_rank = count(modifier.substr(3));
                } else if (modifier != "oversubscribe" && modifier != "nooversubscribe") {
                    refuse_value(expected);
                }
            }
        }
    }

    void add_path(std::vector<std::string>& paths) const {
        if (value().empty()) {
            refuse_value("a path");
        }
        paths.push_back(value());
    }
};

struct MpiexecOption {
    /// As the help shows them, with commas between. Each is taken with one dash and with two.
    std::string_view names;
    /// One word for each value.
    std::string_view values;
    std::string_view help;
    void (*apply)(MpiexecReading&);
};

using Action = MpiexecArguments::Action;

const std::vector<MpiexecOption>& mpiexec_options() {
    static const std::vector<MpiexecOption> options{
        {"-h,--help", "", "Print this help message and exit", [](auto& in) { in.arguments.action = Action::help; }},
        {"-V,--version,-info", "", "Print the version and exit",
         [](auto& in) { in.arguments.action = Action::version; }},
        {"--group", "NAME", "The held group (default: RDV_GROUP)", [](auto& in) { in.arguments.group = in.value(); }},
        {"-n,-np,-c,--ranks", "RANKS", "Ranks of this program (default: all slots of the complete group)",
         [](auto& in) { in.app.ranks = in.count(in.value()); }},
        {"-N,-ppn,-npernode,-perhost", "RANKS", "At most this many ranks on each member",
         [](auto& in) { in.arguments.ranks_per_member = in.count(in.value()); }},
        {"-pernode", "", "One rank on each member", [](auto& in) { in.arguments.ranks_per_member = 1; }},
        {"--map-by", "POLICY", "slot, core, node or ppr:N:node, with :PE=CPUS if need be",
         [](auto& in) { in.map_by(); }},
        {"-rr,-bynode", "", "As --map-by node", [](auto& in) { in.arguments.spread = true; }},
        {"--bind-to", "UNIT", "share, core, numa or none", [](auto& in) { in.bind_to(); }},
        {"--cpus-per-rank,--cpus-per-proc", "CPUS", "Give each rank this many CPUs",
         [](auto& in) { in.arguments.cpus_per_rank = in.count(in.value()); }},
        {"--report-bindings", "", "Say which CPUs each rank has",
         [](auto& in) { in.arguments.report_bindings = true; }},
        {"-wdir,-wd", "FOLDER", "Start the ranks there (default: this folder)",
         [](auto& in) { in.app.folder = in.value(); }},
        {"-x", "NAME[=VALUE]", "Set or pass on a variable", [](auto& in) { in.assign(in.exported()); }},
        {"-genv", "NAME VALUE", "Set a variable for all programs", [](auto& in) { in.assign(in.for_all); }},
        {"-env", "NAME VALUE", "Set a variable for this program", [](auto& in) { in.assign(in.app.variables); }},
        {"-genvlist", "NAMES", "Pass on these variables to all programs", [](auto& in) { in.pass_list(in.for_all); }},
        {"-envlist", "NAMES", "Pass on these variables to this program",
         [](auto& in) { in.pass_list(in.app.variables); }},
        {"-genvnone", "", "Pass on no other variables", [](auto& in) { in.for_all.only_these = true; }},
        {"-envnone", "", "Pass on no other variables to this program",
         [](auto& in) { in.app.variables.only_these = true; }},
        {"--mca,--omca", "NAME VALUE", "Set OMPI_MCA_NAME", [](auto& in) { in.set_mca(in.exported(), "OMPI_MCA_"); }},
        {"--gmca,--gomca", "NAME VALUE", "Set OMPI_MCA_NAME for all programs",
         [](auto& in) { in.set_mca(in.for_all, "OMPI_MCA_"); }},
        {"--pmixmca,--gpmixmca", "NAME VALUE", "Set PMIX_MCA_NAME",
         [](auto& in) { in.set_mca(in.for_all, "PMIX_MCA_"); }},
        {"-l,--label,--tag-output,-prepend-rank", "", "Put the rank before each line of output",
         [](auto& in) { in.arguments.label = true; }},
        {"--label-host", "", RankArguments::label_host_help,
         [](auto& in) { in.arguments.rank_arguments.label_host = true; }},
        {"--output-from", "RANKS", RankArguments::output_from_help,
         [](auto& in) { in.arguments.rank_arguments.output_from = in.value(); }},
        {"--stdin", "RANK|none", RankArguments::stdin_help,
         [](auto& in) { in.arguments.rank_arguments.stdin_rank = in.value(); }},
        {"--start-stopped", "", RankArguments::start_stopped_help,
         [](auto& in) { in.arguments.rank_arguments.start_stopped = true; }},
        {"--stage", "PATH", "Copy this file or folder to the step's hosts first",
         [](auto& in) { in.add_path(in.arguments.stage); }},
        {"--collect", "PATTERN", "Bring the files that match back from the step's hosts",
         [](auto& in) { in.add_path(in.arguments.collect); }},
        {"--grace", "TIME", "The time between SIGTERM and SIGKILL", [](auto& in) { in.arguments.grace = in.value(); }},
        {"--uri", "URI", "The server: a URI, or a file that holds one (default: RDV_URI)",
         [](auto& in) { in.arguments.uri = in.value(); }},
        {"--timeout", "TIME", "Give up waiting for the group after this long (default: RDV_TIMEOUT)",
         [](auto& in) { in.arguments.timeout = in.value(); }},
        {"--oversubscribe,--nooversubscribe,--allow-run-as-root,-q,--quiet,-genvall,-envall,--use-hwthread-cpus", "",
         "Taken, and without effect", [](MpiexecReading& /*in*/) {}},
    };
    return options;
}

std::string_view without_dashes(std::string_view word) {
    return word.substr(word.starts_with("--") ? 2 : 1);
}

const MpiexecOption& find_mpiexec_option(const std::string& typed) {
    const auto name = without_dashes(typed);
    for (const auto& option : mpiexec_options()) {
        if (std::ranges::count(split(option.names, ','), name, without_dashes) > 0) {
            return option;
        }
    }
    constexpr std::array<std::string_view, 9> about_hosts{"H",           "host",     "hosts",   "f", "hostfile",
                                                          "machinefile", "rankfile", "machine", "rf"};
    throw UsageError(fmt::format("rdv mpiexec does not take {}; {}", in_quotes(typed),
                                 std::ranges::count(about_hosts, name) > 0
                                     ? "the hosts are those of the held group, so leave it out"
                                     : "`rdv mpiexec --help` lists the options of mpirun that it does take"));
}

using Words = std::span<const std::string>;

/// Returns the words after the option and its values.
Words read_mpiexec_option(MpiexecReading& in, Words words) {
    const auto equals = words.front().find('=');
    in.option = words.front().substr(0, equals);
    const auto& option = find_mpiexec_option(in.option);
    in.values.clear();
    if (equals != std::string::npos) {
        in.values.push_back(words.front().substr(equals + 1));
    }
    auto wanted = option.values.empty() ? 0 : split(option.values, ' ').size();
    for (words = words.subspan(1); in.values.size() < wanted && !words.empty(); words = words.subspan(1)) {
        in.values.push_back(words.front());
        // hydra takes NAME=VALUE in one word as well.
        wanted = option.names.ends_with("env") && in.value().find('=') != std::string::npos ? 1 : wanted;
    }
    if (in.values.size() != wanted) {
        throw UsageError(wanted == 0 ? in.option + " takes no value"
                                     : fmt::format("{} needs {}", in.option, option.values));
    }
    option.apply(in);
    return words;
}

void complete_apps(MpiexecReading& in) {
    std::uint64_t ranks = 0;
    for (auto& app : in.arguments.apps) {
        if (app.ranks == 0 && in.arguments.apps.size() > 1) {
            throw UsageError("each of several programs needs its own -n RANKS, and " + in_quotes(app.command.front()) +
                             " has none");
        }
        ranks += app.ranks;
        auto& own = app.variables;
        own.set.insert(in.for_all.set.begin(), in.for_all.set.end());
        own.passed.insert(own.passed.end(), in.for_all.passed.begin(), in.for_all.passed.end());
        own.only_these |= in.for_all.only_these;
    }
    if (ranks > limits::group_ranks) {
        throw UsageError(
            fmt::format("the programs have {} ranks together; the most is {}", ranks, limits::group_ranks));
    }
}

} // namespace

MpiexecArguments parse_mpiexec_arguments(const std::vector<std::string>& words) {
    MpiexecReading in;
    for (Words rest = words;; rest = rest.subspan(1)) {
        while (!rest.empty() && rest.front().starts_with('-') && rest.front() != "--") {
            rest = read_mpiexec_option(in, rest);
            if (in.arguments.action != Action::run) {
                return {.action = in.arguments.action};
            }
        }
        rest = rest.subspan(!rest.empty() && rest.front() == "--" ? 1 : 0);
        in.app.command.assign(rest.begin(), std::ranges::find(rest, ":"));
        if (in.app.command.empty()) {
            throw UsageError(in.arguments.apps.empty() ? "name a program, as in `rdv mpiexec -n 4 ./solver`"
                                                       : "a program must follow each `:`");
        }
        rest = rest.subspan(in.app.command.size());
        in.arguments.apps.push_back(std::exchange(in.app, {}));
        if (rest.empty()) {
            complete_apps(in);
            return std::move(in.arguments);
        }
    }
}

std::string mpiexec_options_help() {
    constexpr std::size_t column = 28;
    std::string text;
    for (const auto& option : mpiexec_options()) {
        const auto usage = std::string(trim(fmt::format("{} {}", option.names, option.values)));
        const auto gap =
            usage.size() < column ? std::string(column - usage.size(), ' ') : "\n" + std::string(column + 2, ' ');
        text += fmt::format("  {}{}{}\n", usage, gap, option.help);
    }
    return text;
}

} // namespace rdv::cli
