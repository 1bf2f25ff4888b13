// `rdv why`: gathers what the server, the scheduler and the jobs' output files know. status/diagnosis.h judges it.
#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "batch/job_output.h"
#include "cli/command.h"
#include "cli/submit/registry.h"
#include "cli/submit/shell.h"
#include "cli/views/why_view.h"
#include "cli/why/slurm.h"
#include "status/status_json.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

bool is_slurm_number(const std::string& id) {
    return parse_integer(id) > 0;
}

/// Nothing if Slurm gave no answer.
std::optional<std::string> ask_slurm(std::string_view command, const submit::Words& ids) {
    std::string answer;
    for (const auto& [cluster, numbers] : submit::by_cluster(ids)) {
        const auto outcome = submit::run_shell(submit::command_for(command, cluster, numbers));
        if (outcome.status != 0 && outcome.errors.find("Invalid job id") == std::string::npos) {
            return std::nullopt;
        }
        answer += outcome.output;
    }
    return answer;
}

/// `cluster` is what follows the number in an id of another Slurm cluster.
SchedulerWord ask_about_job(const v1::Member& member, const std::string& cluster) {
    constexpr std::int64_t clock_slack_ms = 2000;
    const auto& job = member.job();
    // The library does not say which scheduler it runs under.
    if ((job.scheduler() != "slurm" && !job.scheduler().empty()) || !is_slurm_number(job.scheduler_job())) {
        return {};
    }
    std::vector<OutputFile> files;
    for (const auto& path : job.output_files()) {
        files.push_back({path});
    }
    // The file may also hold the notice of an earlier run.
    if (auto word = read_scheduler_word(notice_in_files(files, job.scheduler_job()));
        !word.text.empty() && (word.time_ms == 0 || word.time_ms >= member.arrived_ms() - clock_slack_ms)) {
        return word;
    }
    const submit::Words ids{job.scheduler_job() + cluster};
    auto word = slurm::word_on(job, slurm::read_accounts(ask_slurm(slurm::list_accounts, ids).value_or("")));
    return word.text.empty() ? slurm::word_on(job, slurm::read_jobs(ask_slurm(slurm::list_jobs, ids).value_or("")))
                             : word;
}

/// The Slurm arrays that the group's jobs come from, where `rdv submit` has no record of them.
submit::Words arrays_in(const v1::Status& status) {
    std::set<std::string> arrays;
    const auto add = [&arrays](const v1::Member& member) {
        const auto& job = member.job();
        if ((job.scheduler() == "slurm" || job.scheduler().empty()) && is_slurm_number(job.submission()) &&
            is_slurm_number(job.scheduler_job())) {
            arrays.insert(job.submission());
        }
    };
    for (const auto& group : status.groups()) {
        if (!submit::has_ended(group)) {
            std::ranges::for_each(group.members(), add);
        }
    }
    std::ranges::for_each(status.withdrawals().last(), add, &v1::Withdrawal::job);
    return {arrays.begin(), arrays.end()};
}

std::optional<std::vector<ListedJob>>
list_jobs(const v1::Status& status, const std::optional<submit::Submission>& submission, std::uint32_t nodes) {
    if (submission && submission->scheduler != "slurm") {
        // The others' lists give no reasons, and only count the jobs that run.
        const auto queue = submission->queue();
        if (!queue) {
            return std::nullopt;
        }
        std::vector<ListedJob> jobs;
        for (const auto& id : queue->queued) {
            jobs.push_back({.job = id, .id = id, .state = "queued", .nodes = nodes});
        }
        const std::size_t present = status.groups().empty() ? 0 : submit::jobs_present(status.groups(0)) / nodes;
        const auto started = queue->size() - queue->queued.size();
        jobs.resize(jobs.size() + started - std::min(started, present),
                    {.job = "unnamed", .stage = ListedJob::Stage::running, .state = "running", .nodes = nodes});
        return jobs;
    }
    const auto ids = submission ? submission->scheduler_ids : arrays_in(status);
    if (ids.empty()) {
        return std::nullopt;
    }
    const auto listing = ask_slurm(slurm::list_jobs, ids);
    if (!listing) {
        tell_user("squeue gave no answer on this host, so the scheduler's reasons are missing");
        return std::nullopt;
    }
    auto jobs = slurm::read_jobs(*listing);
    return jobs.empty() ? slurm::read_accounts(ask_slurm(slurm::list_accounts, ids).value_or("")) : jobs;
}

int explain(const ServerOptions& server, const std::string& name, bool as_json) {
    const auto timeout_ms = server.timeout_ms(patience_for_queries);
    Client client(server.uri(), timeout_ms);
    v1::Request request;
    request.mutable_get_status()->set_group(name);
    request.mutable_get_status()->set_with_predecessor(true);
    const auto status = expect_success(client.call(request)).status();

    submit::Registry registry(client);
    auto submission = registry.recorded(name);
    const auto recipe = registry.recipe(name);
    std::optional<QueuedSubmission> queued;
    if (submission && registry.queued(name, status)) {
        queued = {submission->describe(), submission->submitted_ms, recipe ? recipe->least_jobs() : 0};
    } else if (submission && (status.groups().empty() || !submit::is_part_of(submission->id, status.groups(0)))) {
        submission.reset();
    }

    const auto clusters = submit::by_cluster(submission ? submission->scheduler_ids : submit::Words{});
    const auto cluster = clusters.empty() ? "" : clusters.begin()->first;
    auto diagnosis = diagnose(name, status, queued,
                              {[&](const v1::Member& job) { return ask_about_job(job, cluster); },
                               [&] { return list_jobs(status, submission, recipe ? submit::nodes_of(*recipe) : 1); }});
    if (!diagnosis) {
        throw std::runtime_error(
            fmt::format("the server knows no group {}; `rdv status` lists those that it does", in_quotes(name)));
    }
    // A job that has never reached the server has not named its file.
    const auto has_started = [](const Absentees& some) { return some.stage != ListedJob::Stage::queued; };
    if (submission && recipe && !submission->scheduler.empty() &&
        (std::ranges::any_of(diagnosis->outlook.absentees, has_started) ||
         (diagnosis->files.empty() && (diagnosis->state == "failed" || (queued && submission->has_started))))) {
        diagnosis->files.push_back({fmt::format("{}/{}.*", recipe->folder(), submit::job_name(name)),
                                    "all its jobs, unless an option has sent their output elsewhere"});
    }
    print(as_json ? why_json(*diagnosis, status) : views::why_text(*diagnosis));
    return 0;
}

} // namespace

void add_why_command(CommandLine& rdv) {
    struct Arguments {
        ServerOptions server;
        std::string group;
        bool json = false;
    };
    const auto given = std::make_shared<Arguments>();
    auto& command = rdv.subcommand("why", "Say why a group has failed, or what it waits for");
    command.option("GROUP", "", given->group, "The group", CommandLine::Need::required);
    command.flag("--json", given->json, "Print JSON");
    given->server.add_to(command);
    command.examples({"rdv why ocean", "rdv why ocean --json | jq -r .kind"});
    command.action([given] { return explain(given->server, checked_name(given->group, "GROUP"), given->json); });
}

} // namespace rdv::cli
