// The default store: an SQLite file, and the election of its one writer among servers that may be on
// different hosts and may trust no file lock.
//
// Each server that starts claims the next generation by link()ing STATE.servers/N. A server whose
// successor exists acknowledges nothing more. Unless every earlier server has certainly ended, the new
// one works on its own copy, STATE.servers/N.db, and STATE becomes a symbolic link to that.
//
// A job that cannot reach the server may itself be the one that is cut off. So an autostarted server first pings server
// N through the file system, by creating STATE.servers/N.knock, and exits if that server answers by rewriting N.answer.
// Running servers of every release watch these two names.
// A command that would only revive a server must harm no client, so its ping, N.revive, is answered while any waits.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>

#include "server/store/store.h"

namespace rdv::store {

/// Another server has the state. The message names it.
class InUse : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// The last server of the state is not one that FileStoreOptions::revives may bring back.
class NotRevivable : public std::runtime_error {
public:
    NotRevivable() : std::runtime_error("the last server was not started by rdv") {}
};

/// "the rdv-server on HOST (pid N)".
[[nodiscard]] std::string server_name(std::string_view host, std::int64_t pid);

/// A server that has served from this state.
struct EarlierServer {
    std::string host;
    std::string uri;
    bool autostarted = false;
    /// The scheduler's name for the job that it ran in, if any.
    std::string job;
    /// If it was still running when another server took over, how long ago it noticed that.
    std::optional<std::chrono::seconds> deposed_ago;
};

struct FileStoreOptions {
    std::filesystem::path path;
    /// Whether the server that announced this URI still answers.
    std::function<bool(const std::string& uri)> answers;
    /// An autostarted server also takes over from one on this host that is alive but does not answer, as when it is
    /// suspended.
    bool autostarted = false;
    /// Gets the earlier servers, oldest first, once the last of them has been deposed. It may throw.
    std::function<void(const std::vector<EarlierServer>&)> on_claimed = {};
    /// Whether the server that announced this URI has certainly gone, so that there is no need to ping it.
    std::function<bool(const std::string& uri)> has_gone = [](const std::string&) { return false; };
    /// If set, this server is only to bring back the one that announced this URI. It starts only if that is the last
    /// to have served, was not started by hand, and has no client that waits.
    std::optional<std::string> revives = {};
};

/// Throws InUse, NotRevivable, Deposed, or std::runtime_error for a file that cannot be used.
[[nodiscard]] std::unique_ptr<Store> open_file_store(const FileStoreOptions& options);

} // namespace rdv::store
