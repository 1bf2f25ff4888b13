// Starts another program, and waits for its end. Safe in a process that has threads.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <sys/types.h>

namespace rdv {

/// In SpawnPlan::descriptors, stands for /dev/null.
inline constexpr int null_device = -1;

struct SpawnPlan {
    /// The program and its arguments. A name without a slash is sought on this process's PATH.
    std::vector<std::string> words;
    /// NAME=VALUE for each. Nothing: this process's own.
    std::optional<std::vector<std::string>> variables;
    /// What the child gets as 0, 1, 2 and so on. It inherits no other.
    std::vector<int> descriptors;
    /// Gives the child a session of its own, and no ignored signal. Otherwise only SIGPIPE is restored.
    bool detached = false;
    /// Where the child starts. Empty: in this process's folder.
    std::string folder;
    /// Not 0: the child gets this signal if the thread that has started it dies.
    int parent_death_signal = 0;
};

/// Throws std::system_error.
[[nodiscard]] pid_t spawn(SpawnPlan plan);

/// A shell adds this to the number of the signal that ended a program.
inline constexpr int status_after_signal = 128;

/// What a shell gives for a program that it cannot start.
inline constexpr int status_if_not_run = 127;

/// The status as a shell gives it. Nothing if it has been collected elsewhere, as where SIGCHLD is ignored.
std::optional<int> await_exit(pid_t child);

/// Ends the input of a detached child that has the other end of `socket` as its stdin, and waits for its exit. Its
/// process group is killed if that takes longer than `timeout`.
void end_input_and_await(pid_t child, int socket, std::chrono::milliseconds timeout);

/// A copy of the environment `original` with `changes`. An empty value removes its variable.
[[nodiscard]] std::vector<std::string> with_variables(char** original,
                                                      const std::map<std::string, std::string>& changes);

/// The strings as the null-terminated array that exec takes. They must outlive it.
[[nodiscard]] std::vector<char*> exec_array(std::vector<std::string>& strings);

} // namespace rdv
