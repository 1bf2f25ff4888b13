#include "cli/submit/shell.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <vector>

#include <fmt/core.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/scheduler.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

constexpr int status_after_signal = 128;

/// Unlike a pipe it never fills up, and a daemon that the command leaves behind cannot hold it open.
Descriptor memory_file(std::string_view content) {
    Descriptor file(::memfd_create("rdv-submit", MFD_CLOEXEC));
    if (!file || !write_all(file.get(), content) || ::lseek(file.get(), 0, SEEK_SET) != 0) {
        throw_errno("cannot make a file in memory");
    }
    return file;
}

std::string content_of(const Descriptor& file) {
    std::string content(static_cast<std::size_t>(std::max<off_t>(::lseek(file.get(), 0, SEEK_END), 0)), '\0');
    if (::pread(file.get(), content.data(), content.size(), 0) < 0) {
        throw_errno("cannot read a command's output");
    }
    return content;
}

std::vector<char*> environment_to_hand_on() {
    std::vector<char*> entries;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        const std::string_view text = *entry;
        if (const auto name = text.substr(0, text.find('=')); name != "RDV_URI" && !identifies_job(name)) {
            entries.push_back(*entry);
        }
    }
    entries.push_back(nullptr);
    return entries;
}

pid_t spawn_shell(const std::string& command, const std::array<Descriptor, 3>& streams) {
    posix_spawn_file_actions_t files;
    ::posix_spawn_file_actions_init(&files);
    for (int target = 0; const auto& stream : streams) {
        ::posix_spawn_file_actions_adddup2(&files, stream.get(), target++);
    }
    posix_spawnattr_t attributes;
    ::posix_spawnattr_init(&attributes);
    sigset_t ignored_here;
    ::sigemptyset(&ignored_here);
    ::sigaddset(&ignored_here, SIGPIPE);
    ::posix_spawnattr_setsigdefault(&attributes, &ignored_here);
    ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
    const std::array<const char*, 4> arguments{"sh", "-c", command.c_str(), nullptr};
    pid_t pid = 0;
    const int cause = ::posix_spawn(&pid, "/bin/sh", &files, &attributes, const_cast<char* const*>(arguments.data()),
                                    environment_to_hand_on().data());
    ::posix_spawn_file_actions_destroy(&files);
    ::posix_spawnattr_destroy(&attributes);
    if (cause != 0) {
        throw std::system_error(cause, std::generic_category(), "cannot run " + in_quotes(command));
    }
    return pid;
}

} // namespace

Outcome run_shell(const std::string& command, std::string_view input) {
    const std::array streams{memory_file(input), memory_file({}), memory_file({})};
    const pid_t pid = spawn_shell(command, streams);
    int status = 0;
    while (::waitpid(pid, &status, 0) < 0) {
        if (errno != EINTR) {
            throw_errno("cannot wait for " + in_quotes(command));
        }
    }
    return {WIFEXITED(status) ? WEXITSTATUS(status) : status_after_signal + WTERMSIG(status),
            content_of(streams[STDOUT_FILENO]), content_of(streams[STDERR_FILENO])};
}

std::string describe_failure(const std::string& command, const Outcome& outcome) {
    std::string said(trim(outcome.errors + outcome.output));
    std::ranges::replace(said, '\n', ' ');
    return fmt::format("`{}` exited with status {}{}{}", command, outcome.status, said.empty() ? "" : ": ", said);
}

} // namespace rdv::submit
