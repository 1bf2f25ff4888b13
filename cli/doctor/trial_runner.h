// A temporary folder and the programs that run in it. None of them outlives it.
#pragma once

#include <list>

#include "launcher/process/rank_environment.h"
#include "support/event_loop.h"

namespace rdv::doctor {

struct Command {
    std::vector<std::string> words;
    Variables variables;
};

struct Outcome {
    bool succeeded = false;
    /// Both streams of the program that failed first, or else of the first program.
    std::string output;
};

/// Waiting throws std::runtime_error on SIGINT, SIGTERM or SIGHUP.
class TrialRunner {
public:
    TrialRunner(const std::filesystem::path& parent, std::chrono::milliseconds timeout);
    ~TrialRunner();

    [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
    [[nodiscard]] std::chrono::milliseconds timeout() const { return timeout_; }

    void pause(std::chrono::milliseconds length);

    /// Runs them side by side, until all have succeeded, one has failed, or the timeout is reached.
    [[nodiscard]] Outcome run(const std::vector<Command>& commands);
    /// Starts a server and leaves it running. Returns once it has written `file`.
    [[nodiscard]] Outcome serve(const Command& command, const std::filesystem::path& file);

private:
    class Child;

    /// False at the timeout.
    bool wait_until(const std::function<bool()>& condition);
    Child& start(std::list<Child>& among, const Command& command);

    std::chrono::milliseconds timeout_;
    EventLoop loop_;
    bool interrupted_ = false;
    SignalWatch signals_;
    std::filesystem::path folder_;
    std::list<Child> servers_;
};

} // namespace rdv::doctor
