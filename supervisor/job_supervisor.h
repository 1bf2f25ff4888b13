// What goes on beside the launcher in a batch job.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include <sys/types.h>

#include "support/system.h"

namespace rdv::submit {

/// In a job of `rdv submit`, runs `rdv supervise` for as long as it lives. Does nothing in any other.
/// The supervisor is a process of its own, so that a scheduler's slow command never holds up the launcher.
class JobSupervisor {
public:
    explicit JobSupervisor(const std::string& group);
    JobSupervisor(const JobSupervisor&) = delete;
    JobSupervisor& operator=(const JobSupervisor&) = delete;
    /// Gives it a few seconds to clear the queue, since the scheduler kills what a job leaves behind.
    ~JobSupervisor();

private:
    /// Each side learns of the other's end from this socket.
    Descriptor socket_;
    pid_t pid_ = 0;
};

/// Has this process get SIGTERM `early_end` before its time is up. At a time limit Grid Engine kills without a warning,
/// and Slurm allows only what the site has set. Does nothing for 0, or if the time is too short for that.
void end_before_time_limit(std::optional<std::chrono::milliseconds> time_left, std::chrono::milliseconds early_end);

} // namespace rdv::submit
