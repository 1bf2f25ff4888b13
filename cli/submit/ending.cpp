#include "cli/submit/ending.h"

#include <fmt/core.h>

#include "status/submission.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

/// `advice` ends the error's text.
void step_while_scheduler_works(Driver& driver, std::chrono::milliseconds longest_failure, const std::string& advice) {
    const bool was_failing = driver.failing_for().has_value();
    driver.step_or_throw();
    if (driver.failing_for() && !was_failing && driver.failing_for() < longest_failure &&
        longest_failure > brief_failures && !driver.supervisor().last_listing()) {
        tell_user("waiting for the scheduler: " + driver.commands().last_failure());
    }
    // After a listing has failed, cancelling without one is still to be tried.
    const auto& supervisor = driver.supervisor();
    if (driver.failing_for() >= longest_failure && !supervisor.has_orders() && !supervisor.is_done()) {
        const auto& failure = driver.commands().last_failure();
        throw std::runtime_error(fmt::format("cannot withdraw {}: {}; {}", title_of(supervisor.view().submission),
                                             failure.empty() ? "the scheduler goes on listing it as queued" : failure,
                                             advice));
    }
}

} // namespace

SchedulerLimits limits_for(const cli::ServerOptions& server) {
    return {std::chrono::milliseconds(server.timeout_ms(delay::command_limit)),
            std::chrono::milliseconds(server.timeout_ms(cli::query_timeout))};
}

bool carry_out_end(Driver& driver, std::chrono::milliseconds longest_failure) {
    const auto& supervisor = driver.supervisor();
    bool had_jobs = false;
    driver.forget_failures();
    while (!supervisor.is_done()) {
        step_while_scheduler_works(
            driver, longest_failure,
            "repeat `rdv cancel` when the scheduler answers this host. Until then, a job that starts leaves at once");
        had_jobs |=
            supervisor.last_listing() ? supervisor.last_listing()->listed() > 0 : driver.failing_for().has_value();
    }
    if (const auto& jobs = supervisor.last_listing(); jobs && jobs->unconfirmed > 0) {
        tell_user(fmt::format("the scheduler shows nothing of {} that it may have been asked for; any that turn up "
                              "leave as soon as they start",
                              counted(jobs->unconfirmed, "job")));
    }
    return had_jobs;
}

bool withdraw_jobs(BlockingClient& client, const std::string& group, SchedulerLimits limits) {
    bool had_jobs = false;
    const auto status = cli::expect_success(client.status(group)).status();
    // The newest comes first, since it is the one whose jobs are most likely to be still there.
    for (auto submission = status.submissions().rbegin(); submission != status.submissions().rend(); ++submission) {
        Driver driver(client, group, submission->id(), Supervisor::Turn::ignored, limits.command);
        if (submission->ended_ms() != 0 && carry_out_end(driver, limits.failures)) {
            tell_user("withdrew " + title_of(driver.supervisor().view().submission));
            had_jobs = true;
        }
    }
    return had_jobs;
}

void withdraw_all_queued_jobs(BlockingClient& client, SchedulerLimits limits) {
    const auto status = cli::expect_success(client.status("")).status();
    for (const auto& submission : status.submissions()) {
        if (submission.scheduler().empty() || submission.withdrawn()) {
            continue;
        }
        Driver driver(client, submission.group(), submission.id(), Supervisor::Turn::ignored, limits.command);
        auto& supervisor = driver.supervisor();
        const auto advice = fmt::format(
            "group {} gets no more jobs, but the server still runs; try again later, or stop it anyway with --force",
            in_quotes(submission.group()));
        supervisor.request_end("its server was stopped", /*keep_group=*/true);
        while (!supervisor.is_done() && !supervisor.view().submission.withdrawn()) {
            step_while_scheduler_works(driver, limits.failures, advice);
        }
        if (!supervisor.is_closed() && !supervisor.view().submission.withdrawn()) {
            throw std::runtime_error("the scheduler may yet take jobs that it was asked for; " + advice);
        }
        if (const auto& view = supervisor.view(); view.group.state() == v1::GroupStatus::RUNNING) {
            tell_user(fmt::format("group {} goes on without a server; only the scheduler can now end {}",
                                  in_quotes(submission.group()), title_of(view.submission)));
        } else if (submission.ended_ms() == 0) {
            tell_user(fmt::format("group {} is cancelled, and none of its jobs is queued now",
                                  in_quotes(submission.group())));
        }
    }
}

void await_jobs(BlockingClient& client, const std::string& group, const std::string& submission,
                std::chrono::milliseconds limit) {
    Driver driver(client, group, submission, Supervisor::Turn::ignored);
    for (const auto end = std::chrono::steady_clock::now() + limit;
         !driver.supervisor().is_done() && std::chrono::steady_clock::now() < end;) {
        driver.step_or_throw();
    }
}

bool end_if_deserted(BlockingClient& client, const std::string& group) {
    const auto status = cli::expect_success(client.status(group)).status();
    const auto* newest = status.groups().empty() ? nullptr : &status.groups(0);
    const bool is_active = newest != nullptr && !has_ended(*newest);
    const auto* open = open_submission(status, group);
    if (open == nullptr) {
        for (const auto& submission : status.submissions()) {
            if (!is_active && submission.cancelled() && status.now_ms() < submission.grace_over_ms()) {
                await_jobs(client, group, submission.id(), delay::shortest_listing_pause);
            }
        }
        return !is_active;
    }
    const bool is_its_own = newest != nullptr && is_part_of(open->id(), *newest);
    const bool is_being_made = open->ledger().jobs() == 0 && open->has_supervisor();
    if (is_being_made || (is_active && (!is_its_own || jobs_present(*newest) > 0))) {
        return false;
    }
    // Where the scheduler cannot tell, a group that has ended counts as the end of its jobs.
    const auto jobs = SchedulerCommands(client).count(*open, status.now_ms());
    if (jobs ? jobs->listed() + jobs->unconfirmed > 0 : is_active || !is_its_own) {
        return false;
    }
    v1::Request request;
    auto& update = *request.mutable_update_submission();
    update.set_id(open->id());
    update.set_revision(open->revision());
    update.set_end("none of its jobs was left, and its name was submitted again");
    if (!client.call(std::move(request)).has_error() && jobs) {
        await_jobs(client, group, open->id(), delay::longest_sleep);
    }
    return true;
}

} // namespace rdv::submit
