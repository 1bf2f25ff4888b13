// Flux. It has no arrays: each job of a request gets an id of its own.
#include <algorithm>

#include <fmt/core.h>

#include "batch/scheduler.h"
#include "support/duration.h"
#include "support/text.h"

namespace rdv::batch {
namespace {

class Flux : public Scheduler {
public:
    [[nodiscard]] std::string_view name() const override { return "flux"; }

    [[nodiscard]] JobVariables job_variables() const override {
        return {.job = "FLUX_JOB_ID", .index = "FLUX_JOB_CC", .array = "RDV_SUBMISSION", .patterns = {"FLUX_*"}};
    }

    [[nodiscard]] Allocation allocation(const Environment& job, std::string_view /*host*/) const override {
        const auto nodes = count_in(job("FLUX_JOB_NNODES"), 1);
        return {nodes, nodes, count_in(job("FLUX_TASK_RANK"), 0), count_in(job("FLUX_JOB_SIZE"), 1), "flux run"};
    }

    /// Without a limit Flux prints 2^32-1, which is too long to be a duration.
    [[nodiscard]] TimeLimit time_left(const Environment& /*job*/, const RunCommand& run) const override {
        return parse_duration(run({{"flux", "job", "timeleft"}}).output);
    }

    [[nodiscard]] bool is_available(const RunCommand& run) const override {
        return is_on_path("flux") && run({{"flux", "getattr", "size"}}).succeeded();
    }

    [[nodiscard]] OptionsRead read_options(const JobRequest& request, const Environment& /*submitter*/) const override {
        const auto limit = value_of({"-t", "--time-limit"}, request.options).value_or("");
        return {.time_limit = limit == "0" ? std::nullopt : parse_duration(limit + (parse_integer(limit) ? "m" : ""))};
    }

    /// Flux runs the script itself on each node.
    [[nodiscard]] std::string node_launcher(const JobRequest& /*request*/) const override { return "env"; }

    [[nodiscard]] ScriptDelivery script_delivery() const override { return ScriptDelivery::shared_file; }

    [[nodiscard]] std::vector<Command> submit_commands(const JobRequest& request) const override {
        // Flux refuses the range 1-1.
        Words words{"flux",
                    "submit",
                    request.jobs > 1 ? fmt::format("--cc=1-{}", request.jobs) : "--cc=1",
                    "--job-name=" + request.name,
                    fmt::format("--ntasks={}", request.nodes),
                    fmt::format("--cores-per-task={}", request.cpus()),
                    "--output=" + request.name + ".{{id}}.out"};
        if (request.nodes > 1 || request.exclusive) {
            words.push_back(fmt::format("--nodes={}", request.nodes));
        }
        if (request.nodes > 1) {
            words.emplace_back("--setopt=exit-timeout=none");
        }
        if (request.exclusive) {
            words.emplace_back("--exclusive");
        }
        return {{followed_by(followed_by(words, request.options), {"/bin/sh", request.script_file})}};
    }

    [[nodiscard]] Words submitted_ids(std::string_view output) const override {
        Words ids;
        for (const auto& row : rows_of(output)) {
            if (row.size() == 1) {
                ids.push_back(same_in_any_locale(row[0]));
            }
        }
        return ids;
    }

    /// The tag is among the variables in a job's specification, which Flux gives for one job at a time.
    [[nodiscard]] std::optional<Words> find(const JobRequest& request, const RunCommand& run) const override {
        const auto name = value_of({"--job-name"}, request.options).value_or(request.name);
        const auto own = run({{"flux", "jobs", "--no-header", "--count=0", "--name=" + name, "--format={id}"}});
        Words ids;
        for (const auto& id : submitted_ids(own.output)) {
            if (std::ranges::count(request.known_ids, id) > 0) {
                continue;
            }
            const auto specification = run({{"flux", "job", "info", id, "jobspec"}});
            if (!specification.succeeded()) {
                return std::nullopt;
            }
            if (contains(specification.output, request.tag)) {
                ids.push_back(id);
            }
        }
        return own.succeeded() ? std::optional(ids) : std::nullopt;
    }

    [[nodiscard]] std::optional<Listing> list(const Words& ids, const RunCommand& run) const override {
        const auto answer = run({followed_by({"flux", "jobs", "--no-header", "--format={state} {id}"}, ids)});
        Listing jobs;
        for (const auto& row : rows_of(answer.output)) {
            if (const auto& state = row[0]; row.size() == 2) {
                jobs.push_back({.id = same_in_any_locale(row[1]),
                                .submitted_as = same_in_any_locale(row[1]),
                                .own_name = row[1],
                                .state = state == "RUN"        ? JobState::running
                                         : state == "CLEANUP"  ? JobState::ending
                                         : state == "INACTIVE" ? JobState::ended
                                                               : JobState::queued,
                                .state_name = state});
            }
        }
        return answer.succeeded() || (!answer.timed_out && contains(answer.errors, "unknown")) ? std::optional(jobs)
                                                                                               : std::nullopt;
    }

    [[nodiscard]] std::vector<Command> cancel_commands(const Words& ids) const override {
        return {{followed_by({"flux", "cancel"}, ids)}};
    }

private:
    /// An id begins with "ƒ" where the locale has UTF-8, and otherwise with "f". Flux takes both.
    [[nodiscard]] static std::string same_in_any_locale(const std::string& id) {
        constexpr std::string_view florin = "ƒ";
        return id.starts_with(florin) ? "f" + id.substr(florin.size()) : id;
    }
};

} // namespace

const Scheduler* flux() {
    static const Flux scheduler;
    return &scheduler;
}

} // namespace rdv::batch
