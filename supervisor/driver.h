// Does a Supervisor's tasks for real, one at a time.
#pragma once

#include "supervisor/scheduler_commands.h"

namespace rdv::submit {

class Driver {
public:
    /// The client's timeout bounds each call to the server, but for the wait for a turn.
    Driver(BlockingClient& client, const std::string& group, const std::string& submission, Supervisor::Turn turn,
           std::chrono::milliseconds command_limit = delay::command_limit, Supervisor::Tell tell = tell_user);

    [[nodiscard]] Supervisor& supervisor() { return supervisor_; }
    [[nodiscard]] SchedulerCommands& commands() { return commands_; }
    /// It gets the turn at once if this lease has it.
    void take_over_from(std::uint64_t lease) { predecessor_ = lease; }

    /// Does the next task, or as much of it as an interrupt of the client leaves time for.
    /// Returns the error if the server has failed a call. The supervisor can go on after that.
    std::optional<v1::Error> step();
    /// Like step, but throws std::runtime_error for such an error.
    void step_or_throw();

    /// How long the scheduler had been failing when the last listing ended. Nothing if that went well.
    [[nodiscard]] std::optional<std::chrono::milliseconds> failing_for() const { return failing_for_; }
    /// How long the server has not answered. 0 if it has answered the last call.
    [[nodiscard]] std::chrono::milliseconds server_away_for() const;
    void forget_failures() { failing_for_.reset(); }

private:
    [[nodiscard]] std::optional<v1::Error> call(v1::Request request);
    void sleep(const Sleep& task);

    BlockingClient& client_;
    Supervisor supervisor_;
    SchedulerCommands commands_;
    Supervisor::Turn turn_;
    std::uint64_t predecessor_ = 0;
    std::chrono::milliseconds failing_since_{};
    std::optional<std::chrono::milliseconds> failing_for_;
    std::optional<std::chrono::milliseconds> server_away_since_;
};

} // namespace rdv::submit
