// `rdv why`: gathers what the server, the scheduler and the jobs' output files know. status/diagnosis.h judges it.
#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "batch/job_output.h"
#include "cli/command.h"
#include "cli/views/why_view.h"
#include "status/status_json.h"
#include "status/submission.h"
#include "supervisor/job_script.h"
#include "supervisor/scheduler_commands.h"
#include "support/range_list.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

/// Somebody waits for the answer, and the rest of it needs no scheduler.
constexpr std::chrono::seconds scheduler_timeout{10};

batch::JobEnd ask_about_job(const v1::Member& member, const v1::Submission* submission, const batch::RunCommand& run) {
    constexpr std::int64_t clock_slack_ms = 2000;
    const auto& job = member.job();
    const auto& scheduler = batch::scheduler_named(job.scheduler());
    std::vector<OutputFile> files;
    for (const auto& path : job.output_files()) {
        files.push_back({path});
    }
    // The file may also hold the notice of an earlier run.
    if (auto end = scheduler.read_notice(notice_in_files(files, job.scheduler(), job.scheduler_job()));
        !end.text.empty() && (end.time_ms == 0 || end.time_ms >= member.arrived_ms() - clock_slack_ms)) {
        return end;
    }
    return scheduler.end_of(job.scheduler_job(), job.restarts(),
                            submission != nullptr ? scheduler_ids(*submission) : Words{}, run);
}

/// For jobs that the user has submitted: a submission that stands for the arrays that they come from.
v1::Submission arrays_in(const v1::Status& status, const batch::RunCommand& run) {
    v1::Submission arrays;
    std::set<std::string> seen;
    std::set<std::string> ids;
    const auto add = [&](const v1::Member& member) {
        const auto& job = member.job();
        if (job.submitted() || !seen.insert(job.submission()).second) {
            return;
        }
        for (const auto& id :
             batch::scheduler_named(job.scheduler())
                 .ids_of_siblings({.scheduler_job = job.scheduler_job(), .submission = job.submission()}, run)) {
            arrays.set_scheduler(job.scheduler());
            ids.insert(id);
        }
    };
    for (const auto& group : status.groups()) {
        if (!has_ended(group)) {
            std::ranges::for_each(group.members(), add);
        }
    }
    std::ranges::for_each(status.withdrawals().last(), add, &v1::Withdrawal::job);
    auto& batch = *arrays.mutable_ledger()->add_batches();
    batch.set_state(v1::Batch::SUBMITTED);
    batch.mutable_ids()->Add(ids.begin(), ids.end());
    return arrays;
}

std::optional<batch::Listing> list_jobs(const v1::Submission& submission, submit::SchedulerCommands& commands) {
    auto queue = commands.list(submission);
    if (!queue) {
        if (!submission.scheduler().empty()) {
            tell_user("the scheduler's reasons are missing: " + commands.last_failure());
        }
        return std::nullopt;
    }
    if (queue->jobs.empty()) {
        return batch::scheduler_named(submission.scheduler()).history(scheduler_ids(submission), commands.runner());
    }
    const auto nodes = submit::nodes_of(submit::recipe_of(submission));
    for (auto& job : queue->jobs) {
        job.nodes = job.nodes != 0 ? job.nodes : nodes;
    }
    return queue->jobs;
}

/// The one that is queued, or else the one that the newest group has come from. Null if there is none.
const v1::Submission* submission_in(const v1::Status& status, const std::string& name) {
    const auto* found = queued_submission(status, name);
    for (const auto& submission : status.submissions()) {
        if (found == nullptr && !status.groups().empty() && is_part_of(submission.id(), status.groups(0))) {
            found = &submission;
        }
    }
    return found;
}

std::string only_group(BlockingClient& client) {
    const auto status = expect_success(client.status("")).status();
    std::set<std::string> names;
    std::ranges::transform(status.groups(), std::inserter(names, names.end()), &v1::GroupStatus::name);
    std::ranges::transform(status.submissions(), std::inserter(names, names.end()), &v1::Submission::group);
    if (names.size() != 1) {
        throw UsageError(fmt::format("name the GROUP: the server knows {}, which `rdv status` lists",
                                     counted(names.size(), "group")));
    }
    return *names.begin();
}

int explain(const ServerOptions& server, const std::optional<std::string>& group, std::optional<std::int64_t> step,
            bool as_json) {
    const auto timeout_ms = server.timeout_ms(query_timeout);
    BlockingClient client(server.uri(), timeout_ms);
    const auto name = group ? checked_name(*group, "GROUP") : only_group(client);
    v1::Request request;
    request.mutable_get_status()->set_group(name);
    request.mutable_get_status()->set_with_predecessor(true);
    const auto status = expect_success(client.call(request)).status();

    const auto* submission = submission_in(status, name);
    submit::SchedulerCommands commands(client, scheduler_timeout);
    const SchedulerQueries queries{
        [&](const v1::Member& job) { return ask_about_job(job, submission, commands.runner()); },
        [&] {
            return list_jobs(submission != nullptr ? *submission : arrays_in(status, commands.runner()), commands);
        }};
    const bool is_about_step = step && !status.groups().empty();
    auto diagnosis = is_about_step ? diagnose_step(status, static_cast<std::uint64_t>(*step), queries)
                                   : diagnose(name, status, queries);
    if (!diagnosis && is_about_step) {
        const auto known = step_numbers(status.groups(0).steps());
        throw std::runtime_error(fmt::format("the server knows no step {} of group {}{}", *step, in_quotes(name),
                                             known.empty() ? "" : "; it keeps only the newest, which are " + known));
    }
    if (!diagnosis) {
        throw std::runtime_error(
            fmt::format("the server knows no group {}; `rdv status` lists those that it does", in_quotes(name)));
    }
    if (submission != nullptr && !is_about_step) {
        // The scheduler has just given a newer estimate than the submission has.
        diagnosis->lines = batch::followed_by(std::move(diagnosis->lines), plan_of(*submission, INT64_MAX));
        diagnosis->lines = batch::followed_by(std::move(diagnosis->lines), troubles_of(*submission));
    }
    // A job that has never reached the server has not named its file.
    const auto has_started = [](const Absentees& some) { return !some.job.is_pending(); };
    if (submission != nullptr && !submission->recipe().empty() && !submission->scheduler().empty() &&
        (std::ranges::any_of(diagnosis->outlook.absentees, has_started) ||
         (diagnosis->files.empty() &&
          (diagnosis->state == "failed" || (diagnosis->state == "queued" && submission->has_started()))))) {
        diagnosis->files.push_back(
            {fmt::format("{}/{}.*", submit::recipe_of(*submission).folder(), submit::job_name(name)),
             "all its jobs, unless an option has sent their output elsewhere"});
    }
    print(as_json ? why_json(*diagnosis, status) : views::why_text(*diagnosis));
    return 0;
}

} // namespace

void add_why_command(CommandLine& rdv) {
    struct Arguments {
        ServerOptions server;
        std::optional<std::string> group;
        std::optional<std::int64_t> step;
        bool json = false;
    };
    const auto given = std::make_shared<Arguments>();
    auto& command = rdv.subcommand("why", "Say why a group has failed, or what it waits for");
    command.option("GROUP", "", given->group, "The group; not needed if the server has only one");
    command.number("--step", "STEP", given->step, 1, INT64_MAX,
                   "Only this step, by the number that `rdv status` shows");
    command.flag("--json", given->json, "Print JSON");
    given->server.add_to(command);
    command.examples({"rdv why ocean", "rdv why ocean --step 3", "rdv why ocean --json | jq -r .kind"});
    command.action([given] { return explain(given->server, given->group, given->step, given->json); });
}

} // namespace rdv::cli
