#include "cli/run_options.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "cli/command.h"
#include "launcher/process/keeper.h"
#include "proto/limits.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

constexpr std::chrono::seconds default_last_call{30};

struct RunFlag {
    const char* name;
    bool launch::Options::*field;
    const char* help;
};

constexpr std::array run_flags{
    RunFlag{"--label", &launch::Options::label, "Put the rank before each line of output"},
    RunFlag{"--capture", &launch::Options::capture, "Keep the newest output on the server too, for `rdv logs`"},
    RunFlag{"--share-devices", &launch::Options::share_devices, "Let ranks share GPUs where there are too few"},
    RunFlag{"--torch", &launch::Options::torch, "Set the variables that torch.distributed reads"},
};

/// Each job would compute by itself, and nothing would fail.
void warn_of_second_launcher(const std::filesystem::path& program) {
    constexpr std::array<std::string_view, 5> launchers{"mpirun", "mpiexec", "orterun", "prterun", "srun"};
    if (const auto name = program.stem().string(); std::ranges::count(launchers, name) > 0) {
        tell_user(fmt::format("the ranks that {0} starts will not see the other jobs; rdv takes {0}'s place, so give "
                              "it -n RANKS and the program itself",
                              name));
    }
}

} // namespace

void RunOptions::add_size_to(CommandLine& command) {
    command.option("--jobs", "N|MIN:MAX", jobs_, "How many jobs make up the group; with a range, MIN will do",
                   CommandLine::Need::required);
    command.option(
        "--last-call", "TIME", last_call_,
        fmt::format("How long to wait for more once MIN jobs have come (default: {})", default_last_call.count()));
    command.number("-n,--ranks", "RANKS", ranks_, 1, launch::Keeper::most_ranks, "Ranks in a job (default: 1)");
    command.advise("-np", "mpirun's -np is -n here");
}

void RunOptions::add_rest_to(CommandLine& command) {
    command.option("--stage", "PATH", stage_, "Copy this file or folder from the first job to the others");
    command.option("--export", "PATTERN", plain_.export_patterns,
                   "Give all jobs the first job's variables that match this");
    for (const auto& flag : run_flags) {
        command.flag(flag.name, plain_.*flag.field, flag.help);
    }
    command.program(plain_.command);
}

void RunOptions::read_size(launch::Options& options) const {
    const auto parts = split(jobs_, ':');
    const auto least = parts.empty() ? 0 : parse_integer(parts.front()).value_or(0);
    const auto most = parts.empty() ? 0 : parse_integer(parts.back()).value_or(0);
    if (parts.size() > 2 || least < 1 || most < least || most > limits::group_jobs) {
        throw UsageError(
            fmt::format("--jobs takes N or MIN:MAX, from 1 to {}, not {}", limits::group_jobs, in_quotes(jobs_)));
    }
    if (last_call_ && parts.size() == 1) {
        throw UsageError("--last-call needs a range: --jobs MIN:MAX");
    }
    const auto last_call = last_call_ ? checked_duration(*last_call_, "--last-call") : default_last_call;
    options.jobs = static_cast<std::uint32_t>(most);
    if (least < most) {
        options.min_jobs = static_cast<std::uint32_t>(least);
        options.last_call_ms = static_cast<std::uint64_t>(last_call.count());
    }
    options.ranks = static_cast<std::uint32_t>(ranks_.value_or(1));
}

launch::Options RunOptions::checked() const {
    auto options = plain_;
    read_size(options);
    if (std::ranges::count(stage_, "") > 0) {
        throw UsageError("--stage needs a path, and this one is empty");
    }
    if (std::ranges::count(options.export_patterns, "") > 0) {
        throw UsageError("--export needs a pattern, and this one is empty");
    }
    options.stage.assign(stage_.begin(), stage_.end());
    warn_of_second_launcher(options.command.front());
    return options;
}

std::vector<std::string> RunOptions::words() const {
    std::vector<std::string> words{"--jobs", jobs_, "--ranks", std::to_string(ranks_.value_or(1))};
    if (last_call_) {
        words.push_back("--last-call=" + *last_call_);
    }
    for (const auto& path : stage_) {
        words.push_back("--stage=" + path);
    }
    for (const auto& pattern : plain_.export_patterns) {
        words.push_back("--export=" + pattern);
    }
    for (const auto& flag : run_flags) {
        if (plain_.*flag.field) {
            words.emplace_back(flag.name);
        }
    }
    words.emplace_back("--");
    words.insert(words.end(), plain_.command.begin(), plain_.command.end());
    return words;
}

} // namespace rdv::cli
