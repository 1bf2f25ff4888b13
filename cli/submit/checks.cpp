#include "cli/submit/checks.h"

#include <filesystem>
#include <set>

#include <fmt/core.h>
#include <unistd.h>

#include "cli/command.h"
#include "launcher/process/program.h"
#include "supervisor/job_script.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

void check_throttle(const Recipe& recipe, const std::optional<batch::Throttle>& throttle) {
    if (throttle && throttle->jobs_at_once < recipe.least_jobs()) {
        throw UsageError(fmt::format("the group needs {} jobs at once, but {} lets only {} run; drop that throttle",
                                     recipe.least_jobs(), in_quotes(throttle->source), throttle->jobs_at_once));
    }
}

void check_nodes(const batch::Scheduler& scheduler, const batch::JobRequest& request, std::int64_t asked_by_options) {
    const auto under = scheduler.name().empty() ? "with --submit-command" : fmt::format("under {}", scheduler.name());
    if (request.nodes > 1 && scheduler.on_each_node(request, "").empty()) {
        throw UsageError(fmt::format("rdv cannot start a job on several nodes {}; leave out --nodes-per-job, and "
                                     "submit more jobs instead",
                                     under));
    }
    if (request.exclusive && !scheduler.can_ask_for_whole_hosts()) {
        throw UsageError(
            fmt::format("rdv cannot ask for whole hosts {}; give the scheduler's own option for that", under));
    }
    if (asked_by_options > request.nodes) {
        tell_user(
            fmt::format("-o asks for {0} nodes for each job, but ranks start on only {1}; use --nodes-per-job {0} "
                        "instead",
                        asked_by_options, request.nodes));
    }
}

/// `find_limit` may have to ask the scheduler, so it is called only if the limit matters.
void check_time_limit(const Recipe& recipe, const v1::Policy& policy,
                      const std::function<batch::TimeLimit()>& find_limit) {
    const auto early_end_ms = static_cast<std::uint64_t>(recipe.early_end_ms());
    if (policy.need_ms() == 0 && policy.warn_ms() == 0 && early_end_ms == 0) {
        return;
    }
    const auto given = environment("RDV_TIME_LEFT");
    const auto limit = given ? cli::checked_duration(*given, "RDV_TIME_LEFT") : find_limit();
    for (const auto& [flag, milliseconds] :
         {std::pair("--need", policy.need_ms()), {"--warn", policy.warn_ms()}, {"--grace", early_end_ms}}) {
        if (const std::chrono::milliseconds asked(milliseconds); limit && asked >= *limit) {
            throw UsageError(
                fmt::format("{} is {}, but the jobs' time limit is {}; lower it, or raise the limit with {}", flag,
                            format_duration(asked), format_duration(*limit), recipe.time_ms() != 0 ? "--time" : "-o"));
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
        if (*within.begin() != ".." && !batch::starts_later(options)) {
            throw std::runtime_error(fmt::format("cannot stage {}: there is no such file or folder in {}",
                                                 in_quotes(path.string()), in_quotes(recipe.folder())));
        }
        tell_user(fmt::format("{} is not on this host; the jobs will fail unless the first of them has it to stage",
                              in_quotes(path.string())));
    }
}

bool has_copy_of_script(const Recipe& recipe) {
    launch::wire::JobScript script;
    return script.ParseFromString(recipe.script()) && !script.text().empty();
}

/// Only warnings: the jobs' hosts may have what this one lacks.
void point_out_doubts(const Recipe& recipe, const launch::Options& run) {
    try {
        if (!run.command.empty() && !has_copy_of_script(recipe)) {
            static_cast<void>(launch::find_program(run.command.front(), parse_variables(environ)));
        }
    } catch (const launch::CannotStart& error) {
        tell_user(fmt::format("the jobs will fail unless their hosts differ from this one: {}", error.what()));
    }
    if (recipe.scheduler().empty() && recipe.time_ms() != 0) {
        tell_user("with --submit-command rdv cannot ask for time; it ends the program after --time, and your command "
                  "must ask for at least that");
    }
    if (recipe.scheduler().empty() && run.policy.max_restarts() > 0) {
        tell_user("with --submit-command rdv cannot see the queue, so it replaces no lost job; --spares and --add do");
    }
}

} // namespace

void check_before_submitting(const Recipe& recipe, const std::vector<launch::Options>& launchers,
                             const batch::RunCommand& run) {
    const auto scheduler = scheduler_of(recipe);
    const auto no_variables = [](const char* /*name*/) { return std::optional<std::string>(); };
    std::set<std::string> warnings;
    for (std::uint32_t number = 0; const auto& launcher : launchers) {
        const auto shape = of_shape(recipe, number++);
        const auto request = job_request(shape, 0, shape.jobs());
        const auto read = scheduler->read_options(request, environment);
        check_throttle(shape, read.throttle);
        if (recipe.counts_hosts() &&
            (read.nodes > 1 ||
             batch::value_of(scheduler->array_option(), request.options).value_or("").find_first_of("0123456789") ==
                 0)) {
            throw UsageError(
                "-o gives the number or the size of the jobs, which --nodes leaves to rdv; use --jobs instead");
        }
        check_nodes(*scheduler, request, read.nodes);
        if (recipe.time_ms() != 0 && scheduler->read_options(request, no_variables).time_limit) {
            throw UsageError("-o gives the jobs a time limit, and so does --time; leave out one of them");
        }
        check_time_limit(shape, launcher.policy, [&]() -> batch::TimeLimit {
            if (recipe.time_ms() != 0) {
                return batch::TimeLimit(recipe.time_ms());
            }
            return read.time_limit ? read.time_limit : scheduler->default_time_limit(request.options, environment, run);
        });
        check_staged_paths(shape, request.options, launcher);
        launch::check_ulfm(launcher, parse_variables(environ));
        point_out_doubts(shape, launcher);
        for (const auto& warning : read.warnings) {
            if (warnings.insert(warning).second) {
                tell_user(warning);
            }
        }
    }
}

} // namespace rdv::submit
