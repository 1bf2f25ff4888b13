// Runs a submission's commands: lists, submits and cancels its jobs, while a client's event loop goes on.
#pragma once

#include "supervisor/delays.h"
#include "supervisor/supervisor.h"
#include "transport/blocking_client.h"

namespace rdv::submit {

/// An interrupt of the client kills the command that runs.
class SchedulerCommands {
public:
    /// `time_limit` is for the commands that do not submit.
    explicit SchedulerCommands(BlockingClient& client, std::chrono::milliseconds time_limit = delay::command_limit);

    /// For the calls of a batch::Scheduler.
    [[nodiscard]] batch::RunCommand runner();

    /// Nothing if the scheduler does not answer.
    [[nodiscard]] std::optional<Queue> list(const v1::Submission& submission, bool with_history = false);
    /// The same, counted. `now_ms` is when the server showed the submission so.
    [[nodiscard]] std::optional<JobsAtScheduler> count(const v1::Submission& submission, std::int64_t now_ms);
    [[nodiscard]] SubmitOutcome submit(const Recipe& recipe, const SubmitBatch& task);
    [[nodiscard]] bool cancel(const Recipe& recipe, const Words& ids);

    /// The last command that has failed, and what it said.
    [[nodiscard]] const std::string& last_failure() const { return last_failure_; }

private:
    [[nodiscard]] SubprocessResult run(const batch::Command& command, const SubprocessPlan& plan);

    void add_history(const v1::Submission& submission, Queue& queue);

    BlockingClient& client_;
    std::chrono::milliseconds time_limit_;
    std::string last_failure_;
};

/// Where a script goes that the scheduler needs only while it takes the jobs.
[[nodiscard]] std::string temporary_folder();

} // namespace rdv::submit
