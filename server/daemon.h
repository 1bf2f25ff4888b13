// The server as a process: going to the background, and where its log goes.
#pragma once

#include "server/options.h"
#include "support/system.h"

namespace rdv::server {

class Daemon {
public:
    /// With --daemonize it forks, so it must come before any thread. The parent does not return: it
    /// exits with 0 once the child serves, or with the child's status.
    explicit Daemon(const Options& options);

    /// Call this only once the server owns its state and port, so that a server that loses the race leaves no log file.
    void open_log();
    /// Lets the waiting parent process exit, and moves stderr to the log file.
    void serving();

private:
    std::string log_file_;
    bool debug_;
    Descriptor log_;
    Descriptor parent_;
};

} // namespace rdv::server
