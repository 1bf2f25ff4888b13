#include "cli/submit/scheduler_options.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "support/duration.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

using Limit = std::optional<std::chrono::milliseconds>;
using OptionNames = std::initializer_list<std::string_view>;

/// One use of an option.
struct Use {
    std::size_t first_word = 0;
    std::size_t words = 1;
    std::string value;
};

/// Finds "-t 5", "--time 5" and "--time=5", and "-t5" where a digit begins the value.
std::vector<Use> uses_of(OptionNames names, const Words& options) {
    std::vector<Use> uses;
    for (std::size_t at = 0; at < options.size(); ++at) {
        for (const auto name : names) {
            if (!options[at].starts_with(name)) {
                continue;
            }
            const auto rest = options[at].substr(name.size());
            if (rest.empty() && at + 1 < options.size()) {
                uses.push_back({at, 2, options[at + 1]});
            } else if (rest.starts_with('=')) {
                uses.push_back({at, 1, rest.substr(1)});
            } else if (name.size() == 2 && parse_integer(rest.substr(0, 1))) {
                uses.push_back({at, 1, rest});
            }
        }
    }
    return uses;
}

std::optional<std::string> value_of(OptionNames names, const Words& options) {
    const auto uses = uses_of(names, options);
    return uses.empty() ? std::nullopt : std::optional(uses.back().value);
}

/// The last value that lists such as "-l a=1,b=2" give to `key`.
std::optional<std::string> listed_value(std::string_view name, std::string_view key, const Words& options) {
    std::optional<std::string> value;
    for (const auto& use : uses_of({name}, options)) {
        for (const auto item : split(use.value, ',')) {
            if (const auto sides = split(item, '='); sides.size() == 2 && sides[0] == key) {
                value = sides[1];
            }
        }
    }
    return value;
}

std::vector<Use> array_options(std::string_view scheduler, const Words& options) {
    if (scheduler == "slurm") {
        return uses_of({"-a", "--array"}, options);
    }
    if (scheduler == "sge" || scheduler == "torque") {
        return uses_of({"-t"}, options);
    }
    return scheduler == "lsf" || scheduler == "pbs" ? uses_of({"-J"}, options) : std::vector<Use>{};
}

std::optional<Throttle> throttle_from(std::string_view count, const std::string& source) {
    const auto jobs = parse_integer(count).value_or(0);
    return jobs > 0 ? std::optional(Throttle{jobs, source}) : std::nullopt;
}

/// "1-8%2".
std::optional<Throttle> throttle_of_range(const std::string& range, const std::string& source) {
    const auto mark = range.rfind('%');
    return mark == std::string::npos ? std::nullopt : throttle_from(range.substr(mark + 1), source);
}

/// MINUTES, MINUTES:SECONDS, HOURS:MINUTES:SECONDS, or DAYS-HOURS with or without the rest. Slurm rounds up to minutes.
Limit slurm_time(std::string text) {
    const auto colons = std::ranges::count(text, ':');
    if (text.find('-') != std::string::npos) {
        text += colons == 0 ? ":00:00" : colons == 1 ? ":00" : "";
    } else if (colons < 2) {
        text = "0:" + text + (colons == 0 ? ":00" : "");
    }
    const auto time = parse_duration(text);
    return time && time->count() > 0 ? Limit(std::chrono::ceil<std::chrono::minutes>(*time)) : std::nullopt;
}

Limit grid_engine_limit(const Words& options) {
    const auto hard = parse_duration(listed_value("-l", "h_rt", options).value_or(""));
    const auto soft = parse_duration(listed_value("-l", "s_rt", options).value_or(""));
    return hard && soft ? std::min(hard, soft) : std::max(hard, soft);
}

} // namespace

std::optional<Throttle> array_throttle(std::string_view scheduler, const Words& options, const Environment& variable) {
    if (const auto count = value_of({"-tc"}, options); count && scheduler == "sge") {
        return throttle_from(*count, "-tc " + *count);
    }
    if (const auto count = listed_value("-W", "max_run_subjobs", options); count && scheduler == "pbs") {
        return throttle_from(*count, "max_run_subjobs=" + *count);
    }
    if (const auto count = value_of({"max_materialize"}, options); count && scheduler == "htcondor") {
        return throttle_from(*count, "max_materialize=" + *count);
    }
    if (const auto uses = array_options(scheduler, options); !uses.empty()) {
        return throttle_of_range(uses.back().value, uses.back().value);
    }
    const auto range = scheduler == "slurm" ? variable("SBATCH_ARRAY_INX") : std::nullopt;
    return range ? throttle_of_range(*range, "SBATCH_ARRAY_INX=" + *range) : std::nullopt;
}

Words without_array_option(std::string_view scheduler, Words options) {
    for (auto uses = array_options(scheduler, options); !uses.empty(); uses = array_options(scheduler, options)) {
        const auto first = options.begin() + static_cast<std::ptrdiff_t>(uses.front().first_word);
        options.erase(first, first + static_cast<std::ptrdiff_t>(uses.front().words));
    }
    return options;
}

Limit requested_time_limit(std::string_view scheduler, const Words& options, const Environment& variable) {
    if (scheduler == "slurm") {
        return slurm_time(value_of({"-t", "--time"}, options).value_or(variable("SBATCH_TIMELIMIT").value_or("")));
    }
    if (scheduler == "sge") {
        return grid_engine_limit(options);
    }
    if (scheduler == "lsf") {
        // [HOURS:]MINUTES.
        const auto text = value_of({"-W"}, options).value_or("");
        return parse_duration(text + (text.find(':') == std::string::npos ? "m" : ":00"));
    }
    if (scheduler == "flux") {
        const auto text = value_of({"-t", "--time-limit"}, options).value_or("");
        return text == "0" ? std::nullopt : parse_duration(text + (parse_integer(text) ? "m" : ""));
    }
    if (scheduler == "htcondor") {
        return parse_duration(value_of({"allowed_execute_duration"}, options).value_or(""));
    }
    const auto text = listed_value("-l", "walltime", options).value_or("");
    return parse_duration(std::ranges::count(text, ':') == 1 ? "0:" + text : text);
}

Limit partition_time_limit(std::string_view partitions, const Words& options, const Environment& variable) {
    const auto is_attached = [](const std::string& word) { return word.size() > 2 && word.starts_with("-p"); };
    const auto attached = std::ranges::find_if(options, is_attached);
    const auto chosen =
        attached != options.end()
            ? attached->substr(2)
            : value_of({"-p", "--partition"}, options).value_or(variable("SBATCH_PARTITION").value_or(""));
    for (const auto line : split(partitions, '\n')) {
        // A star marks the default partition.
        const auto fields = split(trim(line), ' ');
        if (fields.size() == 3 &&
            (chosen.empty() ? fields[0].ends_with('*') : fields[0] == chosen || fields[0] == chosen + "*")) {
            return slurm_time(std::string(fields[fields[1] == "n/a" ? 2 : 1]));
        }
    }
    return std::nullopt;
}

std::int64_t requested_nodes(std::string_view scheduler, const Words& options) {
    std::string text = scheduler == "slurm" ? value_of({"-N", "--nodes"}, options).value_or("") : "";
    for (const auto& use : scheduler == "torque" ? uses_of({"-l"}, options) : std::vector<Use>{}) {
        text = use.value.starts_with("nodes=") ? use.value.substr(use.value.find('=') + 1) : text;
    }
    return parse_integer(text.substr(0, text.find_first_of("-:,"))).value_or(1);
}

bool starts_later(const Words& options) {
    constexpr std::array<std::string_view, 9> marks{
        "--dependency", "--begin", "--hold", "-hold_jid", "depend=", "-d", "-w", "-b", "-H"};
    return std::ranges::any_of(options, [&](const std::string& word) {
        return std::ranges::any_of(marks, [&](auto mark) { return word.starts_with(mark); });
    });
}

} // namespace rdv::submit
