#include "batch/schedulers/pbs.h"

#include <algorithm>
#include <fstream>
#include <iterator>

#include <fmt/core.h>
#include <pwd.h>
#include <unistd.h>

#include "support/duration.h"
#include "support/text.h"

namespace rdv::batch {
namespace {

/// `qstat -f` folds long lines with a line end and a tab.
std::string unfolded(std::string text) {
    for (auto fold = text.find("\n\t"); fold != std::string::npos; fold = text.find("\n\t", fold)) {
        text.erase(fold, 2);
    }
    return text;
}

/// qstat also fails for jobs that have ended, and still lists the others.
bool qstat_has_answered(const SubprocessResult& answer) {
    return answer.succeeded() || (!answer.timed_out && (contains(answer.errors, "Job has finished") ||
                                                        contains(answer.errors, "Unknown Job Id")));
}

JobState pbs_state_of(const std::string& letter) {
    return contains("HQW", letter)   ? JobState::queued
           : contains("RSU", letter) ? JobState::running
           : contains("CFX", letter) ? JobState::ended
                                     : JobState::ending;
}

} // namespace

JobVariables Pbs::job_variables() const {
    return {.job = "PBS_JOBID", .index = "PBS_ARRAY_INDEX", .index_marks = "[", .patterns = {"PBS_*"}};
}

Allocation Pbs::allocation(const Environment& job, std::string_view host) const {
    std::ifstream file(job("PBS_NODEFILE").value_or(""));
    // The job's script is its first task.
    auto given =
        among_hosts({std::istream_iterator<std::string>(file), {}}, host, count_in(job("PBS_TASKNUM"), 0) != 1);
    if (const auto node = count_in(job("PBS_NODENUM"), 0); node != 0) {
        // Only the first host has the file.
        const auto nodes = std::max({given.nodes, count_in(job("PBS_NUM_NODES"), 1), node + 1});
        given = {nodes, nodes, node, nodes};
    }
    given.launcher = node_launcher({});
    return given;
}

TimeLimit Pbs::time_left(const Environment& job, const RunCommand& run) const {
    const auto id = job("PBS_JOBID");
    const auto facts = id ? run({{"qstat", "-f", *id}}).output : "";
    return remainder_of(word_after(facts, "Resource_List.walltime ="), word_after(facts, "resources_used.walltime ="));
}

/// PBS sets both variables to what the request has for ompthreads, and else for ncpus.
bool Pbs::has_set_thread_count(const Environment& job, const RunCommand& run) const {
    if (job("OMP_NUM_THREADS") != job("NCPUS")) {
        return false;
    }
    const auto facts = unfolded(run({{"qstat", "-f", job("PBS_JOBID").value_or("")}}).output);
    return !facts.empty() && !contains(facts, "ompthreads=");
}

OptionsRead Pbs::read_options(const JobRequest& request, const Environment& /*submitter*/) const {
    const auto at_once = listed_value("-W", "max_run_subjobs", request.options);
    const auto limit = listed_value("-l", "walltime", request.options).value_or("");
    return {.throttle = at_once ? throttle_from(at_once, "max_run_subjobs=")
                                : throttle_of_range(value_of(array_option(), request.options)),
            .time_limit = parse_duration(std::ranges::count(limit, ':') == 1 ? "0:" + limit : limit)};
}

std::uint32_t Pbs::largest_array(const RunCommand& run) const {
    return count_in(std::string(word_after(run({{"qstat", "-Bf"}}).output, "max_array_size =")), 10000);
}

Words Pbs::common_directives(const JobRequest& request) {
    return {"#PBS -N " + request.name, "#PBS -S /bin/sh", "#PBS -V", "#PBS -j oe"};
}

Words Pbs::directives(const JobRequest& request) const {
    auto lines = common_directives(request);
    lines.push_back(
        fmt::format("#PBS -l select={}:ncpus={}:ompthreads={}", request.nodes, request.cpus(), request.threads));
    if (request.jobs > 1) {
        lines.insert(lines.end(), {fmt::format("#PBS -J 1-{}", request.jobs), "#PBS -r y"});
    }
    if (request.nodes > 1 || request.exclusive) {
        lines.emplace_back(request.exclusive ? "#PBS -l place=scatter:excl" : "#PBS -l place=scatter");
    }
    return lines;
}

std::vector<Command> Pbs::submit_commands(const JobRequest& request) const {
    return {{followed_by({"qsub"}, request.options)}};
}

Words Pbs::submitted_ids(std::string_view output) const {
    Words ids;
    for (const auto& row : rows_of(output)) {
        const auto number = leading_number(row[0]);
        if (const auto rest = row[0].substr(number.size());
            row.size() == 1 && !number.empty() && (rest.empty() || rest.starts_with('.') || rest.starts_with("[]"))) {
            ids.push_back(row[0]);
        }
    }
    return ids;
}

/// The tag is among the variables that `qstat -f` shows.
std::optional<Words> Pbs::find(const JobRequest& request, const RunCommand& run) const {
    const auto* user = ::getpwuid(::getuid());
    const auto own = run({{"qselect", "-u", user != nullptr ? user->pw_name : environment("USER").value_or("")}});
    const auto ids = submitted_ids(own.output);
    if (!own.succeeded() || ids.empty()) {
        return own.succeeded() ? std::optional(ids) : std::nullopt;
    }
    const auto answer = run({followed_by({"qstat", "-f"}, ids)});
    return qstat_has_answered(answer)
               ? std::optional(ids_of_records_with(request.tag, unfolded(answer.output), "Job Id:"))
               : std::nullopt;
}

std::optional<Listing> Pbs::list(const Words& ids, const RunCommand& run) const {
    const auto answer = run({followed_by({"qstat", "-t"}, ids)});
    Listing jobs;
    for (const auto& row : rows_of(answer.output)) {
        // The listing may cut the server's name short, so that comes from the id that was asked for.
        const auto id = row[0].substr(0, row[0].find_first_not_of("0123456789[]"));
        const auto asked = std::ranges::find(ids, leading_number(id), leading_number);
        if (row.size() >= 6 && asked != ids.end() && !id.ends_with("[]")) {
            const auto whole_id = id + asked->substr(std::min(asked->find('.'), asked->size()));
            const auto& state = row[row.size() - 2];
            jobs.push_back({.id = whole_id,
                            .submitted_as = *asked,
                            .own_name = whole_id,
                            .state = pbs_state_of(state),
                            .state_name = state});
        }
    }
    return qstat_has_answered(answer) ? std::optional(jobs) : std::nullopt;
}

std::vector<Command> Pbs::cancel_commands(const Words& ids) const {
    return {{followed_by({"qdel"}, ids)}};
}

const Scheduler* pbs() {
    static const Pbs scheduler;
    return &scheduler;
}

} // namespace rdv::batch
