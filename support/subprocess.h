// The one way to run another program and learn what it has printed. subprocess_watch.h does so from an event loop.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include <sys/types.h>

#include "support/system.h"

namespace rdv {

struct SubprocessPlan {
    /// The program and its arguments. A name without a slash is sought on this process's PATH.
    std::vector<std::string> words;
    /// NAME=VALUE for each. Nothing: this process's own.
    std::optional<std::vector<std::string>> variables;
    /// Empty: this process's own.
    std::string folder;
    /// What it reads from stdin.
    std::string input;
    /// It is killed when it has run this long.
    std::chrono::milliseconds time_limit = std::chrono::minutes(1);
    /// Its stderr goes into `output` too.
    bool merges_streams = false;
    /// It gets a session of its own, so that its children are killed with it. It can then ask nothing at a terminal.
    bool detached = false;
};

struct SubprocessResult {
    /// As a shell gives it.
    int status = 0;
    std::string output;
    std::string errors;
    bool timed_out = false;

    [[nodiscard]] bool succeeded() const { return status == 0 && !timed_out; }
};

/// A running program, which never outlives this object or this thread.
class Subprocess {
public:
    /// Throws std::system_error if the program cannot be started.
    explicit Subprocess(const SubprocessPlan& plan);
    Subprocess(const Subprocess&) = delete;
    Subprocess& operator=(const Subprocess&) = delete;
    ~Subprocess();

    [[nodiscard]] bool has_ended() const { return exit_status().has_value(); }
    /// Nothing if it has ended, or has just been killed at its time limit. Otherwise how soon to poll again.
    [[nodiscard]] std::optional<std::chrono::microseconds> poll();
    /// With what it has printed so far.
    [[nodiscard]] SubprocessResult result() const;
    /// Sends SIGTERM, and SIGKILL once the program has ended or `grace` has passed.
    void terminate(std::chrono::milliseconds grace) const;

private:
    [[nodiscard]] std::optional<int> exit_status() const;
    void send(int signal) const;

    std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
    std::chrono::milliseconds time_limit_;
    bool is_detached_;
    bool timed_out_ = false;
    Descriptor output_;
    Descriptor errors_;
    pid_t pid_ = 0;
};

/// Blocks until the program has ended. Throws std::system_error if it cannot be started.
[[nodiscard]] SubprocessResult run_subprocess(const SubprocessPlan& plan);

/// "`COMMAND` exited with status 1: WHAT IT SAID".
[[nodiscard]] std::string describe_failure(const std::string& command, const SubprocessResult& result);

} // namespace rdv
