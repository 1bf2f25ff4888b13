// Slurm: submitting, listing and cancelling jobs.
#include <algorithm>
#include <array>
#include <map>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include "batch/schedulers/slurm.h"
#include "support/text.h"

namespace rdv::batch {
namespace {

constexpr std::array pending_reasons{
    PendingReason{"PartitionTimeLimit", "the time limit is above the partition's"},
    PendingReason{"PartitionNodeLimit", "the partition does not allow that many nodes"},
    PendingReason{"PartitionConfig", "the partition does not allow what is asked for"},
    PendingReason{"PartitionDown", "the partition is down", Obstacle::closed},
    PendingReason{"PartitionInactive", "the partition is inactive", Obstacle::closed},
    PendingReason{"BadConstraints", "no node has what is asked for"},
    PendingReason{"DependencyNeverSatisfied", "a job that it depends on has failed"},
    PendingReason{"Invalid", "the account or QOS may not be used"},
    PendingReason{"NotAllowed", "the account or QOS may not be used in this partition"},
    PendingReason{"JobHeldUser", "`scontrol release` lifts the hold", Obstacle::hold},
    PendingReason{"JobHeld", "only an administrator can lift the hold", Obstacle::closed},
    PendingReason{"requeued held", "its start has failed, as when a prolog does", Obstacle::failed_start},
    PendingReason{"JobHoldMaxRequeue", "its start has failed too often", Obstacle::failed_start},
    PendingReason{"held state", "`scontrol release` lifts the hold", Obstacle::hold},
    PendingReason{"PerJob", "one job asks for more than its account or QOS allows"},
    PendingReason{"JobArrayTaskLimit", "the array may not run that many jobs at once"},
    PendingReason{"PerUser", meaning_of_a_cap, Obstacle::user_cap},
    PendingReason{"AssocMaxJobs", meaning_of_a_cap, Obstacle::user_cap},
    PendingReason{"JobsPerAccount", meaning_of_a_cap, Obstacle::shared_cap},
    PendingReason{"CpuPerAccount", meaning_of_a_cap, Obstacle::shared_cap},
    PendingReason{"NodePerAccount", meaning_of_a_cap, Obstacle::shared_cap},
    PendingReason{"GrpJobsLimit", meaning_of_a_cap, Obstacle::shared_cap},
    PendingReason{"GrpCpuLimit", meaning_of_a_cap, Obstacle::shared_cap},
    PendingReason{"GrpNodeLimit", meaning_of_a_cap, Obstacle::shared_cap},
    PendingReason{"PerAccount", meaning_of_a_cap, Obstacle::other_cap},
    PendingReason{"Grp", meaning_of_a_cap, Obstacle::other_cap},
    PendingReason{"ReqNodeNotAvail", "a node that is asked for is down, drained or reserved", Obstacle::none},
    PendingReason{"Resources", "no host is free", Obstacle::none},
    PendingReason{"Priority", "other jobs come first", Obstacle::none},
    PendingReason{"BeginTime", "the earliest start is still ahead, as after a requeue", Obstacle::none},
};

/// The plain ids by their ";CLUSTER", or by "".
std::map<std::string, Words> by_cluster(const Words& ids) {
    std::map<std::string, Words> clusters;
    for (const auto& id : ids) {
        const auto mark = std::min(id.find(';'), id.size());
        clusters[id.substr(mark)].push_back(id.substr(0, mark));
    }
    return clusters;
}

/// The caller's own variables could hide jobs, or name a cluster on which the same number is another job.
Command on_cluster(const std::string& cluster, Words words) {
    if (!cluster.empty()) {
        words.push_back("--clusters=" + cluster.substr(1));
    }
    return {std::move(words), {"SQUEUE_*", "SCANCEL_*", "SLURM_CLUSTERS"}, {"SLURM_TIME_FORMAT=%s"}};
}

std::string as_jobs_option(const Words& numbers) {
    return fmt::format("--jobs={}", fmt::join(numbers, ","));
}

/// A state that rdv does not know counts as ending, so that its job is neither replaced nor forgotten.
JobState state_of(std::string_view state) {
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

/// Without this, squeue would fetch all jobs of the cluster, and pick out those that it was asked for.
std::string own_jobs_option() {
    return fmt::format("--user={}", ::getuid());
}

} // namespace

std::vector<Command> Slurm::submit_commands(const JobRequest& request) const {
    auto words = followed_by({"sbatch", "--parsable"}, request.options);
    if (!request.excluded_hosts.empty()) {
        // The last --exclude replaces any other. One with a slash names a file.
        const auto own = named_by("-x", "--exclude", request.options).value_or("");
        if (!contains(own, "/")) {
            words.push_back(
                fmt::format("--exclude={}{}{}", own, own.empty() ? "" : ",", fmt::join(request.excluded_hosts, ",")));
        }
    }
    // The first variable would override the size of the array, and with the second sbatch would await its end.
    Command command{followed_by(std::move(words), {request.script_file}), {"SBATCH_ARRAY_INX", "SBATCH_WAIT"}};
    if (request.time_limit) {
        command.unset.emplace_back("SBATCH_TIMELIMIT");
    }
    return {command};
}

bool Slurm::means_full_queue(std::string_view errors) const {
    return contains(errors, "MaxSubmitJob") || contains(errors, "GrpSubmitJob");
}

Words Slurm::submitted_ids(std::string_view output) const {
    Words ids;
    for (const auto& row : rows_of(output)) {
        if (row.size() == 1 && parse_integer(row[0].substr(0, row[0].find(';'))) > 0) {
            ids.push_back(row[0]);
        }
    }
    return ids;
}

std::optional<Words> Slurm::find(const JobRequest& request, const RunCommand& run) const {
    // Only with its header does squeue say which cluster a job is on.
    Command command{{"squeue", "--all", "--states=all", own_jobs_option(), "--Format=ArrayJobID:|,Command:"},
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

std::optional<Listing> Slurm::list(const Words& ids, const RunCommand& run) const {
    const auto* columns =
        "--Format=JobID:|,JobArrayID:|,State:|,EndTime:|,RestartCnt:|,StartTime:|,NumNodes:|,Reason:|,NodeList:";
    Listing jobs;
    for (const auto& [cluster, numbers] : by_cluster(ids)) {
        const auto answer = run(on_cluster(cluster, {"squeue", "--noheader", "--all", "--array", "--states=all",
                                                     own_jobs_option(), as_jobs_option(numbers), columns}));
        if (!answer.succeeded() && !contains(answer.errors, "Invalid job id")) {
            return std::nullopt;
        }
        read_jobs(answer.output, cluster, jobs);
    }
    return jobs;
}

std::vector<Command> Slurm::cancel_commands(const Words& ids) const {
    std::vector<Command> commands;
    for (const auto& [cluster, numbers] : by_cluster(ids)) {
        auto& words = commands.emplace_back(on_cluster(cluster, {"scancel"})).words;
        words = followed_by(words, numbers);
    }
    return commands;
}

/// The controller forgets a job some minutes after its end. Not every site has the accounts.
Listing Slurm::history(const Words& ids, const RunCommand& run) const {
    Listing runs;
    for (const auto& [cluster, numbers] : by_cluster(ids)) {
        read_jobs(run(on_cluster(cluster, {"sacct", "--noheader", "--parsable2", "--allocations", "--duplicates",
                                           "--format=JobIDRaw,JobID,State,End,NodeList", as_jobs_option(numbers)}))
                      .output,
                  cluster, runs);
    }
    std::erase_if(runs, [](const ListedJob& job) { return job.end.time_ms == 0; });
    for (std::map<std::string, std::uint32_t> earlier_runs; auto& job : runs) {
        job.restarts = earlier_runs[job.own_name]++;
    }
    return runs;
}

std::optional<std::size_t> Slurm::count_running_jobs(const RunCommand& run) const {
    const auto answer =
        run(on_cluster("", {"squeue", "--noheader", "--all", "--states=running", own_jobs_option(), "--Format=JobID"}));
    return answer.succeeded() ? std::optional(rows_of(answer.output).size()) : std::nullopt;
}

std::string Slurm::id_of(const std::string& own_name, const Words& ids) const {
    return parse_integer(own_name) > 0 ? own_name + (ids.empty() ? "" : by_cluster(ids).begin()->first) : "";
}

/// Reads squeue's lines, and those of sacct, which have only the first four fields and the last.
void Slurm::read_jobs(std::string_view listing, const std::string& cluster, Listing& jobs) const {
    for (const auto line : split(listing, '\n')) {
        Words fields;
        for (const auto field : split(line, '|')) {
            fields.emplace_back(trim(field));
        }
        if (fields.size() < 5) {
            continue;
        }
        const auto hosts = fields.back();
        fields.pop_back();
        fields.resize(8);
        auto& job = jobs.emplace_back(ListedJob{.id = fields[1] + cluster,
                                                .submitted_as = leading_number(fields[1]) + cluster,
                                                .own_name = fields[0],
                                                .state = state_of(fields[2]),
                                                .state_name = fields[2],
                                                .reason = fields[7] == "None" ? "" : fields[7],
                                                // Of several nodes it does not tell which has failed.
                                                .host = hosts.find_first_of("[, ") == std::string::npos ? hosts : "",
                                                .restarts = count_in(fields[4], 0),
                                                // A queued job may have a range.
                                                .nodes = count_in(leading_number(fields[6]), 0),
                                                .start_ms = milliseconds_of(fields[5])});
        if (job.state >= JobState::ending) {
            // While a job is being ended its state is COMPLETING, whatever the cause.
            job.end = read_notice(job.reason == "TimeLimit" ? "TIMEOUT" : job.state_name);
            job.end.time_ms = milliseconds_of(fields[3]);
        }
        job.obstacle = job.state == JobState::blocked ? Obstacle::hold : Obstacle::none;
        explain_reason(job, pending_reasons);
    }
}

} // namespace rdv::batch
