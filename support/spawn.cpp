#include "support/spawn.h"

#include <csignal>

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/system.h"
#include "support/text.h"

namespace rdv {
namespace {

/// All that a child does between vfork and exec. It shares the parent's memory then, so everything that allocates is
/// done beforehand. posix_spawn could give it neither a parent-death signal nor, on glibc 2.28, another folder.
class ChildSetup {
public:
    explicit ChildSetup(SpawnPlan& plan)
        : plan_(plan), words_(exec_array(plan.words)),
          variables_(plan.variables ? exec_array(*plan.variables) : std::vector<char*>{}),
          count_(static_cast<int>(plan.descriptors.size())) {
        const Descriptor null(::open("/dev/null", O_RDWR | O_CLOEXEC));
        for (const int source : plan.descriptors) {
            // A source whose number is among the targets could be replaced before its turn.
            if (!sources_.emplace_back(::fcntl(source == null_device ? null.get() : source, F_DUPFD_CLOEXEC, count_))) {
                throw_errno("cannot duplicate a descriptor");
            }
        }
#if !__GLIBC_PREREQ(2, 34)
        std::error_code ignored;
        for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
            if (const auto number = parse_integer(entry.path().filename().string()); number >= count_) {
                others_.push_back(static_cast<int>(*number));
            }
        }
#endif
    }

    /// Returns only if it fails, with errno set.
    void exec() const {
        reset_signals();
        if (plan_.detached) {
            ::setsid();
        }
        ::prctl(PR_SET_PDEATHSIG, plan_.parent_death_signal);
        for (int target = 0; const auto& source : sources_) {
            ::dup2(source.get(), target++);
        }
#if __GLIBC_PREREQ(2, 34)
        ::closefrom(count_);
#endif
        for (const int other : others_) {
            ::close(other);
        }
        if (plan_.folder.empty() || ::chdir(plan_.folder.c_str()) == 0) {
            ::execvpe(words_[0], words_.data(), plan_.variables ? variables_.data() : environ);
        }
    }

private:
    /// The parent's handlers must go before signals are let through, or they would run on its memory.
    void reset_signals() const {
        const struct sigaction by_default {};
        for (int signal = 1; signal < NSIG; ++signal) {
            if (struct sigaction now{}; ::sigaction(signal, nullptr, &now) == 0 && now.sa_handler != SIG_DFL &&
                                        (now.sa_handler != SIG_IGN || plan_.detached || signal == SIGPIPE)) {
                ::sigaction(signal, &by_default, nullptr);
            }
        }
        ::sigprocmask(SIG_SETMASK, &by_default.sa_mask, nullptr);
    }

    const SpawnPlan& plan_;
    std::vector<char*> words_;
    std::vector<char*> variables_;
    int count_;
    std::vector<Descriptor> sources_;
    /// The descriptors to close one by one, where the C library cannot close them all.
    std::vector<int> others_;
};

} // namespace

pid_t spawn(SpawnPlan plan) {
    const ChildSetup setup(plan);
    sigset_t all{};
    sigset_t blocked_before{};
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &blocked_before);
    volatile int exec_error = 0;
    const pid_t child = ::vfork();
    if (child == 0) {
        setup.exec();
        exec_error = errno;
        ::_exit(status_if_not_run);
    }
    const int cause = child < 0 ? errno : exec_error;
    ::pthread_sigmask(SIG_SETMASK, &blocked_before, nullptr);
    if (cause == 0) {
        return child;
    }
    if (child > 0) {
        await_exit(child);
    }
    throw std::system_error(cause, std::generic_category(),
                            "cannot run " + in_quotes(plan.words[0]) +
                                (plan.folder.empty() ? "" : " in " + in_quotes(plan.folder)));
}

std::optional<int> await_exit(pid_t child) {
    int status = 0;
    if (TEMP_FAILURE_RETRY(::waitpid(child, &status, 0)) != child) {
        return std::nullopt;
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : status_after_signal + WTERMSIG(status);
}

void end_input_and_await(pid_t child, int socket, std::chrono::milliseconds timeout) {
    ::shutdown(socket, SHUT_WR);
    pollfd ended{.fd = socket, .events = POLLRDHUP};
    if (::poll(&ended, 1, static_cast<int>(timeout.count())) != 1) {
        ::kill(-child, SIGKILL);
    }
    await_exit(child);
}

std::vector<std::string> with_variables(char** original, const std::map<std::string, std::string>& changes) {
    std::vector<std::string> variables;
    for (char** entry = original; entry != nullptr && *entry != nullptr; ++entry) {
        if (std::string variable(*entry); !changes.contains(variable.substr(0, variable.find('=')))) {
            variables.push_back(std::move(variable));
        }
    }
    for (const auto& [name, value] : changes) {
        if (!value.empty()) {
            variables.emplace_back(name).append("=").append(value);
        }
    }
    return variables;
}

std::vector<char*> exec_array(std::vector<std::string>& strings) {
    std::vector<char*> array;
    array.reserve(strings.size() + 1);
    for (auto& text : strings) {
        array.push_back(text.data());
    }
    array.push_back(nullptr);
    return array;
}

} // namespace rdv
