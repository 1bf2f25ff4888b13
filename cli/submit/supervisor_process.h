// What goes on beside a launcher in a batch job, and beside a step that waits for jobs.
#pragma once

#include <chrono>
#include <optional>

#include <sys/resource.h>
#include <sys/types.h>

#include "supervisor/recipe.h"
#include "support/shell_words.h"
#include "transport/client.h"

namespace rdv::submit {

/// Runs `rdv supervise` for as long as it lives. That is a process of its own, so that nothing which a scheduler or
/// its commands do can hold up the caller.
class SupervisorProcess {
public:
    /// Without `uri` it takes the server from RDV_URI. Throws std::system_error.
    SupervisorProcess(const Words& arguments, const std::optional<std::string>& uri, int errors);
    SupervisorProcess(const SupervisorProcess&) = delete;
    SupervisorProcess& operator=(const SupervisorProcess&) = delete;
    /// Gives it a few seconds to withdraw queued jobs, since a scheduler kills whatever a job leaves behind.
    ~SupervisorProcess();

    [[nodiscard]] pid_t pid() const { return pid_; }

private:
    /// Each side learns of the other's end from this socket.
    Descriptor socket_;
    pid_t pid_ = 0;
};

/// For `rdv submit`: leaves a supervisor on this host, which sets to work when this process has ended, and stays for as
/// long as the submission. It keeps the server from exiting, and is there when no job is.
void leave_resident_supervisor(const Recipe& recipe);

/// Waits for the turn to supervise, on a connection that is there anyway. So a supervisor needs no process and no
/// connection of its own until it has work.
class PlaceInLine {
public:
    /// Gets the server's view of the submission, and the lease that keeps the turn while a supervisor starts.
    using OnTurn = std::function<void(const v1::Submission&, std::uint64_t lease)>;

    PlaceInLine(EventLoop& loop, ServerLink& server, const v1::Supervise& request, std::chrono::milliseconds delay,
                OnTurn on_turn);

private:
    Timer timer_;
    std::optional<Lease> lease_;
};

/// For a job of `rdv submit`. Its process starts when the job has the turn, or else when this is destroyed, since the
/// job may be the last one that can withdraw the others.
class JobsSupervisor {
public:
    explicit JobsSupervisor(std::string group);
    JobsSupervisor(const JobsSupervisor&) = delete;
    JobsSupervisor& operator=(const JobsSupervisor&) = delete;
    ~JobsSupervisor() { start(0); }

    [[nodiscard]] std::unique_ptr<PlaceInLine> wait_in_line(EventLoop& loop, ServerLink& server);

private:
    void start(std::uint64_t in_place_of);

    std::string group_;
    std::string submission_ = environment("RDV_SUBMISSION").value_or("");
    /// These are the job's own. The launcher redirects its stderr while a step runs, and raises its limit, which Slurm
    /// would pass on to the jobs that the supervisor submits.
    Descriptor errors_;
    rlimit descriptor_limit_{};
    std::optional<SupervisorProcess> process_;
};

/// For a step that waits. If its group's submission has no other supervisor, this becomes one. Otherwise nobody would
/// notice that the last job has gone from the queue, and the step would wait for ever.
class StandbySupervisor {
public:
    StandbySupervisor(EventLoop& loop, ServerLink& server, const std::string& uri, const std::string& group);

private:
    std::optional<SupervisorProcess> process_;
    std::optional<PlaceInLine> place_;
};

} // namespace rdv::submit
