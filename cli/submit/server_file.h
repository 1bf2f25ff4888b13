// The server of submitted jobs, as a file: a job script may name one, but must not hold the secret.
#pragma once

#include <filesystem>
#include <string>

#include "cli/command.h"
#include "proto/uri.h"

namespace rdv::submit {

class ServerFile {
public:
    explicit ServerFile(const cli::ServerOptions& server);

    [[nodiscard]] std::string path() const { return path_; }
    [[nodiscard]] bool autostart() const;
    /// Saves a literal URI in the file, or else sees to it that a server runs.
    void arrange() const;

private:
    UriSource source_;
    bool is_ours_;
    std::filesystem::path path_;
};

/// Starts a server on this host, unless the one in `uri_file` answers.
void ensure_server(const std::string& uri_file);

/// Brings back the server that `uri` names, if `rdv submit` started it and it has exited for want of clients.
void revive_if_started_by_submit(const std::string& uri);

/// Like ServerOptions::uri, but brings back any server in a named file. Queued jobs may outlast a server that exits
/// when idle, and its state has their record.
[[nodiscard]] std::string server_with_records(const cli::ServerOptions& options);

} // namespace rdv::submit
