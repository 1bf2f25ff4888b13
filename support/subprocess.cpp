#include "support/subprocess.h"

#include <algorithm>
#include <csignal>
#include <thread>

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/spawn.h"
#include "support/text.h"

namespace rdv {
namespace {

using namespace std::chrono_literals;

/// Unlike a pipe it never fills up, and a daemon that the program leaves behind cannot hold it open.
Descriptor memory_file(std::string_view content = {}) {
    Descriptor file(::memfd_create("subprocess", MFD_CLOEXEC));
    if (!file || !write_all(file.get(), content) || ::lseek(file.get(), 0, SEEK_SET) != 0) {
        throw_errno("cannot make a file in memory");
    }
    return file;
}

off_t size_of(const Descriptor& file) {
    struct stat facts {};
    return ::fstat(file.get(), &facts) == 0 ? facts.st_size : 0;
}

std::string content_of(const Descriptor& file) {
    std::string content(static_cast<std::size_t>(size_of(file)), '\0');
    if (::pread(file.get(), content.data(), content.size(), 0) < 0) {
        throw_errno("cannot read a program's output");
    }
    return content;
}

} // namespace

Subprocess::Subprocess(const SubprocessPlan& plan)
    : time_limit_(plan.time_limit), is_detached_(plan.detached), output_(memory_file()), errors_(memory_file()) {
    const auto input = memory_file(plan.input);
    pid_ = spawn({.words = plan.words,
                  .variables = plan.variables,
                  .descriptors = {input.get(), output_.get(), plan.merges_streams ? output_.get() : errors_.get()},
                  .detached = plan.detached,
                  .folder = plan.folder,
                  .parent_death_signal = SIGTERM});
}

Subprocess::~Subprocess() {
    if (!has_ended()) {
        send(SIGKILL);
    }
    await_exit(pid_);
}

/// The child is reaped only by the destructor. Until then no other process can get its id, so signals are safe.
std::optional<int> Subprocess::exit_status() const {
    siginfo_t end{};
    if (::waitid(P_PID, static_cast<id_t>(pid_), &end, WEXITED | WNOHANG | WNOWAIT) != 0) {
        // The status is lost where SIGCHLD is ignored, as it may be in a program that links the library.
        return size_of(errors_) == 0 ? 0 : 1;
    }
    if (end.si_pid == 0) {
        return std::nullopt;
    }
    return end.si_code == CLD_EXITED ? end.si_status : status_after_signal + end.si_status;
}

void Subprocess::send(int signal) const {
    ::kill(is_detached_ ? -pid_ : pid_, signal);
}

/// Polling needs no handler for SIGCHLD, which a library cannot install. It adds at most an eighth to the wait.
std::optional<std::chrono::microseconds> Subprocess::poll() {
    if (has_ended()) {
        return std::nullopt;
    }
    const auto age = std::chrono::floor<std::chrono::microseconds>(std::chrono::steady_clock::now() - began_);
    if (age < time_limit_) {
        return std::clamp<std::chrono::microseconds>(age / 8, 100us, 100ms);
    }
    timed_out_ = true;
    send(SIGKILL);
    return std::nullopt;
}

SubprocessResult Subprocess::result() const {
    return {exit_status().value_or(status_after_signal + SIGKILL), content_of(output_), content_of(errors_),
            timed_out_};
}

void Subprocess::terminate(std::chrono::milliseconds grace) const {
    send(SIGTERM);
    for (const auto end = std::chrono::steady_clock::now() + grace;
         !has_ended() && std::chrono::steady_clock::now() < end;) {
        std::this_thread::sleep_for(10ms);
    }
    send(SIGKILL);
}

SubprocessResult run_subprocess(const SubprocessPlan& plan) {
    Subprocess process(plan);
    while (const auto pause = process.poll()) {
        std::this_thread::sleep_for(*pause);
    }
    return process.result();
}

std::string describe_failure(const std::string& command, const SubprocessResult& result) {
    const auto said = in_one_line(result.errors + result.output);
    return fmt::format("`{}` {}{}{}", command,
                       result.timed_out ? "did not end in time" : fmt::format("exited with status {}", result.status),
                       said.empty() ? "" : ": ", said);
}

} // namespace rdv
