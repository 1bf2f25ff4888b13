// The signals that a launcher passes on to ranks.
#pragma once

#include <chrono>
#include <csignal>
#include <vector>

namespace rdv::launch {

/// The terms on which a scheduler ends a job.
struct Reprieve {
    /// What it has sent. Ranks get SIGTERM, unless they handle only this. 0: there is no scheduler.
    int announced_by = 0;
    /// How long it lets the job live on, and so the least grace. 0: not known.
    std::chrono::milliseconds grace{};
};

/// These also tell a job to end.
[[nodiscard]] inline bool is_ending_signal(int signal) {
    return signal == SIGINT || signal == SIGTERM || signal == SIGQUIT || signal == SIGHUP;
}

/// Whether the signal asks a program to do something, such as to save its state, and kills one that has no handler.
[[nodiscard]] inline bool is_request(int signal) {
    return is_ending_signal(signal) || signal == SIGUSR1 || signal == SIGUSR2 || signal == SIGALRM || signal == SIGXCPU;
}

/// Those that mpirun and mpiexec forward, and SIGXCPU, with which Grid Engine warns of a limit.
[[nodiscard]] inline std::vector<int> forwarded_signals() {
    std::vector<int> signals{SIGINT,  SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP,
                             SIGCONT, SIGABRT, SIGALRM, SIGURG,  SIGXCPU};
    // Under nohup it stays ignored.
    if (struct sigaction current{}; ::sigaction(SIGHUP, nullptr, &current) == 0 && current.sa_handler != SIG_IGN) {
        signals.push_back(SIGHUP);
    }
    return signals;
}

} // namespace rdv::launch
