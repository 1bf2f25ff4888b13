#include "launcher/inspection/debugger.h"

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <list>

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include "support/descriptors.h"
#include "support/event_loop.h"
#include "support/spawn.h"
#include "support/text.h"
#include "transport/frames.h"

namespace rdv::launch {
namespace {

using namespace std::chrono_literals;

constexpr auto time_between_signs_of_life = 5s;
/// The debugger gets this long to take its breakpoints out of the rank. The keeper waits a little longer for this
/// process.
constexpr auto time_to_detach = 6s;
constexpr std::size_t most_unread_input = std::size_t{16} << 20;

void resize_terminal(int terminal, const wire::Window& window) {
    const winsize size{.ws_row = static_cast<unsigned short>(window.rows()),
                       .ws_col = static_cast<unsigned short>(window.columns())};
    ::ioctl(terminal, TIOCSWINSZ, &size);
}

/// The debugger's stdin, stdout and stderr: this process's ends, and its own.
struct DebuggerStreams {
    explicit DebuggerStreams(const wire::Question::Debugger& request) {
        if (!request.has_window()) {
            for (std::size_t stream = 0; stream < near.size(); ++stream) {
                auto [reader, writer] = make_pipe();
                near.at(stream) = std::move(stream == 0 ? writer : reader);
                far.at(stream) = std::move(stream == 0 ? reader : writer);
            }
            return;
        }
        constexpr int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
        Descriptor master(::posix_openpt(flags));
        const Descriptor slave(master && ::unlockpt(master.get()) == 0 ? ::ioctl(master.get(), TIOCGPTPEER, flags)
                                                                       : -1);
        if (!slave) {
            throw_errno("cannot make a terminal for the debugger");
        }
        resize_terminal(master.get(), request.window());
        near = {duplicate(master.get()), std::move(master), Descriptor()};
        far = {duplicate(slave.get()), duplicate(slave.get()), duplicate(slave.get())};
    }

    std::array<Descriptor, 3> near;
    std::array<Descriptor, 3> far;
};

/// Not made by spawn(), which can give the child neither a controlling terminal nor another folder.
pid_t start_debugger(const wire::Question::Debugger& request, std::uint32_t pid,
                     const std::array<Descriptor, 3>& ends) {
    std::vector words(request.words().begin(), request.words().end());
    words.insert(words.begin() + (words.empty() ? 0 : 1), {"-p", std::to_string(pid)});
    const pid_t child = ::fork();
    if (child < 0) {
        throw_errno("cannot start the debugger");
    }
    if (child > 0) {
        return child;
    }
    ::setsid();
    for (int fd = 0; const auto& end : ends) {
        ::dup2(end.get(), fd++);
    }
    if (request.has_window()) {
        ::ioctl(STDIN_FILENO, TIOCSCTTY, 0);
        ::setenv("TERM", request.term().c_str(), 1);
    }
    // The rank's folder is where its sources are most likely to be found. Failing that, the job's will do.
    [[maybe_unused]] const int ignored = ::chdir(fmt::format("/proc/{}/cwd", pid).c_str());
    for (const int signal : {SIGINT, SIGQUIT, SIGPIPE, SIGHUP}) {
        (void)std::signal(signal, SIG_DFL);
    }
    sigset_t none{};
    ::sigemptyset(&none);
    ::sigprocmask(SIG_SETMASK, &none, nullptr);
    ::execvp(words.front().c_str(), exec_array(words).data());
    const int cause = errno;
    tell_user(fmt::format("cannot run {} on {}: {}; install it there, or name another with --debugger",
                          in_quotes(words.front()), host_name(), std::strerror(cause)));
    ::_exit(cause == ENOENT ? 127 : 126);
}

class DebuggerSession {
public:
    DebuggerSession(const wire::Question::Debugger& request, std::uint32_t pid, Descriptor input,
                    const std::function<void(const wire::Answer&)>& send)
        : send_(send), has_terminal_(request.has_window()), input_(loop_, std::move(input)), sign_of_life_(loop_),
          kill_(loop_), child_signals_(loop_, {SIGCHLD}, [this](int /*signal*/) { reap(); }) {
        DebuggerStreams streams(request);
        debugger_ = start_debugger(request, pid, streams.far);
        to_debugger_.emplace(loop_, std::move(streams.near[0]));
        relay(std::move(streams.near[1]));
        relay(std::move(streams.near[2]));
        input_.read([this](std::string_view bytes) { take_input(bytes); }, [this] { shut_down(); });
        show_life();
    }

    int run() {
        sigset_t child{};
        ::sigemptyset(&child);
        ::sigaddset(&child, SIGCHLD);
        ::sigprocmask(SIG_UNBLOCK, &child, nullptr);
        loop_.run_until([this] { return status_.has_value(); });
        // What the debugger has started may keep the streams open, so their end is not waited for.
        std::array<char, 65536> rest{};
        for (const auto& stream : from_debugger_) {
            for (ssize_t count = 0; (count = ::read(stream.fd(), rest.data(), rest.size())) > 0;) {
                pass_on(stream, {rest.data(), static_cast<std::size_t>(count)});
            }
        }
        if (is_flooded_) {
            throw std::runtime_error("the debugger has left 16 MiB of its input unread, and was ended");
        }
        return status_.value_or(1);
    }

private:
    void relay(Descriptor end) {
        if (end) {
            auto& stream = from_debugger_.emplace_back(loop_, std::move(end));
            stream.read([this, &stream](std::string_view bytes) { pass_on(stream, bytes); }, [] {});
        }
    }

    void pass_on(const Channel& stream, std::string_view bytes) {
        wire::Answer answer;
        *(&stream == &from_debugger_.front() ? answer.mutable_output() : answer.mutable_errors()) = bytes;
        send_(answer);
    }

    void take_input(std::string_view bytes) {
        unread_ += bytes;
        for (wire::DebuggerInput input; take_frame(unread_, input);) {
            if (input.interrupt()) {
                ::kill(debugger_, SIGINT);
            }
            if (!to_debugger_ || is_flooded_) {
                continue;
            }
            if (input.has_window() && has_terminal_) {
                resize_terminal(to_debugger_->fd(), input.window());
            }
            to_debugger_->write(input.text(), input.ended() ? Action([this] { end_input(); }) : Action());
            if (to_debugger_->unwritten_bytes() > most_unread_input) {
                is_flooded_ = true;
                shut_down();
            }
        }
    }

    /// A terminal's input ends only when it is hung up.
    void end_input() { has_terminal_ ? shut_down() : to_debugger_.reset(); }

    void shut_down() {
        if (!kill_.pending()) {
            ::kill(debugger_, SIGTERM);
            ::kill(debugger_, SIGCONT);
            kill_.start(time_to_detach, [this] { ::kill(-debugger_, SIGKILL); });
        }
    }

    void show_life() {
        wire::Answer nothing;
        nothing.set_output("");
        send_(nothing);
        sign_of_life_.start(time_between_signs_of_life, [this] { show_life(); });
    }

    void reap() {
        if (int status = 0; ::waitpid(debugger_, &status, WNOHANG) == debugger_) {
            status_ = WIFEXITED(status) ? WEXITSTATUS(status) : status_after_signal + WTERMSIG(status);
        }
    }

    const std::function<void(const wire::Answer&)>& send_;
    bool has_terminal_;
    EventLoop loop_;
    Channel input_;
    Timer sign_of_life_;
    Timer kill_;
    SignalWatch child_signals_;
    pid_t debugger_ = 0;
    std::optional<Channel> to_debugger_;
    std::list<Channel> from_debugger_;
    std::string unread_;
    bool is_flooded_ = false;
    std::optional<int> status_;
};

} // namespace

int run_debugger(const wire::Question::Debugger& request, const wire::Process& process, Descriptor input,
                 const std::function<void(const wire::Answer&)>& send) {
    return DebuggerSession(request, process.pid(), std::move(input), send).run();
}

} // namespace rdv::launch
