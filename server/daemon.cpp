#include "server/daemon.h"

#include <array>

#include <fcntl.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/text.h"

namespace rdv::server {
namespace {

[[noreturn]] void await_child(int child, int word_from_child) {
    char word = 0;
    if (::read(word_from_child, &word, 1) == 1) {
        std::_Exit(0);
    }
    int status = 0;
    std::_Exit(::waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : 1);
}

} // namespace

Daemon::Daemon(const Options& options) : log_file_(options.log_file) {
    spdlog::set_default_logger(spdlog::stderr_logger_mt("rdv-server"));
    spdlog::set_pattern("%Y-%m-%d %H:%M:%S.%e %l: %v");
    // Whoever autostarts a server takes any word from it for a failure.
    level_ = options.debug ? spdlog::level::debug : spdlog::level::info;
    spdlog::set_level(options.autostart ? spdlog::level::off : static_cast<spdlog::level::level_enum>(level_));
    if (!options.daemonize) {
        return;
    }
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
        throw_errno("cannot go to the background");
    }
    const Descriptor read_end(ends[0]);
    parent_.reset(ends[1]);
    const int child = ::fork();
    if (child < 0) {
        throw_errno("cannot go to the background");
    }
    if (child > 0) {
        parent_.reset();
        await_child(child, read_end.get());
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
    spdlog::set_level(static_cast<spdlog::level::level_enum>(level_));
    if (parent_) {
        ::dup2(nothing.get(), STDIN_FILENO);
        ::dup2(nothing.get(), STDOUT_FILENO);
        write_all(parent_.get(), "+");
        parent_.reset();
    }
}

} // namespace rdv::server
