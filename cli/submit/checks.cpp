#include "cli/submit/checks.h"

#include <filesystem>
#include <map>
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
        if (*within.begin() != ".." && !batch::starts_later(options)) {
            throw std::runtime_error(fmt::format("cannot stage {}: there is no such file or folder in {}",
                                                 in_quotes(path.string()), in_quotes(recipe.folder())));
        }
        tell_user(fmt::format("{} is not on this host; the jobs will fail unless the first of them has it to stage",
                              in_quotes(path.string())));
    }
}

/// Only warnings: the jobs' hosts may have what this one lacks.
void point_out_doubts(const Recipe& recipe, const launch::Options& run) {
    try {
        if (!run.command.empty()) {
            static_cast<void>(launch::find_program(run.command.front(), parse_variables(environ)));
        }
    } catch (const launch::CannotStart& error) {
        tell_user(fmt::format("the jobs will fail unless their hosts differ from this one: {}", error.what()));
    }
    if (recipe.scheduler().empty() && run.policy.max_restarts() > 0) {
        tell_user("with --submit-command rdv cannot see the queue, so it replaces no lost job; --spares and --add do");
    }
}

/// What the request and the shapes before it, which take `before`, need of a cap together.
std::uint64_t needed_of(batch::Cap::Of cap, const batch::JobRequest& request, std::uint64_t before) {
    const std::uint64_t nodes = std::uint64_t{request.jobs} * request.nodes;
    if (cap == batch::Cap::Of::cpus) {
        return before + nodes * request.cpus();
    }
    if (cap == batch::Cap::Of::nodes) {
        // Jobs may share their nodes.
        return request.exclusive ? before + nodes : std::max<std::uint64_t>(before, request.nodes);
    }
    return before + request.jobs;
}

std::string past_cap(const batch::Cap& cap, std::uint64_t needed, bool has_larger_jobs) {
    using Of = batch::Cap::Of;
    const bool is_of_jobs = cap.of == Of::running_jobs || cap.of == Of::queued_jobs;
    const auto* resource = cap.of == Of::cpus ? "CPU" : "node";
    return fmt::format("the group needs {} at once, but {} lets you {} only {}; ask for fewer{}, or choose another "
                       "queue with -o",
                       counted(needed, is_of_jobs ? "job" : resource), cap.source,
                       cap.of == Of::queued_jobs ? "queue" : "use", cap.most,
                       is_of_jobs && has_larger_jobs ? " and larger jobs with --nodes-per-job" : "");
}

} // namespace

bool check_caps(const Recipe& recipe, const batch::RunCommand& run) {
    bool are_known = true;
    // Shapes may be under the same cap, or in queues that have caps of their own.
    std::map<std::pair<batch::Cap::Of, std::string>, std::uint64_t> totals;
    for (std::uint32_t number = 0; number < count_shapes(recipe); ++number) {
        const auto shape = of_shape(recipe, number);
        const auto request = job_request(shape, 0, shape.least_jobs());
        const auto caps = scheduler_of(shape)->caps(request, environment, run);
        are_known &= caps.has_value();
        for (const auto& cap : caps.value_or(std::vector<batch::Cap>{})) {
            auto& needed = totals[{cap.of, cap.source}];
            needed = needed_of(cap.of, request, needed);
            if (needed > cap.most) {
                const bool has_larger_jobs = !scheduler_of(shape)->on_each_node(request, "").empty();
                throw std::runtime_error(past_cap(cap, needed, has_larger_jobs));
            }
        }
    }
    return are_known;
}

void check_before_submitting(const Recipe& recipe, const std::vector<launch::Options>& launchers,
                             const batch::RunCommand& run) {
    const auto scheduler = scheduler_of(recipe);
    std::set<std::string> warnings;
    for (std::uint32_t number = 0; const auto& launcher : launchers) {
        const auto shape = of_shape(recipe, number++);
        const auto request = job_request(shape, 0, shape.jobs());
        const auto read = scheduler->read_options(request, environment);
        check_throttle(shape, read.throttle);
        check_nodes(*scheduler, request, read.nodes);
        check_time_limit(shape, launcher.policy, [&] {
            return read.time_limit ? read.time_limit : scheduler->default_time_limit(request.options, environment, run);
        });
        check_staged_paths(shape, request.options, launcher);
        point_out_doubts(shape, launcher);
        for (const auto& warning : read.warnings) {
            if (warnings.insert(warning).second) {
                tell_user(warning);
            }
        }
    }
}

} // namespace rdv::submit
