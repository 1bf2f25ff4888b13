#include "cli/run_options.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "batch/allocation.h"
#include "cli/command.h"
#include "cli/submit/shapes.h"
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
    RunFlag{"--require-devices", &launch::Options::require_devices, "Fail unless each rank can have a GPU"},
    RunFlag{"--torch", &launch::Options::torch, "Set the variables that torchrun sets"},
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

/// `rdv submit --shape` sets RDV_SHAPE to NUMBER:PLACES. A rank may run groups of its own, which must not see it.
void take_shape(launch::Options& options) {
    const auto text = environment("RDV_SHAPE").value_or("");
    if (const auto parts = split(text, ':'); parts.size() == 2) {
        options.shape = static_cast<std::uint32_t>(parse_integer(parts[0]).value_or(0));
        options.shape_places = static_cast<std::uint32_t>(parse_integer(parts[1]).value_or(0));
    }
    ::unsetenv("RDV_SHAPE");
}

} // namespace

void RunOptions::add_size_to(CommandLine& command) {
    // `rdv submit --add` has no size.
    const auto need = command_ == Command::submit ? CommandLine::Need::optional : CommandLine::Need::required;
    if (held_) {
        command.option("--jobs", "N", jobs_, "How many jobs make up the group", need);
    } else {
        command.option("--jobs", "N|MIN:MAX", jobs_, "How many jobs make up the group; with a range, MIN will do",
                       need);
        command.option(
            "--last-call", "TIME", last_call_,
            fmt::format("How long to wait for more once MIN jobs have come (default: {}s)", default_last_call.count()));
    }
    command.number("-n,--ranks", held_ ? "SLOTS" : "RANKS", ranks_, command_ == Command::run ? 0 : 1,
                   launch::Keeper::most_ranks,
                   held_ ? "Room for this many ranks in the job (default: 1)" : "Ranks in a job (default: 1)");
    if (!held_) {
        command.number("--slots", "SLOTS", slots_, 1, launch::Keeper::most_ranks,
                       "Room for this many ranks in the job, spawned ones included (default: RANKS)");
    }
    command.advise("-np", "mpirun's -np is -n here");
}

void RunOptions::add_rest_to(CommandLine& command) {
    if (command_ != Command::hold) {
        command.option("--stage", "PATH", stage_, "Copy this file or folder from the first job to the others");
        command.option("--collect", "PATTERN", plain_.collect,
                       "At the end, bring the files that match this to the first job");
        command.option("--export", "PATTERN", plain_.export_patterns,
                       "Give all jobs the first job's variables that match this");
        for (const auto& flag : run_flags) {
            command.flag(flag.name, plain_.*flag.field, flag.help);
        }
        rank_arguments_.add_to(command);
        policy_.add_restarts_to(command);
    }
    binding_.add_to(command);
    policy_.add_to(command);
    if (command_ == Command::submit) {
        command.flag("--hold", held_, "Keep the hosts for `rdv mpiexec`; PROGRAM is then a script that runs once");
    } else {
        command.option("--time-left", "TIME", time_left_, "This job's time limit, from now (default: the scheduler's)");
    }
    if (command_ != Command::run) {
        policy_.add_idle_exit_to(command);
        command.flag("--keep-mpirun", plain_.keeps_mpirun,
                     "Leave mpirun alone in the script, where it is `rdv mpiexec` otherwise");
    }
    command.program(plain_.command,
                    command_ == Command::run ? CommandLine::Need::required : CommandLine::Need::optional,
                    command_ == Command::hold ? "SCRIPT" : "PROGRAM");
}

std::pair<std::int64_t, std::int64_t> RunOptions::job_range() const {
    if (jobs_.empty()) {
        throw UsageError("--jobs is required");
    }
    const auto parts = split(jobs_, ':');
    const auto least = parts.empty() ? 0 : parse_integer(parts.front()).value_or(0);
    const auto most = parts.empty() ? 0 : parse_integer(parts.back()).value_or(0);
    if (parts.size() > 2 || least < 1 || most < least || most > limits::group_jobs) {
        throw UsageError(
            fmt::format("--jobs takes N or MIN:MAX, from 1 to {}, not {}", limits::group_jobs, in_quotes(jobs_)));
    }
    return {least, most};
}

void RunOptions::count_members(std::int64_t least, std::int64_t most, std::int64_t for_each_spare) {
    if (most + policy_.spares() * for_each_spare > limits::group_jobs) {
        throw UsageError(fmt::format("--jobs and --spares may come to {} at most, with each node of a job counted",
                                     limits::group_jobs));
    }
    jobs_ = jobs_.find(':') != std::string::npos ? fmt::format("{}:{}", least, most) : std::to_string(most);
    policy_.multiply_spares(for_each_spare);
}

RunOptions RunOptions::shaped(const submit::Shape& shape, std::uint64_t all_ranks) const {
    if (held_) {
        throw UsageError("--shape does not go with --hold; start `rdv hold` in jobs of your own to hold unlike ones");
    }
    if (shape.ranks > std::int64_t{launch::Keeper::most_ranks}) {
        throw UsageError(fmt::format("-n in a --shape may be {} at most", launch::Keeper::most_ranks));
    }
    auto own = *this;
    own.all_ranks_ = all_ranks;
    own.ranks_ = shape.ranks ? shape.ranks : ranks_;
    own.plain_.command = shape.command.empty() ? plain_.command : shape.command;
    if (shape.cpus_per_rank) {
        own.binding_.set_cpus_per_rank(*shape.cpus_per_rank);
    }
    return own;
}

void RunOptions::read_size(launch::Options& options) const {
    const auto [least, most] = job_range();
    const bool is_range = jobs_.find(':') != std::string::npos;
    if (held_ && is_range) {
        throw UsageError("a held group takes --jobs N, not a range: its steps start as soon as there is room for them");
    }
    if (last_call_ && !is_range) {
        throw UsageError("--last-call needs a range: --jobs MIN:MAX");
    }
    const auto last_call = last_call_ ? checked_duration(*last_call_, "--last-call") : default_last_call;
    options.jobs = static_cast<std::uint32_t>(most);
    if (least < most) {
        options.min_jobs = static_cast<std::uint32_t>(least);
        options.last_call_ms = static_cast<std::uint64_t>(last_call.count());
    }
    options.ranks = static_cast<std::uint32_t>(ranks_.value_or(1));
    options.slots = static_cast<std::uint32_t>(slots_.value_or(options.ranks));
    check_slots(options);
}

void RunOptions::check_slots(const launch::Options& options) const {
    if (held_ && slots_) {
        throw UsageError("--slots does not go with --hold, where -n gives the slots");
    }
    if (options.slots < options.ranks) {
        throw UsageError(
            fmt::format("--slots counts the job's own ranks too, so it must be at least {}", options.ranks));
    }
    if (options.slots == 0 || (options.ranks == 0 && options.jobs == 1)) {
        throw UsageError("-n 0 is for a job that only takes the ranks that other jobs spawn; it needs --slots, and "
                         "--jobs above 1");
    }
    if (options.ranks == 0 && (!stage_.empty() || !plain_.collect.empty())) {
        throw UsageError("a job without ranks takes no part in --stage and --collect; give it -n 1");
    }
}

void RunOptions::check_program() const {
    if (held_) {
        if (const auto words = program_words(); !words.empty()) {
            throw UsageError(fmt::format("{} does not go with --hold, whose programs `rdv mpiexec` starts",
                                         split(words.front(), '=').front()));
        }
        return;
    }
    if (plain_.keeps_mpirun) {
        throw UsageError("--keep-mpirun is for the script of a held group, and needs --hold");
    }
    if (plain_.command.empty()) {
        throw UsageError("the program to run must come last, after --");
    }
    if (std::ranges::count(stage_, "") > 0) {
        throw UsageError("--stage needs a path, and this one is empty");
    }
    if (std::ranges::count(plain_.collect, "") > 0) {
        throw UsageError("--collect needs a pattern, and this one is empty");
    }
    if (std::ranges::count(plain_.export_patterns, "") > 0) {
        throw UsageError("--export needs a pattern, and this one is empty");
    }
    warn_of_second_launcher(plain_.command.front());
    if (std::ranges::count(plain_.command, ":") > 0) {
        tell_user("the program gets \":\" and what follows as arguments; to start several programs as one world, "
                  "use `rdv mpiexec` on a held group");
    }
}

void RunOptions::learn_about_job(launch::Options& options) const {
    options.time_left = time_left_ ? checked_duration(*time_left_, "--time-left") : time_left();
    if (options.time_left && options.time_left->count() == 0) {
        throw UsageError("--time-left must be above 0");
    }
    take_shape(options);
    // A job of several nodes is as many members.
    const auto nodes = std::max(allocation_of(environment, host_name()).tasks, 1U);
    const auto least = options.min_jobs != 0 ? options.min_jobs : options.jobs;
    if (const auto why = why_array_cannot_gather((least + nodes - 1) / nodes,
                                                 (options.jobs + options.policy.spares() + nodes - 1) / nodes)) {
        throw std::runtime_error(*why);
    }
}

launch::Options RunOptions::checked() const {
    auto options = plain_;
    read_size(options);
    options.binding = binding_.checked();
    options.policy = policy_.checked(held_);
    if (options.jobs + options.policy.spares() > limits::group_jobs) {
        throw UsageError(fmt::format("--jobs and --spares may come to {} at most", limits::group_jobs));
    }
    check_program();
    // The other jobs of `rdv run` may have more ranks than this one.
    const bool knows_size = command_ == Command::submit || options.jobs == 1;
    const auto size = all_ranks_.value_or(std::uint64_t{options.jobs} * options.ranks);
    options.rank_options = rank_arguments_.checked(knows_size ? size : 0);
    if (const auto why = why_ranks_are_too_few(options.rank_options, size)) {
        tell_user(*why + ", unless other jobs have more ranks than this one");
    }
    options.stage.assign(stage_.begin(), stage_.end());
    if (command_ != Command::submit) {
        learn_about_job(options);
    }
    return options;
}

std::vector<std::string> RunOptions::program_words() const {
    auto words = rank_arguments_.words();
    for (const auto& path : stage_) {
        words.push_back("--stage=" + path);
    }
    for (const auto& pattern : plain_.collect) {
        words.push_back("--collect=" + pattern);
    }
    for (const auto& pattern : plain_.export_patterns) {
        words.push_back("--export=" + pattern);
    }
    for (const auto& flag : run_flags) {
        if (plain_.*flag.field) {
            words.emplace_back(flag.name);
        }
    }
    return words;
}

std::vector<std::string> RunOptions::words() const {
    std::vector<std::string> words{"--jobs", jobs_, "--ranks", std::to_string(ranks_.value_or(1))};
    if (slots_) {
        words.push_back(fmt::format("--slots={}", *slots_));
    }
    if (last_call_) {
        words.push_back("--last-call=" + *last_call_);
    }
    std::ranges::move(program_words(), std::back_inserter(words));
    std::ranges::move(binding_.words(), std::back_inserter(words));
    std::ranges::move(policy_.words(), std::back_inserter(words));
    if (plain_.keeps_mpirun) {
        words.emplace_back("--keep-mpirun");
    }
    if (!plain_.command.empty()) {
        words.emplace_back("--");
        words.insert(words.end(), plain_.command.begin(), plain_.command.end());
    }
    return words;
}

bool RunOptions::is_empty() const {
    return !held_ && !ranks_ && words() == RunOptions().words();
}

std::optional<std::chrono::milliseconds> mpiexec_time_limit() {
    // mpirun takes a limit that is not positive for none.
    const auto limit = environment("MPIEXEC_TIMEOUT");
    return limit && parse_integer(*limit).value_or(1) > 0 ? std::optional(checked_duration(*limit, "MPIEXEC_TIMEOUT"))
                                                          : std::nullopt;
}

} // namespace rdv::cli
