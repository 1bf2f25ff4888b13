// How commands carry out the end of a submission: they take its jobs out of the scheduler, and see them go.
#pragma once

#include "cli/command.h"
#include "supervisor/driver.h"

namespace rdv::submit {

struct SchedulerLimits {
    /// For one of the scheduler's commands.
    std::chrono::milliseconds command = delay::command_limit;
    /// How long those may keep failing.
    std::chrono::milliseconds failures{};
};

/// How long a scheduler may keep failing a command that withdraws jobs only in passing.
inline constexpr std::chrono::seconds brief_failures{2};

/// --timeout bounds both. Without it a scheduler may be slow, but may fail only for a few seconds.
[[nodiscard]] SchedulerLimits limits_for(const cli::ServerOptions& server);

/// Drives a supervisor whose submission has ended, or has been asked to, until its jobs have gone. Returns whether the
/// scheduler had any. Throws std::runtime_error, with the way out, if the scheduler keeps failing.
bool carry_out_end(Driver& driver, std::chrono::milliseconds longest_failure);

/// The same for each of the group's submissions that has ended. It tells the user of those that had jobs.
bool withdraw_jobs(BlockingClient& client, const std::string& group, SchedulerLimits limits);

/// Ends all submissions, and withdraws their queued jobs. Groups that run go on. Throws likewise.
void withdraw_all_queued_jobs(BlockingClient& client, SchedulerLimits limits);

/// Waits until the submission has ended and its jobs have gone, but no longer than `limit`.
void await_jobs(BlockingClient& client, const std::string& group, const std::string& submission,
                std::chrono::milliseconds limit);

/// Ends the group's open submission if no job of it is left, at the server or in the scheduler. Returns whether its
/// name may be free now.
[[nodiscard]] bool end_if_deserted(BlockingClient& client, const std::string& group);

} // namespace rdv::submit
