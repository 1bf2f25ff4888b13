#include "cli/submit/checks.h"

#include <algorithm>
#include <filesystem>

#include <fmt/core.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/submit/scheduler_options.h"
#include "cli/submit/script.h"
#include "cli/submit/shell.h"
#include "launcher/process/program.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

void check_options(const Recipe& recipe, const Words& options) {
    if (recipe.scheduler() == "slurm" && !options.empty() && !options.front().starts_with('-')) {
        throw UsageError(fmt::format("-o takes an option of sbatch, not {}; for an output file write -o --output=FILE",
                                     in_quotes(options.front())));
    }
    if (recipe.scheduler() == "htcondor" &&
        std::ranges::any_of(options, [](const auto& word) { return word.starts_with("initialdir"); })) {
        throw UsageError("the jobs run in the current folder; submit from the one that you want, without initialdir");
    }
}

void check_throttle(const Recipe& recipe, const Words& options) {
    const auto throttle = array_throttle(recipe.scheduler(), options, environment);
    if (throttle && throttle->jobs_at_once < recipe.least_jobs()) {
        throw UsageError(fmt::format("the group needs {} jobs at once, but {} lets only {} run; drop that throttle",
                                     recipe.least_jobs(), in_quotes(throttle->source), throttle->jobs_at_once));
    }
}

void check_nodes(const Recipe& recipe, const Words& options) {
    const auto scheduler = scheduler_of(recipe);
    const auto under = recipe.scheduler().empty() ? "with --submit-command" : "under " + recipe.scheduler();
    if (nodes_of(recipe) > 1 && scheduler.on_each_node.empty()) {
        throw UsageError(fmt::format("rdv cannot start a job on several nodes {}; leave out --nodes-per-job, and "
                                     "submit more jobs instead",
                                     under));
    }
    if (recipe.exclusive() && scheduler.exclusive_option.empty()) {
        throw UsageError(
            fmt::format("rdv cannot ask for whole hosts {}; give the scheduler's own option for that", under));
    }
    if (const auto asked = requested_nodes(recipe.scheduler(), options); asked > nodes_of(recipe)) {
        tell_user(
            fmt::format("-o asks for {0} nodes for each job, but ranks start on only {1}; use --nodes-per-job {0} "
                        "instead",
                        asked, nodes_of(recipe)));
    }
}

std::optional<std::chrono::milliseconds> jobs_time_limit(const Recipe& recipe, const Words& options) {
    if (const auto given = environment("RDV_TIME_LEFT")) {
        return cli::checked_duration(*given, "RDV_TIME_LEFT");
    }
    const auto requested = requested_time_limit(recipe.scheduler(), options, environment);
    if (requested || recipe.scheduler() != "slurm") {
        return requested;
    }
    return partition_time_limit(run_shell("sinfo --noheader --format='%P %L %l'").output, options, environment);
}

void check_time_limit(const Recipe& recipe, const Words& options, const v1::Policy& policy) {
    const auto early_end_ms = static_cast<std::uint64_t>(recipe.early_end_ms());
    if (policy.need_ms() == 0 && policy.warn_ms() == 0 && early_end_ms == 0) {
        return;
    }
    const auto limit = jobs_time_limit(recipe, options);
    for (const auto& [flag, milliseconds] :
         {std::pair("--need", policy.need_ms()), {"--warn", policy.warn_ms()}, {"--grace", early_end_ms}}) {
        if (const std::chrono::milliseconds asked(milliseconds); limit && asked >= *limit) {
            throw UsageError(
                fmt::format("{} is {}, but the jobs' time limit is {}; lower it, or raise the limit with -o", flag,
                            format_duration(asked), format_duration(*limit)));
        }
    }
}

void check_staged_paths(const Recipe& recipe, const Words& options, const launch::Options& run) {
    for (const std::filesystem::path path : run.step.stage()) {
        std::error_code ignored;
        if (std::filesystem::status(path, ignored).type() != std::filesystem::file_type::not_found) {
            continue;
        }
        // The jobs share the current folder with this host. Anything else may be on their own disks.
        const auto within = std::filesystem::absolute(path).lexically_normal().lexically_relative(recipe.folder());
        if (*within.begin() != ".." && !starts_later(options)) {
            throw std::runtime_error(fmt::format("cannot stage {}: there is no such file or folder in {}",
                                                 in_quotes(path.string()), in_quotes(recipe.folder())));
        }
        tell_user(fmt::format("{} is not on this host; the jobs will fail unless the first of them has it to stage",
                              in_quotes(path.string())));
    }
}

/// Only warnings: the jobs' hosts may have what this one lacks.
void point_out_doubts(const Recipe& recipe, const Words& options, const launch::Options& run) {
    try {
        if (!run.command.empty()) {
            static_cast<void>(launch::find_program(run.command.front(), launch::parse_variables(environ)));
        }
    } catch (const launch::CannotStart& error) {
        tell_user(fmt::format("the jobs will fail unless their hosts differ from this one: {}", error.what()));
    }
    for (const auto& word : unknown_placeholders(recipe)) {
        tell_user(
            word +
            " stays as it is; the placeholders are {script}, {index}, {jobs}, {ranks}, {cpus}, {name} and {options}");
    }
    if (recipe.scheduler() == "slurm" && recipe.shape() <= 1) {
        if (environment("SBATCH_ARRAY_INX")) {
            tell_user("SBATCH_ARRAY_INX is not used: --jobs gives the size of the array");
        }
        const auto exported = environment("SBATCH_EXPORT").value_or("ALL");
        if (!exported.starts_with("ALL") &&
            std::ranges::none_of(options, [](const auto& word) { return word.starts_with("--export"); })) {
            tell_user(fmt::format(
                "SBATCH_EXPORT is {}, so the jobs do not get your environment; -o --export=ALL gives it to them",
                in_quotes(exported)));
        }
    }
    const auto option = scheduler_of(recipe).ranks_option;
    if (cpus_of(recipe) > 1 && !option.empty() && std::ranges::count(options, option) == 0) {
        tell_user(fmt::format("each job asks for one CPU for its {}; add -o '{} NAME {}' for more",
                              counted(recipe.ranks(), "rank"), option, cpus_of(recipe)));
    }
    if (recipe.scheduler().empty() && run.policy.max_restarts() > 0) {
        tell_user("with --submit-command rdv cannot see the queue, so it replaces no lost job; --spares and --add do");
    }
}

} // namespace

void check_before_submitting(const Recipe& recipe, const launch::Options& run) {
    const Words options(recipe.scheduler_options().begin(), recipe.scheduler_options().end());
    check_options(recipe, options);
    check_throttle(recipe, options);
    check_nodes(recipe, options);
    check_time_limit(recipe, options, run.policy);
    check_staged_paths(recipe, options, run);
    point_out_doubts(recipe, options, run);
}

} // namespace rdv::submit
