#include "cli/options/values.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <csignal>
#include <span>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "proto/limits.h"
#include "status/failure.h"
#include "support/command_line.h"
#include "support/duration.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

struct RestartCause {
    std::string_view word;
    v1::Failure::Kind kind;
};

constexpr std::array restart_causes{
    RestartCause{"crash", v1::Failure::RANK_KILLED},     RestartCause{"error", v1::Failure::RANK_EXITED},
    RestartCause{"error", v1::Failure::RANK_ABORTED},    RestartCause{"error", v1::Failure::RANK_MISBEHAVED},
    RestartCause{"lost", v1::Failure::MEMBER_LOST},      RestartCause{"lost", v1::Failure::LAUNCHER_FAILED},
    RestartCause{"interrupt", v1::Failure::INTERRUPTED}, RestartCause{"interrupt", v1::Failure::OUT_OF_TIME},
    RestartCause{"stall", v1::Failure::STALLED},
};

std::string in_lower_case(std::string text) {
    std::ranges::transform(text, text.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
    return text;
}

std::string variable_name(const Value& value, std::string_view name) {
    if (name.empty() || name.find('=') != std::string_view::npos) {
        value.refuse("a variable's name");
    }
    return std::string(name);
}

/// `entry` is HOST or HOST:RANKS.
void add_host(const Value& value, std::string_view entry, std::uint32_t otherwise, batch::HostList& hosts) {
    const auto colon = entry.find(':');
    const auto ranks =
        colon == std::string_view::npos
            ? otherwise
            : Value{"the ranks in " + value.name, std::string(entry.substr(colon + 1))}.number(1, limits::group_ranks);
    const auto name = entry.substr(0, colon);
    if (name.empty() || !is_utf8(name)) {
        value.refuse("the names of hosts");
    }
    hosts.push_back({name == "localhost" ? host_name() : std::string(name), ranks});
}

} // namespace

void Value::refuse(std::string_view expected) const {
    throw UsageError(fmt::format("{} takes {}, not {}", name, expected, in_quotes(text)));
}

std::uint32_t Value::number(std::uint32_t least, std::uint32_t most) const {
    return static_cast<std::uint32_t>(checked_number(text, name, least, most));
}

std::uint64_t Value::milliseconds() const {
    const auto duration = parse_duration(text);
    if (!duration) {
        throw UsageError(why_no_duration(name, text));
    }
    return static_cast<std::uint64_t>(duration->count());
}

std::uint64_t Value::milliseconds_with_unit() const {
    if (const auto number = parse_integer(text); number > 0 || !parse_duration(text)) {
        refuse(fmt::format("a time with its unit, such as {0}m or {0}s", number > 0 ? text : "30"));
    }
    return milliseconds();
}

int Value::signal() const {
    const auto typed = in_lower_case(text);
    for (int signal = 1; signal < NSIG; ++signal) {
        const auto known = in_lower_case(signal_name(signal));
        if (known == typed || known == "sig" + typed || parse_integer(text) == signal) {
            return signal;
        }
    }
    refuse("a signal, such as USR1, SIGTERM or 10");
}

RangeList Value::ranks() const {
    const auto ranks = RangeList::parse(text);
    if (!ranks) {
        refuse("ranks, such as 3 or 0,4-7");
    }
    return *ranks;
}

const std::string& Value::not_empty(std::string_view expected) const {
    if (text.empty()) {
        refuse(expected);
    }
    return text;
}

const std::string& Value::one_of(const Words& choices) const {
    if (std::ranges::count(choices, text) == 0) {
        refuse(fmt::format("one of {}", fmt::join(choices, ", ")));
    }
    return text;
}

JobCount Value::jobs() const {
    const auto parts = split(text, ':');
    const auto least = parts.empty() ? 0 : parse_integer(parts.front()).value_or(0);
    const auto most = parts.empty() ? 0 : parse_integer(parts.back()).value_or(0);
    if (parts.size() > 2 || least < 1 || most < least || most > limits::group_jobs) {
        refuse(fmt::format("N or MIN:MAX, from 1 to {}", limits::group_jobs));
    }
    return {static_cast<std::uint32_t>(least), static_cast<std::uint32_t>(most), parts.size() == 2};
}

std::string Value::binding_unit() const {
    auto unit = in_lower_case(text);
    if (unit.ends_with(":overload-allowed") || unit.ends_with(":if-supported")) {
        unit.resize(unit.find(':'));
    }
    // A socket has one NUMA domain or several, and a core one hardware thread or several.
    unit = unit == "socket" || unit == "package" ? "numa" : unit == "hwthread" ? "core" : unit;
    if (!launch::bind_to_named(unit)) {
        refuse("share, core, numa or none");
    }
    return unit;
}

void read_stdin(const Value& value, launch::wire::StepOptions& step) {
    step.set_no_stdin(value.text == "none");
    const auto rank = step.no_stdin() ? 0 : parse_integer(value.text).value_or(-1);
    if (rank < 0 || rank >= limits::group_ranks) {
        value.refuse("one rank, or none");
    }
    step.set_stdin_rank(static_cast<std::uint32_t>(rank));
}

void read_restart_causes(const Value& value, v1::Policy& policy) {
    constexpr auto expected = "crash, error, lost, interrupt or stall, or several with commas";
    for (const auto word : split(value.not_empty(expected), ',')) {
        const auto before = policy.restart_on_size();
        for (const auto& cause : restart_causes) {
            if (cause.word == trim(word)) {
                policy.add_restart_on(cause.kind);
            }
        }
        if (policy.restart_on_size() == before) {
            value.refuse(expected);
        }
    }
    // The server compares the jobs' policies, so the order in which the causes were typed must not show.
    auto& kinds = *policy.mutable_restart_on();
    std::sort(kinds.begin(), kinds.end());
    kinds.erase(std::unique(kinds.begin(), kinds.end()), kinds.end());
}

void read_stretch(const Value& value, v1::Policy& policy) {
    if (value.milliseconds_with_unit() == 0) {
        value.refuse("a time above 0");
    }
    policy.set_stretch_ms(value.milliseconds());
}

void read_warning(const Value& value, v1::Policy& policy) {
    const auto at = value.text.find('@');
    if (at == std::string::npos) {
        value.refuse("SIGNAL@TIME, such as USR1@10m");
    }
    policy.set_warn_signal(Value{value.name, value.text.substr(0, at)}.signal());
    policy.set_warn_ms(Value{"the time of " + value.name, value.text.substr(at + 1)}.milliseconds());
    if (policy.warn_signal() == SIGKILL || policy.warn_signal() == SIGSTOP || policy.warn_ms() == 0) {
        throw UsageError("--warn needs a signal that a program can catch, and a time above 0, such as USR1@10m");
    }
}

void read_mapping(const Value& value, LaunchArguments& arguments) {
    constexpr auto expected = "slot, core, node or ppr:N:node, and after them :PE=N or :OVERSUBSCRIBE";
    constexpr std::array<std::string_view, 7> within_a_host{"",       "slot",    "core", "hwthread",
                                                            "socket", "package", "numa"};
    const auto count = [&](std::string_view digits, std::uint32_t most) {
        return Value{value.name, std::string(digits)}.number(1, most);
    };
    const auto text = in_lower_case(value.not_empty(expected));
    auto parts = split(text, ':');
    if (parts.size() >= 3 && parts[0] == "ppr" && parts[2] == "node") {
        arguments.mpiexec.ranks_per_member = count(parts[1], limits::group_ranks);
        parts.erase(parts.begin(), parts.begin() + 2);
    } else if (parts[0] == "node") {
        arguments.mpiexec.spread = true;
    } else if (std::ranges::count(within_a_host, parts[0]) == 0) {
        value.refuse(expected);
    }
    for (const auto modifiers : std::span(parts).subspan(1)) {
        for (const auto modifier : split(modifiers, ',')) {
            if (modifier.starts_with("pe=")) {
                arguments.launcher.step.set_cpus_per_rank(count(modifier.substr(3), launch::Binding::most_cpus));
            } else if (modifier != "oversubscribe" && modifier != "nooversubscribe") {
                value.refuse(expected);
            }
        }
    }
}

void read_hosts(const Value& value, batch::HostList& hosts) {
    for (const auto entry : split(value.text, ',')) {
        add_host(value, entry, 0, hosts);
    }
}

void read_host_file(const Value& value, batch::HostList& hosts) {
    const auto text = read_file(value.text, limits::value_bytes).value_or("");
    for (const auto& words : batch::command_lines_of(batch::with_plain_line_ends(text))) {
        if (words.size() > 2 || (words.size() == 2 && !words.back().starts_with("slots="))) {
            value.refuse("a file with lines HOST, HOST:RANKS or HOST slots=RANKS");
        }
        if (!words.empty()) {
            add_host(value, replaced(shell_words(words), " slots=", ":"), 1, hosts);
        }
    }
    if (hosts.empty()) {
        value.refuse("a file that names a host");
    }
}

void read_variable(const Value& value, VariableChoice& choice) {
    if (const auto equals = value.text.find('='); equals != std::string::npos) {
        choice.set[variable_name(value, value.text.substr(0, equals))] = value.text.substr(equals + 1);
    } else if (value.second_text) {
        choice.set[variable_name(value, value.text)] = *value.second_text;
    } else {
        choice.passed.push_back(variable_name(value, value.text));
    }
}

void read_variable_names(const Value& value, VariableChoice& choice) {
    for (const auto name : split(value.text, ',')) {
        choice.passed.push_back(variable_name(value, name));
    }
}

void read_mca_setting(const Value& value, const std::string& prefix, VariableChoice& choice) {
    choice.set[prefix + variable_name(value, value.text)] = value.second_text.value_or("");
}

} // namespace rdv::cli
