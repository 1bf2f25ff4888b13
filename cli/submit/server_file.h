// The server of submitted jobs, as a file: a job script may name one, but must not hold the secret.
#pragma once

#include <filesystem>
#include <string>

#include "cli/command.h"
#include "proto/uri.h"
#include "supervisor/driver.h"
#include "transport/autostart.h"

namespace rdv::submit {

class ServerFile {
public:
    explicit ServerFile(const cli::ServerOptions& server);

    [[nodiscard]] std::string path() const { return path_; }
    [[nodiscard]] bool may_autostart() const;
    /// Saves a literal URI in the file, or else starts a server if the file is new or was rdv's to start.
    void arrange() const;
    /// Brings back a server that rdv itself has started.
    void revive() const;
    /// From the server's answer to a GetStatus. Throws std::runtime_error, with the way out, if that is an error.
    [[nodiscard]] bool lets_jobs_autostart(const v1::Reply& status) const;

private:
    UriSource source_;
    bool is_ours_;
    std::filesystem::path path_;
};

/// Brings a submission's server back on this host, for a supervisor that has lost it.
class ServerRevival {
public:
    /// For a driver whose last call has timed out. Throws std::runtime_error.
    void try_for(Driver& driver);

private:
    std::chrono::steady_clock::time_point next_try_;
};

/// Starts a server on this host, unless the one in `uri_file` answers. Throws std::runtime_error.
void start_server(const std::string& uri_file, Autostart::Purpose purpose);

} // namespace rdv::submit
