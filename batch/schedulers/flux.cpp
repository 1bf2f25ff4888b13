// Flux. It has no arrays: each job of a request gets an id of its own.
#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "batch/scheduler.h"
#include "support/duration.h"
#include "support/text.h"

namespace rdv::batch {
namespace {

/// The caps are those of flux-accounting, which holds a job back with a dependency.
constexpr std::array flux_reasons{
    PendingReason{"held", "`flux job urgency ID default` lifts the hold", Obstacle::hold},
    PendingReason{"user-limit", meaning_of_a_cap, Obstacle::user_cap},
    PendingReason{"depends:max-", meaning_of_a_cap, Obstacle::other_cap},
};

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

    /// A task's output goes through a socket, so only the job's specification names the file.
    [[nodiscard]] std::string final_output_file(const Environment& job, const RunCommand& run) const override {
        constexpr std::string_view placeholder = "{{id}}";
        const auto id = job("FLUX_JOB_ID").value_or("");
        const auto specification = run({{"flux", "job", "info", id, "jobspec"}}).output;
        const auto parts = split(line_after(line_after(specification, R"("stdout":)"), R"("path":)"), '"');
        std::string path(parts.size() > 1 ? parts[1] : "");
        if (const auto at = path.find(placeholder); at != std::string::npos) {
            path.replace(at, placeholder.size(), id);
        }
        std::error_code error;
        return std::filesystem::canonical(path, error);
    }

    [[nodiscard]] EndSignals end_signals() const override {
        return {.at_limit = SIGALRM, .time_after_limit = std::chrono::seconds(5)};
    }

    [[nodiscard]] bool is_available(const RunCommand& run) const override {
        return is_on_path("flux") && run({{"flux", "getattr", "size"}}).succeeded();
    }

    [[nodiscard]] OptionsRead read_options(const JobRequest& request, const Environment& /*submitter*/) const override {
        const auto limit = value_of({"-t", "--time-limit"}, request.options).value_or("");
        return {.time_limit = limit == "0" ? std::nullopt : parse_duration(limit + (parse_integer(limit) ? "m" : ""))};
    }

    /// Each of its policies either reserves hosts or lets no job pass another. Its refusals name its limits.
    [[nodiscard]] QueueRules queue_rules(const JobRequest& /*request*/, const Environment& /*submitter*/,
                                         const RunCommand& /*run*/) const override {
        return {.reserves = true};
    }

    [[nodiscard]] Excess excess_in(std::string_view words) const override {
        return contains(words, "exceeds policy limit")
                   ? excess_by_marks(words, {"requested nnodes", "requested ncores"}, {"requested duration"})
                   : Excess::none;
    }

    /// Flux runs the script itself on each node.
    [[nodiscard]] std::string on_each_node(const JobRequest& /*request*/, const std::string& command) const override {
        return "exec " + command;
    }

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
        if (request.time_limit) {
            words.push_back(fmt::format("--time-limit={}s", in_seconds(*request.time_limit)));
        }
        return {{followed_by(followed_by(words, options_of(request)), {"/bin/sh", request.script_file})}};
    }

    [[nodiscard]] bool means_full_queue(std::string_view errors) const override {
        return contains(errors, "max active jobs");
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
        const auto own = run(active_jobs("--name=" + name));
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
        const auto answer =
            run({followed_by({"flux", "jobs", "--no-header",
                              "--format={id}|{state}|{result}|{returncode}|{nodelist}|{contextual_info}|"
                              "{exception.type}|{exception.note}"},
                             ids)});
        Listing jobs;
        for (const auto line : split(answer.output, '\n')) {
            if (const auto fields = split(line, '|'); fields.size() >= 8) {
                jobs.push_back(job_from(Words(fields.begin(), fields.end())));
            }
        }
        return answer.succeeded() || (!answer.timed_out && contains(answer.errors, "unknown")) ? std::optional(jobs)
                                                                                               : std::nullopt;
    }

    [[nodiscard]] std::optional<std::size_t> count_running_jobs(const RunCommand& run) const override {
        const auto answer = run(active_jobs("--filter=running"));
        return answer.succeeded() ? std::optional(rows_of(answer.output).size()) : std::nullopt;
    }

    [[nodiscard]] std::string id_of(const std::string& own_name, const Words& /*ids*/) const override {
        const auto id = same_in_any_locale(own_name);
        return id.starts_with('f') ? id : "";
    }

    /// Only their name connects them.
    [[nodiscard]] Words ids_of_siblings(const JobIdentity& job, const RunCommand& run) const override {
        const auto id = id_of(job.scheduler_job, {});
        const auto name = id.empty() ? "" : run({{"flux", "jobs", "--no-header", "--format={name}", id}}).output;
        return trim(name).empty() ? Words{}
                                  : submitted_ids(run(active_jobs(fmt::format("--name={}", trim(name)))).output);
    }

    [[nodiscard]] std::vector<Command> cancel_commands(const Words& ids) const override {
        return {{followed_by({"flux", "cancel"}, ids)}};
    }

private:
    /// Lists the ids of those of the user's jobs that are pending or run.
    [[nodiscard]] static Command active_jobs(const std::string& filter) {
        return {{"flux", "jobs", "--no-header", "--count=0", filter, "--format={id}"}};
    }

    [[nodiscard]] static Words options_of(const JobRequest& request) {
        auto options = request.options;
        if (request.excluded_hosts.empty()) {
            return options;
        }
        // Flux joins the requirements with "and", and puts no brackets around them.
        constexpr std::string_view joined = "--requires=";
        for (std::size_t at = 0; at < options.size(); ++at) {
            if (options[at].starts_with(joined)) {
                options[at] = fmt::format("{}({})", joined, options[at].substr(joined.size()));
            } else if (at > 0 && options[at - 1] == "--requires") {
                options[at] = fmt::format("({})", options[at]);
            }
        }
        options.push_back(fmt::format("{}not host:{}", joined, fmt::join(request.excluded_hosts, ",")));
        return options;
    }

    [[nodiscard]] static ListedJob job_from(const Words& fields) {
        const auto &state = fields[1], &result = fields[2], &hosts = fields[4], &exception = fields[6];
        ListedJob job{.id = same_in_any_locale(fields[0]),
                      .submitted_as = same_in_any_locale(fields[0]),
                      .own_name = fields[0],
                      .state = state == "RUN"        ? JobState::running
                               : state == "CLEANUP"  ? JobState::ending
                               : state == "INACTIVE" ? JobState::ended
                                                     : JobState::queued,
                      .state_name = state,
                      .host = hosts.find_first_of("[,") == std::string::npos ? hosts : ""};
        if (job.is_pending()) {
            job.reason = fields[5];
            explain_reason(job, flux_reasons);
        } else if (!result.empty()) {
            job.end = {printable(fields[7].empty() ? result : result + ": " + fields[7]),
                       exception == "timeout"        ? JobEnd::Cause::time_limit
                       : exception == "cancel"       ? JobEnd::Cause::job_cancelled
                       : exception == "node-failure" ? JobEnd::Cause::node_failure
                                                     : cause_by_status(parse_integer(fields[3]).value_or(0))};
            job.state_name = job.end.text;
        }
        return job;
    }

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
