// What goes on beside a launcher in a batch job, and beside a step that waits for jobs.
#pragma once

#include <chrono>
#include <optional>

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
    explicit SupervisorProcess(const Words& arguments, const std::optional<std::string>& uri = {});
    SupervisorProcess(const SupervisorProcess&) = delete;
    SupervisorProcess& operator=(const SupervisorProcess&) = delete;
    /// Gives it a few seconds to withdraw queued jobs, since a scheduler kills whatever a job leaves behind.
    ~SupervisorProcess();

private:
    /// Each side learns of the other's end from this socket.
    Descriptor socket_;
    pid_t pid_ = 0;
};

/// For a job of `rdv submit`. Null, and the user is told, if the process cannot be started.
[[nodiscard]] std::unique_ptr<SupervisorProcess> supervise_in_job(const std::string& group);

/// For `rdv submit`: leaves a supervisor on this host, which sets to work when this process has ended, and stays for as
/// long as the submission. It keeps the server from exiting, and is there when no job is.
void leave_resident_supervisor(const Recipe& recipe);

/// For a step that waits. If its group's submission has no other supervisor, this becomes one. Otherwise nobody would
/// notice that the last job has gone from the queue, and the step would wait for ever.
class StandbySupervisor {
public:
    StandbySupervisor(EventLoop& loop, ServerLink& server, const std::string& uri, const std::string& group);

private:
    Timer delay_;
    std::optional<SupervisorProcess> process_;
    /// It waits in line. One that gets the turn keeps it from the other waiting steps until its process takes over.
    std::optional<Lease> lease_;
};

} // namespace rdv::submit
