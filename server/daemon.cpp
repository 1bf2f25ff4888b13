#include "server/daemon.h"

#include <fcntl.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include "support/descriptors.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv::server {
namespace {

spdlog::level::level_enum log_level(bool debug) {
    return debug ? spdlog::level::debug : spdlog::level::info;
}

[[noreturn]] void await_child(int child, int ready_pipe) {
    char byte = 0;
    if (::read(ready_pipe, &byte, 1) == 1) {
        std::_Exit(0);
    }
    const int status = await_exit(child).value_or(1);
    if (status > status_after_signal) {
        throw std::runtime_error(
            fmt::format("the server was killed by signal {} before it served", status - status_after_signal));
    }
    std::_Exit(status);
}

} // namespace

Daemon::Daemon(const Options& options) : log_file_(options.log_file), debug_(options.debug) {
    spdlog::set_default_logger(spdlog::stderr_logger_mt("rdv-server"));
    spdlog::set_pattern("%Y-%m-%d %H:%M:%S.%e %l: %v");
    // Many jobs may autostart a server at once, and those that lose the race should exit silently.
    spdlog::set_level(options.autostart ? spdlog::level::off : log_level(debug_));
    if (!options.daemonize) {
        return;
    }
    auto pipe = make_pipe();
    parent_ = std::move(pipe.writer);
    const int child = ::fork();
    if (child < 0) {
        throw_errno("cannot go to the background");
    }
    if (child > 0) {
        parent_.reset();
        await_child(child, pipe.reader.get());
    }
    ::setsid();
}

void Daemon::open_log() {
    if (!log_file_.empty()) {
        log_.reset(::open(log_file_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
        if (!log_) {
            throw_errno("cannot write the log " + in_quotes(log_file_));
        }
    }
}

void Daemon::serving() {
    const Descriptor nothing(::open("/dev/null", O_RDWR | O_CLOEXEC));
    if (log_ || parent_) {
        ::dup2(log_ ? log_.get() : nothing.get(), STDERR_FILENO);
    }
    spdlog::set_level(log_level(debug_));
    if (parent_) {
        ::dup2(nothing.get(), STDIN_FILENO);
        ::dup2(nothing.get(), STDOUT_FILENO);
        write_all(parent_.get(), "+");
        parent_.reset();
    }
}

} // namespace rdv::server
