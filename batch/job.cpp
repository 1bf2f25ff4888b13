#include "batch/job.h"

#include <algorithm>
#include <stdexcept>

#include <fmt/core.h>
#include <fnmatch.h>
#include <unistd.h>

#include "batch/scheduler.h"
#include "support/duration.h"
#include "support/text.h"

namespace rdv {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

const auto process_began = steady_clock::now();

std::uint32_t count_restarts(const std::string& text, std::int64_t at_first) {
    const auto count = text.empty() ? at_first : parse_integer(text).value_or(at_first + 1);
    return static_cast<std::uint32_t>(std::clamp<std::int64_t>(count, at_first, UINT32_MAX) - at_first);
}

std::optional<JobIdentity> read_identity(const batch::Scheduler& scheduler, const Environment& variables) {
    const auto names = scheduler.job_variables();
    const auto variable = names.ad_file != nullptr ? batch::attributes_in(variables(names.ad_file)) : variables;
    const auto text = [&](const char* name) { return name != nullptr ? printable(variable(name).value_or("")) : ""; };
    const auto id = text(names.job);
    if (text(names.index).empty() && (id.empty() || (names.proof != nullptr && text(names.proof).empty()))) {
        return std::nullopt;
    }
    JobIdentity job{.scheduler = std::string(scheduler.name()),
                    .scheduler_job = id,
                    .restarts = count_restarts(text(names.restarts), names.restarts_at_first)};
    // Where the id has the index in brackets, the job's further tasks may get no other.
    const auto bracket = names.index_marks != nullptr ? id.find('[') : std::string::npos;
    const auto in_id = bracket == std::string::npos ? "" : batch::leading_number(id.substr(bracket + 1));
    if (const auto index = parse_integer(text(names.index).empty() ? in_id : text(names.index));
        index && *index >= names.least_index) {
        job.array_index = index;
        job.first_index = parse_integer(text(names.first_index));
    }
    if (id.empty()) {
        return job;
    }
    if (!text(names.task).empty()) {
        job.scheduler_job += "." + text(names.task);
    } else if (job.array_index && names.array != nullptr) {
        job.submission = text(names.array);
    } else if (job.array_index) {
        job.submission = names.index_marks != nullptr ? id.substr(0, id.find_first_of(names.index_marks)) : id;
        job.scheduler_job += job.submission == id ? fmt::format(".{}", *job.array_index) : "";
    }
    return job;
}

JobIdentity innermost_job(const Environment& variable) {
    for (const auto* scheduler : batch::all_schedulers()) {
        if (const auto job = read_identity(*scheduler, variable)) {
            return *job;
        }
    }
    return {};
}

} // namespace

JobIdentity identify_job(const Environment& variable) {
    auto job = innermost_job(variable);
    if (const auto submission = variable("RDV_SUBMISSION")) {
        job.submission = printable(*submission);
    }
    // The arrays of `rdv submit` all count from 1. This is how many jobs it has submitted for the group before.
    if (const auto offset = parse_integer(variable("RDV_ARRAY_OFFSET").value_or("")); offset > 0) {
        job.array_index = offset.value_or(0) + job.array_index.value_or(1);
        job.first_index = 1;
    } else if (offset && job.array_index && !job.first_index) {
        job.first_index = 1;
    }
    if (const auto index = variable("RDV_INDEX")) {
        job.index = parse_integer(trim(*index));
        if (!job.index) {
            throw std::invalid_argument(
                fmt::format("RDV_INDEX is {}; set it to a whole number, or unset it", in_quotes(*index)));
        }
    }
    return job;
}

JobIdentity identify_job() {
    return identify_job(environment);
}

JobIdentity identify_job_without_index() {
    return identify_job(
        [](const char* name) { return std::string_view(name) == "RDV_INDEX" ? std::nullopt : environment(name); });
}

std::string scheduler_name(const Environment& variable) {
    return innermost_job(variable).scheduler;
}

bool means_end(int signal, const std::function<batch::TimeLimit()>& time_left, const Environment& variable) {
    constexpr std::chrono::minutes much_time{5};
    const auto own = batch::own_scheduler(variable).end_signals();
    // In an interactive job SIGINT comes from the keyboard.
    return signal == SIGTERM || (signal == own.at_kill && ::isatty(STDIN_FILENO) == 0) ||
           (signal == own.at_limit && time_left() < much_time);
}

bool identifies_job(std::string_view variable) {
    const auto is_it = [&](const char* name) {
        return name != nullptr && ::fnmatch(name, std::string(variable).c_str(), 0) == 0;
    };
    const auto is_of = [&](const batch::Scheduler* scheduler) {
        const auto names = scheduler->job_variables();
        const auto own = {names.job,   names.task,     names.index, names.first_index,
                          names.array, names.restarts, names.proof};
        return names.ad_file != nullptr
                   ? is_it(names.ad_file)
                   : std::ranges::any_of(own, is_it) || std::ranges::any_of(names.not_inherited, is_it);
    };
    return is_it("RDV_INDEX") || is_it("RDV_SUBMISSION") || is_it("RDV_ARRAY_OFFSET") ||
           std::ranges::any_of(batch::all_schedulers(), is_of);
}

Words scheduler_variable_patterns() {
    Words patterns;
    for (const auto* scheduler : batch::all_schedulers()) {
        patterns = batch::followed_by(std::move(patterns), scheduler->job_variables().patterns);
    }
    return patterns;
}

Allocation allocation_of(const Environment& variable, std::string_view host) {
    return batch::own_scheduler(variable).allocation(variable, host);
}

std::optional<std::int64_t> schedulers_thread_count(const Environment& variable, const batch::RunCommand& run) {
    const auto threads = variable("OMP_NUM_THREADS");
    return threads && batch::own_scheduler(variable).has_set_thread_count(variable, run) ? parse_integer(*threads)
                                                                                         : std::nullopt;
}

std::optional<milliseconds> time_left(const Environment& variable, const batch::RunCommand& run) {
    const auto text = variable("RDV_TIME_LEFT");
    if (!text) {
        return batch::own_scheduler(variable).time_left(variable, run);
    }
    const auto given = parse_duration(*text);
    if (!given) {
        throw std::invalid_argument(why_no_duration("RDV_TIME_LEFT", *text));
    }
    return *given - std::chrono::floor<milliseconds>(steady_clock::now() - process_began);
}

std::optional<milliseconds> time_left() {
    static const auto first_answer = time_left(environment, batch::run_briefly);
    static const auto answered = steady_clock::now();
    if (!first_answer) {
        return std::nullopt;
    }
    return std::max(*first_answer - std::chrono::floor<milliseconds>(steady_clock::now() - answered), milliseconds{1});
}

std::optional<std::string> why_array_cannot_gather(std::uint32_t least_jobs, std::uint32_t most_jobs,
                                                   const Environment& variable, const batch::RunCommand& run) {
    const auto& scheduler = batch::own_scheduler(variable);
    // An array of another size shares the group with other jobs, or feeds several groups. `rdv submit` checks its own.
    if (const auto size = scheduler.array_size(variable);
        least_jobs < 2 || size < least_jobs || size > most_jobs || variable("RDV_ARRAY_OFFSET")) {
        return std::nullopt;
    }
    const auto throttle = scheduler.array_throttle(variable, run);
    if (!throttle || throttle->jobs_at_once >= least_jobs) {
        return std::nullopt;
    }
    return fmt::format("the group needs {} jobs at once, but this array may run only {}; submit it without {}",
                       least_jobs, throttle->jobs_at_once, throttle->source);
}

} // namespace rdv
