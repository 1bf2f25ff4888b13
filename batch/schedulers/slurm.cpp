// Slurm. The id of a job on another cluster, where -M or SLURM_CLUSTERS has sent it, is "NUMBER;CLUSTER".
#include <algorithm>
#include <array>
#include <ctime>
#include <map>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include "batch/scheduler.h"
#include "support/duration.h"
#include "support/text.h"

namespace rdv::batch {
namespace {

struct PendingReason {
    /// A part of Slurm's own word.
    const char* mark;
    const char* meaning;
    bool blocks = true;
};

constexpr std::array pending_reasons{
    PendingReason{"PartitionTimeLimit", "the time limit is above the partition's"},
    PendingReason{"PartitionNodeLimit", "the partition does not allow that many nodes"},
    PendingReason{"PartitionConfig", "the partition does not allow what is asked for"},
    PendingReason{"PartitionDown", "the partition is down"},
    PendingReason{"PartitionInactive", "the partition is inactive"},
    PendingReason{"BadConstraints", "no node has what is asked for"},
    PendingReason{"DependencyNeverSatisfied", "a job that it depends on has failed"},
    PendingReason{"Invalid", "the account or QOS may not be used"},
    PendingReason{"NotAllowed", "the account or QOS may not be used in this partition"},
    PendingReason{"JobHeld", "`scontrol release` lifts the hold"},
    PendingReason{"requeued held", "`scontrol release` lifts the hold"},
    PendingReason{"PerJob", "one job asks for more than its account or QOS allows"},
    PendingReason{"JobArrayTaskLimit", "the array may not run that many jobs at once"},
    PendingReason{"MaxJobs", "no more jobs may run at once, and those that wait for the group count", false},
    PendingReason{"ReqNodeNotAvail", "a node that is asked for is down, drained or reserved", false},
    PendingReason{"Resources", "no host is free", false},
    PendingReason{"Priority", "other jobs come first", false},
    PendingReason{"BeginTime", "the earliest start is still ahead, as after a requeue", false},
};

/// How each cause shows in a notice and in a state. Every notice has "CANCELLED" in it, so that comes last.
constexpr std::array<std::tuple<JobEnd::Cause, const char*, const char*>, 6> end_marks{{
    {JobEnd::Cause::time_limit, "TIME LIMIT", "TIMEOUT"},
    {JobEnd::Cause::preempted, "PREEMPTION", "PREEMPTED"},
    {JobEnd::Cause::node_failure, "NODE FAILURE", "NODE_FAIL"},
    {JobEnd::Cause::requeued, "JOB REQUEUE", "REQUEUED"},
    {JobEnd::Cause::out_of_memory, " oom", "OUT_OF_MEMORY"},
    {JobEnd::Cause::job_cancelled, "CANCELLED", "CANCELLED"},
}};

class Slurm : public Scheduler {
public:
    [[nodiscard]] std::string_view name() const override { return "slurm"; }

    [[nodiscard]] JobVariables job_variables() const override {
        return {.job = "SLURM_JOB_ID",
                .index = "SLURM_ARRAY_TASK_ID",
                .first_index = "SLURM_ARRAY_TASK_MIN",
                .array = "SLURM_ARRAY_JOB_ID",
                .restarts = "SLURM_RESTART_COUNT",
                .not_inherited = {"SLURM_JOB_END_TIME", "SLURM_STEP_ID"},
                .patterns = {"SLURM_*", "SLURMD_*", "SRUN_*"}};
    }

    [[nodiscard]] Allocation allocation(const Environment& job, std::string_view /*host*/) const override {
        // A batch script has SLURM_PROCID too, but is no step.
        const bool is_step = count_in(job("SLURM_STEP_ID"), INT32_MAX) != INT32_MAX;
        return {.nodes = count_in(job("SLURM_JOB_NUM_NODES"), 1),
                .nodes_in_use = is_step ? count_in(job("SLURM_STEP_NUM_NODES"), 1) : 1,
                .task = is_step ? count_in(job("SLURM_PROCID"), 0) : 0,
                .tasks = is_step ? count_in(job("SLURM_STEP_NUM_TASKS"), 1) : 1,
                .launcher = "srun --ntasks-per-node=1"};
    }

    [[nodiscard]] TimeLimit time_left(const Environment& job, const RunCommand& run) const override {
        TimeLimit left;
        if (const auto end_ms = milliseconds_of(job("SLURM_JOB_END_TIME").value_or("")); end_ms != 0) {
            const auto now = std::chrono::system_clock::now().time_since_epoch();
            left = std::chrono::milliseconds(end_ms) - std::chrono::floor<std::chrono::milliseconds>(now);
        } else {
            const auto facts = describe(job, run);
            left = remainder_of(word_after(facts, " TimeLimit="), word_after(facts, " RunTime="));
        }
        // Slurm puts the end of a job without a limit a year ahead.
        return left < std::chrono::days(364) ? left : std::nullopt;
    }

    [[nodiscard]] std::int64_t array_size(const Environment& job) const override {
        return count_in(job("SLURM_ARRAY_TASK_COUNT"), 0);
    }

    [[nodiscard]] std::optional<Throttle> array_throttle(const Environment& job, const RunCommand& run) const override {
        return throttle_from(std::string(word_after(describe(job, run), " ArrayTaskThrottle=")), "%");
    }

    /// Such as "JOB 17 ON node2 CANCELLED AT 2031-03-04T14:03:22 DUE TO TIME LIMIT".
    [[nodiscard]] std::string notice_in(std::string_view output, const std::string& job) const override {
        constexpr std::size_t longest_notice = 200;
        const auto line_from = [output](std::size_t start) {
            const auto line = output.substr(start, output.find('\n', start) - start);
            return printable(utf8_prefix(trim(line.substr(0, line.find("***"))), longest_notice));
        };
        if (const auto step = output.rfind(fmt::format(" in StepId={}.", job)); step != std::string_view::npos) {
            const auto start = output.rfind("Detected ", step);
            if (start != std::string_view::npos && output.find('\n', start) > step &&
                output.find("oom", start) < step) {
                return line_from(start);
            }
        }
        constexpr std::string_view stars = "*** ";
        const auto start = output.rfind(fmt::format("{}JOB {} ON ", stars, job));
        return start == std::string_view::npos ? "" : line_from(start + stars.size());
    }

    /// Also reads a state such as "TIMEOUT".
    [[nodiscard]] JobEnd read_notice(const std::string& notice) const override {
        JobEnd end{printable(notice)};
        for (const auto& [cause, in_notice, in_state] : end_marks) {
            if (contains(notice, in_notice) || contains(notice, in_state)) {
                end.cause = cause;
                break;
            }
        }
        std::tm parts{.tm_isdst = -1};
        if (const auto at = notice.find(" AT ");
            at != std::string::npos && ::strptime(&notice[at], " AT %Y-%m-%dT%H:%M:%S", &parts) != nullptr) {
            end.time_ms = std::int64_t{std::mktime(&parts)} * 1000;
        }
        return end;
    }

    [[nodiscard]] bool is_available(const RunCommand& /*run*/) const override { return is_on_path("sbatch"); }

    [[nodiscard]] OptionsRead read_options(const JobRequest& request, const Environment& submitter) const override {
        const auto& options = request.options;
        if (!options.empty() && !options.front().starts_with('-')) {
            throw std::invalid_argument(
                fmt::format("-o takes an option of sbatch, not {}; for an output file write -o --output=FILE",
                            in_quotes(options.front())));
        }
        const auto array = value_of(array_option(), options);
        OptionsRead read{.throttle = array ? throttle_of_range(array)
                                           : throttle_of_range(submitter("SBATCH_ARRAY_INX"), "SBATCH_ARRAY_INX="),
                         .time_limit = read_time(
                             value_of({"-t", "--time"}, options).value_or(submitter("SBATCH_TIMELIMIT").value_or(""))),
                         .nodes = count_in(leading_number(value_of({"-N", "--nodes"}, options).value_or("")), 1)};
        if (submitter("SBATCH_ARRAY_INX")) {
            read.warnings.emplace_back("SBATCH_ARRAY_INX is not used: --jobs gives the size of the array");
        }
        if (const auto exported = submitter("SBATCH_EXPORT").value_or("ALL");
            !exported.starts_with("ALL") && !value_of({"--export", "--export-file"}, options)) {
            read.warnings.push_back(fmt::format(
                "SBATCH_EXPORT is {}, so the jobs do not get your environment; -o --export=ALL gives it to them",
                in_quotes(exported)));
        }
        return read;
    }

    [[nodiscard]] TimeLimit default_time_limit(const Words& options, const Environment& submitter,
                                               const RunCommand& run) const override {
        const auto chosen = named_by("-p", "--partition", options).value_or(submitter("SBATCH_PARTITION").value_or(""));
        for (const auto& row : rows_of(run({{"sinfo", "--noheader", "--format=%P %L %l"}}).output)) {
            // The row has a partition, its default limit and its largest. A star marks the default partition.
            if (row.size() == 3 &&
                (chosen.empty() ? row[0].ends_with('*') : row[0] == chosen || row[0] == chosen + "*")) {
                return read_time(row[row[1] == "n/a" ? 2 : 1]);
            }
        }
        return std::nullopt;
    }

    [[nodiscard]] OptionNames array_option() const override { return {"-a", "--array"}; }

    [[nodiscard]] std::uint32_t largest_array(const RunCommand& run) const override {
        const auto settings = in_one_line(run({{"scontrol", "show", "config"}}).output);
        // Indices must be below MaxArraySize, and rdv's count from 1.
        const auto indices = std::max(count_in(std::string(word_after(settings, "MaxArraySize =")), 1001), 2U) - 1;
        return std::clamp(count_in(std::string(word_after(settings, "max_array_tasks=")), indices), 1U, indices);
    }

    [[nodiscard]] Words directives(const JobRequest& request) const override {
        Words lines{fmt::format("#SBATCH --job-name={} --nodes={} --ntasks={} --open-mode=append", request.name,
                                request.nodes, std::uint64_t{request.nodes} * request.ranks),
                    request.jobs > 1
                        ? fmt::format("#SBATCH --array=1-{} --output={}.%A.%a.out", request.jobs, request.name)
                        : fmt::format("#SBATCH --output={}.%j.out", request.name)};
        if (request.cpus_per_rank != 0) {
            lines.push_back(fmt::format("#SBATCH --cpus-per-task={}", request.cpus_per_rank));
        }
        if (request.nodes > 1) {
            lines.push_back(fmt::format("#SBATCH --ntasks-per-node={}", request.ranks));
        }
        if (request.exclusive) {
            lines.emplace_back("#SBATCH --exclusive");
        }
        return lines;
    }

    /// The one task on a node needs all that the job has there for its ranks, and must outlive the other tasks.
    [[nodiscard]] std::string node_launcher(const JobRequest& request) const override {
        return fmt::format(
            "env -u SLURM_CPUS_PER_TASK -u SRUN_CPUS_PER_TASK -u SLURM_TRES_PER_TASK -u SLURM_GPUS_PER_TASK "
            "srun --nodes={0} --ntasks={0} --ntasks-per-node=1 --whole --cpu-bind=none "
            "${{SLURM_GPUS_PER_TASK:+--gpus-per-node=$SLURM_GPUS_ON_NODE}} "
            "--mpi=none --export=ALL --kill-on-bad-exit=0 --wait=0",
            request.nodes);
    }

    /// squeue shows the script's path, which makes it the one place for the tag that no option can override.
    [[nodiscard]] ScriptDelivery script_delivery() const override { return ScriptDelivery::temporary_file; }

    [[nodiscard]] std::vector<Command> submit_commands(const JobRequest& request) const override {
        // The first variable would override the size of the array, and with the second sbatch would await its end.
        return {{followed_by(followed_by({"sbatch", "--parsable"}, request.options), {request.script_file}),
                 {"SBATCH_ARRAY_INX", "SBATCH_WAIT"}}};
    }

    [[nodiscard]] Words submitted_ids(std::string_view output) const override {
        Words ids;
        for (const auto& row : rows_of(output)) {
            if (row.size() == 1 && can_list_array(row[0].substr(0, row[0].find(';')))) {
                ids.push_back(row[0]);
            }
        }
        return ids;
    }

    [[nodiscard]] std::optional<Words> find(const JobRequest& request, const RunCommand& run) const override {
        // Only with its header does squeue say which cluster a job is on.
        Command command{
            {"squeue", "--all", "--states=all", fmt::format("--user={}", ::getuid()), "--Format=ArrayJobID:|,Command:"},
            {"SQUEUE_*"}};
        if (const auto clusters = named_by("-M", "--clusters", request.options)) {
            command.words.push_back("--clusters=" + *clusters);
        }
        const auto answer = run(command);
        Words ids;
        std::string cluster;
        for (const auto line : split(answer.output, '\n')) {
            if (line.starts_with("CLUSTER: ")) {
                cluster = ";" + std::string(word_after(line, " "));
            } else if (contains(line, request.tag)) {
                ids.push_back(leading_number(line) + cluster);
            }
        }
        return answer.succeeded() ? std::optional(ids) : std::nullopt;
    }

    [[nodiscard]] std::optional<Listing> list(const Words& ids, const RunCommand& run) const override {
        Listing jobs;
        for (const auto& [cluster, numbers] : by_cluster(ids)) {
            const auto answer = run(on_cluster(
                cluster,
                {"squeue", "--noheader", "--all", "--array", "--states=all", as_jobs_option(numbers),
                 "--Format=JobID:|,JobArrayID:|,State:|,EndTime:|,RestartCnt:|,StartTime:|,NumNodes:|,Reason:"}));
            if (!answer.succeeded() && !contains(answer.errors, "Invalid job id")) {
                return std::nullopt;
            }
            read_jobs(answer.output, cluster, jobs);
        }
        return jobs;
    }

    [[nodiscard]] std::vector<Command> cancel_commands(const Words& ids) const override {
        std::vector<Command> commands;
        for (const auto& [cluster, numbers] : by_cluster(ids)) {
            auto& words = commands.emplace_back(on_cluster(cluster, {"scancel"})).words;
            words = followed_by(words, numbers);
        }
        return commands;
    }

    /// The controller forgets a job some minutes after its end. Not every site has the accounts.
    [[nodiscard]] Listing history(const Words& ids, const RunCommand& run) const override {
        Listing runs;
        for (const auto& [cluster, numbers] : by_cluster(ids)) {
            read_jobs(run(on_cluster(cluster, {"sacct", "--noheader", "--parsable2", "--allocations", "--duplicates",
                                               "--format=JobIDRaw,JobID,State,End", as_jobs_option(numbers)}))
                          .output,
                      cluster, runs);
        }
        std::erase_if(runs, [](const ListedJob& job) { return job.end_ms == 0; });
        for (std::map<std::string, std::uint32_t> earlier_runs; auto& job : runs) {
            job.restarts = earlier_runs[job.own_name]++;
        }
        return runs;
    }

    [[nodiscard]] JobEnd end_of(const std::string& job, std::uint32_t restarts, const Words& ids,
                                const RunCommand& run) const override {
        if (!can_list_array(job)) {
            return {};
        }
        const Words id{job + (ids.empty() ? "" : by_cluster(ids).begin()->first)};
        const auto end = end_in(history(id, run), job, restarts);
        return end.text.empty() ? end_in(list(id, run).value_or(Listing{}), job, restarts) : end;
    }

    [[nodiscard]] bool can_list_array(const std::string& submission) const override {
        return parse_integer(submission) > 0;
    }

private:
    [[nodiscard]] static std::string describe(const Environment& job, const RunCommand& run) {
        // One element has the array's own id, which to scontrol stands for them all.
        const auto array = job("SLURM_ARRAY_JOB_ID");
        const auto index = job("SLURM_ARRAY_TASK_ID");
        const auto id = array && index ? *array + "_" + *index : job("SLURM_JOB_ID").value_or("");
        return id.empty() ? "" : run({{"scontrol", "show", "job", id}}).output;
    }

    /// For an option whose value is a name, which may follow its letter without a space.
    [[nodiscard]] static std::optional<std::string> named_by(std::string_view letter, std::string_view word,
                                                             const Words& options) {
        const auto attached = std::ranges::find_if(
            options, [&](const std::string& option) { return option.size() > 2 && option.starts_with(letter); });
        return attached != options.end() ? attached->substr(2) : value_of({letter, word}, options);
    }

    /// MINUTES, MINUTES:SECONDS, HOURS:MINUTES:SECONDS, or DAYS-HOURS with or without the rest. Slurm rounds up to
    /// minutes.
    [[nodiscard]] static TimeLimit read_time(std::string text) {
        const auto colons = std::ranges::count(text, ':');
        if (contains(text, "-")) {
            text += colons == 0 ? ":00:00" : colons == 1 ? ":00" : "";
        } else if (colons < 2) {
            text = "0:" + text + (colons == 0 ? ":00" : "");
        }
        const auto time = parse_duration(text);
        return time && time->count() > 0 ? TimeLimit(std::chrono::ceil<std::chrono::minutes>(*time)) : std::nullopt;
    }

    /// 0 unless `seconds` is a point in time.
    [[nodiscard]] static std::int64_t milliseconds_of(std::string_view seconds) {
        const auto number = parse_integer(seconds).value_or(0);
        return number > 0 && number < UINT32_MAX ? number * 1000 : 0;
    }

    /// The plain ids by their ";CLUSTER", or by "".
    [[nodiscard]] static std::map<std::string, Words> by_cluster(const Words& ids) {
        std::map<std::string, Words> clusters;
        for (const auto& id : ids) {
            const auto mark = std::min(id.find(';'), id.size());
            clusters[id.substr(mark)].push_back(id.substr(0, mark));
        }
        return clusters;
    }

    /// The caller's own variables could hide jobs, or name a cluster on which the same number is another job.
    [[nodiscard]] static Command on_cluster(const std::string& cluster, Words words) {
        if (!cluster.empty()) {
            words.push_back("--clusters=" + cluster.substr(1));
        }
        return {std::move(words), {"SQUEUE_*", "SCANCEL_*", "SLURM_CLUSTERS"}, {"SLURM_TIME_FORMAT=%s"}};
    }

    [[nodiscard]] static std::string as_jobs_option(const Words& numbers) {
        return fmt::format("--jobs={}", fmt::join(numbers, ","));
    }

    /// A state that rdv does not know counts as ending, so that its job is neither replaced nor forgotten.
    [[nodiscard]] static JobState state_of(std::string_view state) {
        const auto is_any = [word = state.substr(0, state.find(' '))](std::initializer_list<std::string_view> states) {
            return std::ranges::count(states, word) > 0;
        };
        if (is_any({"COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE",
                    "OUT_OF_MEMORY", "REVOKED"})) {
            return JobState::ended;
        }
        return is_any({"PENDING", "CONFIGURING"})                          ? JobState::queued
               : is_any({"REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"}) ? JobState::blocked
               : is_any({"RUNNING", "SUSPENDED", "STOPPED", "RESIZING"})   ? JobState::running
                                                                           : JobState::ending;
    }

    /// Reads squeue's lines, and those of sacct, which have only the first four fields.
    static void read_jobs(std::string_view listing, const std::string& cluster, Listing& jobs) {
        for (const auto line : split(listing, '\n')) {
            Words fields;
            for (const auto field : split(line, '|')) {
                fields.emplace_back(trim(field));
            }
            if (fields.size() < 4) {
                continue;
            }
            fields.resize(8);
            auto& job = jobs.emplace_back(ListedJob{.id = fields[1] + cluster,
                                                    .submitted_as = leading_number(fields[1]) + cluster,
                                                    .own_name = fields[0],
                                                    .state = state_of(fields[2]),
                                                    .state_name = fields[2],
                                                    .reason = fields[7] == "None" ? "" : fields[7],
                                                    .restarts = count_in(fields[4], 0),
                                                    // A queued job may have a range.
                                                    .nodes = count_in(leading_number(fields[6]), 0),
                                                    .start_ms = milliseconds_of(fields[5])});
            job.end_ms = job.state >= JobState::ending ? milliseconds_of(fields[3]) : 0;
            const auto* known = std::ranges::find_if(
                pending_reasons, [&](const PendingReason& reason) { return contains(job.reason, reason.mark); });
            if (job.is_pending() && known != pending_reasons.end()) {
                job.meaning = known->meaning;
                job.state = known->blocks ? JobState::blocked : job.state;
            }
        }
    }

    [[nodiscard]] JobEnd end_in(const Listing& runs, const std::string& job, std::uint32_t restarts) const {
        const auto run = std::ranges::find_if(
            runs, [&](const ListedJob& listed) { return listed.own_name == job && listed.restarts >= restarts; });
        if (run == runs.end()) {
            return {};
        }
        if (run->restarts > restarts) {
            return read_notice("REQUEUED");
        }
        // While a job is being ended its state is COMPLETING, whatever the cause.
        auto end = read_notice(run->reason == "TimeLimit" ? "TIMEOUT" : run->state_name);
        end.time_ms = run->end_ms;
        return end;
    }
};

} // namespace

const Scheduler* slurm() {
    static const Slurm scheduler;
    return &scheduler;
}

} // namespace rdv::batch
