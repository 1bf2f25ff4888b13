// HTCondor. A job is "CLUSTER.PROCESS", and learns about itself from a file of attributes, its ad.
#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "batch/scheduler.h"
#include "support/duration.h"
#include "support/text.h"

namespace rdv::batch {
namespace {

class HtCondor : public Scheduler {
public:
    [[nodiscard]] std::string_view name() const override { return "htcondor"; }

    [[nodiscard]] JobVariables job_variables() const override {
        return {.job = "ClusterId",
                .task = "ProcId",
                .index = "RdvIndex",
                .restarts = "NumJobStarts",
                .ad_file = "_CONDOR_JOB_AD",
                .patterns = {"_CONDOR_*"}};
    }

    [[nodiscard]] TimeLimit time_left(const Environment& job, const RunCommand& /*run*/) const override {
        // The ad was written as the job started.
        const auto ad = job("_CONDOR_JOB_AD");
        const auto limit = parse_duration(attributes_in(ad)("AllowedExecuteDuration").value_or(""));
        return remainder_since_writing(limit, ad.value_or(""));
    }

    [[nodiscard]] bool has_set_thread_count(const Environment& job, const RunCommand& /*run*/) const override {
        return job("OMP_NUM_THREADS") == attributes_in(job("_CONDOR_MACHINE_AD"))("Cpus");
    }

    [[nodiscard]] bool is_available(const RunCommand& /*run*/) const override { return is_on_path("condor_submit"); }

    [[nodiscard]] OptionsRead read_options(const JobRequest& request, const Environment& /*submitter*/) const override {
        const auto& options = request.options;
        if (std::ranges::any_of(options, [](const auto& word) { return word.starts_with("initialdir"); })) {
            throw std::invalid_argument(
                "the jobs run in the current folder; submit from the one that you want, without initialdir");
        }
        return {.throttle = throttle_from(value_of({"max_materialize"}, options), "max_materialize="),
                .time_limit = parse_duration(value_of({"allowed_execute_duration"}, options).value_or(""))};
    }

    [[nodiscard]] std::uint32_t largest_array(const RunCommand& run) const override {
        return count_in(std::string(trim(run({{"condor_config_val", "MAX_JOBS_PER_SUBMISSION"}}).output)), 0);
    }

    [[nodiscard]] bool can_ask_for_whole_hosts() const override { return false; }
    [[nodiscard]] ScriptDelivery script_delivery() const override { return ScriptDelivery::shared_file; }

    [[nodiscard]] std::vector<Command> submit_commands(const JobRequest& request) const override {
        // The script goes without its folder, since HTCondor would expand a "$(" in that, or split it at a space.
        const Words words{"condor_submit",
                          "-terse",
                          "batch_name=" + request.name,
                          "executable=/bin/sh",
                          "arguments=" + std::filesystem::path(request.script_file).filename().string(),
                          "transfer_executable=false",
                          "should_transfer_files=NO",
                          "getenv=true",
                          fmt::format("request_cpus={}", request.cpus()),
                          "output=" + request.name + ".$(Cluster).$(Process).out",
                          "error=$(output)",
                          "rdv_index=$(Process)+1",
                          "MY.RdvIndex=$INT(rdv_index)",
                          fmt::format("MY.RdvTag=\"{}\"", request.tag)};
        auto options = request.options;
        if (request.time_limit) {
            options.push_back(fmt::format("allowed_execute_duration={}", in_seconds(*request.time_limit)));
        }
        if (!request.excluded_hosts.empty()) {
            options.push_back(fmt::format(R"x(requirements=({}) && !regexp("^({})([.]|$)", Machine))x",
                                          value_of({"requirements", "Requirements"}, options).value_or("true"),
                                          fmt::join(request.excluded_hosts, "|")));
        }
        return {
            {followed_by(followed_by(words, options), {"-file", "/dev/null", "-queue", std::to_string(request.jobs)})}};
    }

    [[nodiscard]] bool means_full_queue(std::string_view errors) const override {
        return contains(errors, "MAX_JOBS_PER_OWNER") || contains(errors, "MAX_JOBS_SUBMITTED");
    }

    /// It prints the first job and the last, as "12.0 - 12.7".
    [[nodiscard]] Words submitted_ids(std::string_view output) const override {
        Words ids;
        for (const auto& row : rows_of(output)) {
            if (const auto id = leading_number(row[0]); row.size() == 3 && row[1] == "-" && !id.empty()) {
                ids.push_back(id);
            }
        }
        return ids;
    }

    [[nodiscard]] std::optional<Words> find(const JobRequest& request, const RunCommand& run) const override {
        const auto answer = run({{"condor_q", "-allusers", "-constraint", fmt::format("RdvTag == \"{}\"", request.tag),
                                  "-af", "ClusterId"}});
        Words ids;
        for (const auto& row : rows_of(answer.output)) {
            ids.push_back(row[0]);
        }
        return answer.succeeded() ? std::optional(ids) : std::nullopt;
    }

    [[nodiscard]] std::optional<Listing> list(const Words& ids, const RunCommand& run) const override {
        const auto answer = run(about_jobs({"condor_q", "-allusers"}, ids, "HoldReason"));
        return answer.succeeded() ? std::optional(read_jobs(answer.output)) : std::nullopt;
    }

    [[nodiscard]] Listing history(const Words& ids, const RunCommand& run) const override {
        auto runs = read_jobs(run(about_jobs({"condor_history", "-scanlimit", "10000"}, ids, "RemoveReason")).output);
        for (auto& job : runs) {
            job.state = JobState::ended;
        }
        return runs;
    }

    [[nodiscard]] std::string id_of(const std::string& own_name, const Words& /*ids*/) const override {
        return leading_number(own_name);
    }

    [[nodiscard]] Words ids_of_siblings(const JobIdentity& job, const RunCommand& /*run*/) const override {
        return {leading_number(job.scheduler_job)};
    }

    [[nodiscard]] std::vector<Command> cancel_commands(const Words& ids) const override {
        return {{followed_by({"condor_rm"}, ids)}};
    }

private:
    [[nodiscard]] static Command about_jobs(Words words, const Words& ids, const char* reason) {
        return {
            followed_by(followed_by(std::move(words), ids), {"-af", "ClusterId", "ProcId", "JobStatus",
                                                             "HoldReasonCode", "ExitCode", "LastRemoteHost", reason})};
    }

    [[nodiscard]] static Listing read_jobs(std::string_view listing) {
        Listing jobs;
        for (const auto& row : rows_of(listing)) {
            if (row.size() < 6) {
                continue;
            }
            const auto id = row[0] + "." + row[1];
            const auto [state, state_name] = state_of(count_in(row[2], 0), count_in(row[3], 0));
            const auto said = fmt::format("{}", fmt::join(row.begin() + 6, row.end(), " "));
            auto& job =
                jobs.emplace_back(ListedJob{.id = id,
                                            .submitted_as = row[0],
                                            .own_name = id,
                                            .state = state,
                                            .state_name = state_name,
                                            .reason = said == "undefined" ? "" : printable(said),
                                            .obstacle = state == JobState::blocked ? Obstacle::hold : Obstacle::none});
            // The host follows its slot, as in "slot1@node3".
            job.host = row[5] == "undefined" ? "" : row[5].substr(row[5].find('@') + 1);
            // The codes of a hold are those of HTCondor's manual.
            job.end = {state >= JobState::ending ? job.reason : "", row[2] == "3"    ? JobEnd::Cause::job_cancelled
                                                                    : row[3] == "47" ? JobEnd::Cause::time_limit
                                                                    : row[3] == "34"
                                                                        ? JobEnd::Cause::out_of_memory
                                                                        : cause_by_status(count_in(row[4], 0))};
        }
        return jobs;
    }

    [[nodiscard]] static std::pair<JobState, const char*> state_of(std::uint32_t status, std::uint32_t hold_reason) {
        switch (status) {
        case 1:
            return {JobState::queued, "Idle"};
        case 3:
            return {JobState::ending, "Removing"};
        case 4:
            return {JobState::ended, "Completed"};
        case 5:
            // These two reasons are the user's own request. Any other hold follows a failure, and lasts for ever.
            return {hold_reason == 1 || hold_reason == 15 ? JobState::blocked : JobState::failed, "Held"};
        case 6:
            return {JobState::ending, "Transferring output"};
        default:
            return {JobState::running, "Running"};
        }
    }
};

} // namespace

const Scheduler* htcondor() {
    static const HtCondor scheduler;
    return &scheduler;
}

} // namespace rdv::batch
