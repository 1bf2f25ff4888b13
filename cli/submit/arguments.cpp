#include "cli/submit/arguments.h"

#include <algorithm>

#include <fmt/core.h>

#include "batch/scheduler.h"
#include "cli/options/launcher_options.h"
#include "cli/options/parsing.h"
#include "launcher/placement/apps.h"
#include "proto/limits.h"
#include "proto/policy.h"
#include "status/submission.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

using cli::GivenOption;
using cli::LaunchArguments;

constexpr std::uint32_t default_replacements_for_each_job = 2;

bool is_one_of(const GivenOption& option, std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, option.name) > 0;
}

Words checked_words(const std::string& text) try {
    return split_words(text);
} catch (const std::invalid_argument& error) {
    throw UsageError(error.what());
}

/// The options that go to the launchers as they were typed. Throws if one is only for the other kind of launcher.
Words handed_on(const LaunchArguments& arguments) {
    using namespace cli::for_command;
    const bool held = arguments.launcher.policy.held();
    Words words;
    for (const auto& option : arguments.given) {
        // A launcher counts members where the user counts jobs, and the job script names the server.
        if ((option.commands & (run | hold)) == 0 || is_one_of(option, {"--jobs", "--spares", "--uri", "--timeout"})) {
            continue;
        }
        if ((option.commands & (held ? hold : run)) == 0) {
            const auto* instead = (option.commands & mpiexec) != 0 ? "; give it to `rdv mpiexec`" : "";
            throw UsageError(held ? fmt::format("{} does not go with {}{}", option.name,
                                                arguments.submit.is_job_script ? "a job script" : "--hold", instead)
                                  : fmt::format("{} is for a held group, and needs --hold", option.name));
        }
        words.push_back(option.word);
    }
    return words;
}

/// What follows `rdv run --group GROUP` in a job script. `members` count members.
Words launcher_words(const LaunchArguments& members, const std::optional<std::string>& timeout_seconds) {
    const auto& [least, most, is_range] = members.jobs;
    const auto& launcher = members.launcher;
    Words words{"--jobs", is_range ? fmt::format("{}:{}", least, most) : std::to_string(most), "--ranks",
                std::to_string(launcher.ranks)};
    if (timeout_seconds) {
        words.push_back("--timeout=" + *timeout_seconds);
    }
    if (members.has("--spares")) {
        words.push_back(fmt::format("--spares={}", launcher.policy.spares()));
    }
    if (members.has("--cpus-per-rank") && !members.has("--bind-to")) {
        // Where a scheduler does not confine its jobs, every user's ranks would take a host's first cores.
        words.emplace_back("--bind-to=share");
    }
    std::ranges::move(handed_on(members), std::back_inserter(words));
    if (!launcher.command.empty()) {
        words.emplace_back("--");
        words.insert(words.end(), launcher.command.begin(), launcher.command.end());
    }
    return words;
}

void check_size(const LaunchArguments& arguments) {
    if (!arguments.has("--nodes")) {
        if (arguments.has("--split")) {
            throw UsageError("--split goes with --nodes N; --jobs asks for exactly that many jobs");
        }
        if (!arguments.has("--jobs") && arguments.submit.shapes.empty()) {
            throw UsageError("--nodes or --jobs is required");
        }
        return;
    }
    for (const auto* flag : {"--jobs", "--nodes-per-job", "--shape"}) {
        if (arguments.has(flag)) {
            throw UsageError(
                fmt::format("--nodes leaves the jobs to rdv, and does not go with {}; give only one of them", flag));
        }
    }
    if (const auto& policy = arguments.launcher.policy; policy.spares() > 0 && !has_use_for_late_jobs(policy)) {
        throw UsageError(
            "the hosts of --spares would idle in the same jobs, and could never be used; add --max-restarts N");
    }
    if (arguments.submit.split == "never" && arguments.jobs.least < arguments.jobs.most) {
        throw UsageError(
            "one job cannot start on some of its hosts; give --nodes a single number, or leave out --split never");
    }
}

/// The arguments for each shape of job. Without --shape there is one. Its scheduler options are only its own.
std::vector<LaunchArguments> read_shapes(LaunchArguments common) {
    common.submit.scheduler_options.clear();
    if (common.submit.shapes.empty()) {
        return {common};
    }
    if (common.has("--jobs")) {
        throw UsageError("--jobs goes inside each --shape, as in --shape '--jobs 8 -n 16'");
    }
    if (common.launcher.policy.held()) {
        throw UsageError("--shape does not go with --hold or a job script; start `rdv hold` in jobs of your own to "
                         "hold unlike ones");
    }
    std::vector<LaunchArguments> shapes;
    for (const auto& text : common.submit.shapes) {
        const auto& shape = shapes.emplace_back(cli::parse_shape(checked_words(text), common));
        if (!shape.has("--jobs") || shape.jobs.is_range) {
            throw UsageError(fmt::format("each --shape needs --jobs N, and {} has {}", in_quotes(text),
                                         shape.jobs.is_range ? "a range" : "none"));
        }
    }
    return shapes;
}

/// The whole group as its launchers see it: each node of each job is a member.
struct MemberCount {
    cli::JobCount members;
    std::uint32_t spares = 0;
    std::uint64_t ranks = 0;
};

MemberCount count_all_members(const std::vector<LaunchArguments>& shapes) {
    std::uint64_t least = 0;
    std::uint64_t most = 0;
    std::uint64_t spares = 0;
    std::uint64_t ranks = 0;
    for (const auto& shape : shapes) {
        const std::uint64_t nodes = shape.submit.nodes_per_job;
        least += nodes * shape.jobs.least;
        most += nodes * shape.jobs.most;
        spares += nodes * shape.launcher.policy.spares();
        ranks += nodes * shape.jobs.most * shape.launcher.ranks;
    }
    if (most + spares > limits::group_jobs) {
        throw UsageError(fmt::format("--jobs and --spares may come to {} at most, with each node of a job counted",
                                     limits::group_jobs));
    }
    return {{static_cast<std::uint32_t>(least), static_cast<std::uint32_t>(most), shapes.front().jobs.is_range},
            static_cast<std::uint32_t>(spares),
            ranks};
}

void add_scheduler_options(const LaunchArguments& arguments, Recipe& recipe) {
    for (const auto& text : arguments.submit.scheduler_options) {
        for (const auto& word : checked_words(text)) {
            recipe.add_scheduler_options(word);
        }
    }
}

/// Fills in what the jobs of one shape have for themselves, and returns their launchers' options.
launch::Options describe_shape(LaunchArguments shape, const MemberCount& all,
                               const std::optional<std::string>& timeout_seconds, Recipe& recipe) {
    recipe.set_least_jobs(shape.jobs.least);
    recipe.set_jobs(shape.jobs.most);
    recipe.set_nodes(shape.submit.nodes_per_job);
    add_scheduler_options(shape, recipe);
    shape.jobs = all.members;
    shape.launcher.policy.set_spares(all.spares);
    for (const auto& word : launcher_words(shape, timeout_seconds)) {
        recipe.add_run_arguments(word);
    }
    // In a job of several hosts such a launcher would wait for ever for the CPUs that rdv's own step has.
    if (const auto& command = shape.launcher.command; shape.has("--nodes") && !shape.launcher.policy.held() &&
                                                      !command.empty() && launch::is_mpi_launcher(command.front())) {
        throw UsageError(
            fmt::format("rdv takes the place of {}, so give it -n RANKS_PER_HOST and the program itself; or "
                        "put that line in a job script, and submit the script",
                        in_quotes(command.front())));
    }
    auto launcher = cli::launcher_options(shape, all.ranks);
    recipe.set_ranks(launcher.slots);
    recipe.set_cpus_per_rank(launcher.step.cpus_per_rank());
    return launcher;
}

void read_scheduler(const cli::SubmitArguments& given, Recipe& recipe) {
    if (given.submit_command) {
        if (given.scheduler || trim(*given.submit_command).empty()) {
            throw UsageError("--submit-command takes a command, and does not go with --scheduler");
        }
        recipe.set_submit_command(*given.submit_command);
    } else if (given.scheduler) {
        if (std::ranges::count(batch::submit_schedulers(), *given.scheduler, &batch::Scheduler::name) == 0) {
            throw UsageError(fmt::format("--scheduler takes one of {}, not {}; --submit-command serves any other",
                                         batch::submit_scheduler_names(), in_quotes(*given.scheduler)));
        }
        recipe.set_scheduler(*given.scheduler);
    }
}

std::string default_group_name(const Words& command) {
    const auto name = command.empty() ? "held" : printable(std::filesystem::path(command.front()).filename().string());
    return name.empty() ? "program" : name;
}

} // namespace

void add_arguments(CommandLine& command, LaunchArguments& arguments) {
    cli::add_options(command, cli::for_command::submit, arguments);
    command.script(arguments.submit.script);
    command.program(arguments.launcher.command, CommandLine::Need::optional);
    command.examples({"rdv submit job.sh", "rdv submit --nodes 8 -n 16 --time 2h --wait -- ./solver case.in",
                      "rdv submit --nodes 16:64 -n 16 --time 4h --max-restarts 60 --warn USR1@10m -- ./solver",
                      "rdv submit --shape '--jobs 1 -o --mem=500G -- ./master' --shape '--jobs 8 -n 16 -- ./worker'",
                      "rdv submit --nodes 8 -n 16 --time 1h --hold -- ./Allrun",
                      "rdv submit --jobs 4:32 --last-call 120 -n 4 -o '-pe smp 4' -- ./worker",
                      "rdv submit --jobs 8 --submit-command 'nc run -r CORES/{ranks} -- {script}' -- ./solver"});
}

Request read_request(const LaunchArguments& arguments, const std::optional<std::string>& timeout_seconds) {
    check_size(arguments);
    const auto shapes = read_shapes(arguments);
    const auto all = count_all_members(shapes);
    Request request;
    auto& recipe = request.recipe;
    std::uint32_t jobs = 0;
    for (const auto& shape : shapes) {
        auto& own = arguments.submit.shapes.empty() ? recipe : *recipe.add_shapes();
        own.set_shape(static_cast<std::uint32_t>(recipe.shapes_size()));
        request.launchers.push_back(describe_shape(shape, all, timeout_seconds, own));
        jobs += own.jobs();
    }
    const auto& first = request.launchers.front();
    add_scheduler_options(arguments, recipe);
    read_scheduler(arguments.submit, recipe);
    recipe.set_jobs(jobs);
    recipe.set_exclusive(arguments.submit.exclusive);
    recipe.set_group(arguments.group.value_or(default_group_name(first.command)));
    recipe.set_held(first.policy.held());
    recipe.set_counts_hosts(arguments.has("--nodes"));
    const auto& split = arguments.submit.split;
    recipe.set_split(split == "never" ? Recipe::NEVER : split == "always" ? Recipe::ALWAYS : Recipe::AUTO);
    recipe.set_time_ms(static_cast<std::int64_t>(first.policy.stretch_ms()));
    recipe.set_takes_replacements(has_use_for_late_jobs(first.policy));
    recipe.set_checkpoints(goes_on_from_checkpoints(first.policy));
    recipe.set_spares(arguments.launcher.policy.spares());
    const auto submitted = jobs + recipe.spares() * static_cast<std::uint32_t>(shapes.size());
    recipe.set_most_replacements(
        arguments.submit.max_replacements.value_or(default_replacements_for_each_job * submitted));
    recipe.set_early_end_ms(cli::early_end(first).count());
    return request;
}

std::string group_to_add_to(const LaunchArguments& arguments) {
    const auto describes_jobs = [](const GivenOption& option) {
        return !is_one_of(option, {"--add", "--group", "--wait", "--dry-run", "--uri", "--timeout"});
    };
    if (!arguments.group || !arguments.launcher.command.empty() || !arguments.submit.script.empty() ||
        std::ranges::any_of(arguments.given, describes_jobs)) {
        throw UsageError("--add submits more jobs like a group's first ones, so it takes --group NAME and none of the "
                         "options that describe them");
    }
    return *arguments.group;
}

} // namespace rdv::submit
