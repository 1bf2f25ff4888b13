#include "cli/submit/server_file.h"

#include <fmt/core.h>

#include "cli/submit/script.h"
#include "cli/submit/shell.h"
#include "host/installation.h"
#include "support/text.h"
#include "transport/autostart.h"

namespace rdv::submit {
namespace {

namespace fs = std::filesystem;

/// It comes back with the first job, or the next command, that needs it.
constexpr auto server_idle_seconds = "3600";

fs::path own_file(const std::optional<Uri>& literal) {
    auto path = cli::default_uri_file();
    if (!path) {
        throw std::runtime_error("HOME is not set; set it, or name a URI file that the jobs can read with --uri");
    }
    return literal ? path->replace_filename(literal->identity + ".uri") : *path;
}

/// Holds the identity of the server that `rdv submit` has started in a file that the user named.
std::string mark_of(const std::string& uri_file) {
    return uri_file + ".submit";
}

/// Empty if the file holds no URI.
std::string identity_in(const std::string& uri_file) {
    try {
        return parse_uri(read_file(uri_file, Uri::largest_file).value_or("")).identity;
    } catch (const UriError&) {
        return "";
    }
}

} // namespace

ServerFile::ServerFile(const cli::ServerOptions& server)
    : source_(server.has_uri() ? parse_uri_source(server.named_uri()) : UriSource{}),
      is_ours_(source_.literal || !server.has_uri()),
      path_(is_ours_ ? own_file(source_.literal) : fs::absolute(source_.path)) {}

bool ServerFile::autostart() const {
    return !source_.literal && (!environment("RDV_AUTOSTART") || Autostart::is_enabled());
}

void ServerFile::arrange() const {
    if (is_ours_ && fs::create_directory(path_.parent_path())) {
        fs::permissions(path_.parent_path(), fs::perms::owner_all);
    }
    if (source_.literal) {
        replace_file(path_, source_.literal->text() + "\n");
    } else if (autostart()) {
        const bool is_new = !fs::exists(path_);
        ensure_server(path_);
        if (is_new && !is_ours_) {
            replace_file(mark_of(path_), identity_in(path_));
        }
    }
}

void revive_if_started_by_submit(const std::string& uri) {
    // With RDV_AUTOSTART the link starts one itself, or must not.
    if (uri.find(Uri::scheme) != std::string::npos || environment("RDV_AUTOSTART")) {
        return;
    }
    const std::string path(without_file_scheme(uri));
    std::error_code ignored;
    if (fs::exists(mark_of(path), ignored) && read_file(mark_of(path), Uri::identity_digits) == identity_in(path)) {
        ensure_server(path);
    }
}

void ensure_server(const std::string& uri_file) {
    const auto command = shell_words(
        {server_program(), "--autostart", "--daemonize", "--idle-exit", server_idle_seconds, "--report-uri", uri_file});
    if (const auto outcome = run_shell(command); outcome.status != 0) {
        throw std::runtime_error("cannot start a server: " + describe_failure(command, outcome));
    }
}

std::string server_with_records(const cli::ServerOptions& options) {
    if (!options.has_uri()) {
        return options.uri();
    }
    if (const ServerFile server(options); server.autostart()) {
        if (!fs::exists(server.path())) {
            throw std::runtime_error(
                fmt::format("there is no server in {}; give --uri or RDV_URI as when the jobs were submitted",
                            in_quotes(server.path())));
        }
        server.arrange();
    }
    return options.uri();
}

} // namespace rdv::submit
