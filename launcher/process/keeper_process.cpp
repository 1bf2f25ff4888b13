#include "launcher/process/keeper_process.h"

#include <chrono>
#include <csignal>
#include <cstring>
#include <functional>
#include <map>
#include <set>

#include <fmt/core.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "launch.pb.h"
#include "launcher/inspection/processes.h"
#include "launcher/placement/hardware.h"
#include "launcher/process/offspring.h"
#include "launcher/process/signals.h"
#include "launcher/process/tracing.h"
#include "process/process.pb.h"
#include "proto/local_socket.h"
#include "support/descriptors.h"
#include "support/passing_descriptors.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

using namespace std::chrono_literals;

/// Asks the kernel about each process, since /proc may belong to another pid namespace.
std::vector<pid_t> own_children() {
    auto children = pids_in("/proc");
    std::erase_if(children, [](pid_t pid) {
        siginfo_t unused{};
        return ::waitid(P_PID, static_cast<id_t>(pid), &unused, WEXITED | WNOHANG | WNOWAIT) != 0;
    });
    return children;
}

/// Such an agent outlasts the commands that it has served, but is no part of their work. They do without it if it dies.
bool is_command_agent(pid_t pid) {
    return program_of(pid) == command_agent_name;
}

void signal_children(int signal, const std::set<pid_t>& spared = {}) {
    for (const auto pid : own_children()) {
        if (!spared.contains(pid)) {
            ::kill(pid, signal);
        }
    }
}

/// Lets rank 0 read the terminal from its own process group. A session of its own would do that too,
/// but PBS finds a job's processes by their session.
void leave_job_control() {
    ::setpgid(0, 0);
    if (const Descriptor terminal(::open("/dev/tty", O_RDONLY | O_CLOEXEC)); terminal) {
        ::ioctl(terminal.get(), TIOCNOTTY);
    }
}

void inherit(const std::string& serialized) {
    wire::Inheritance inheritance;
    if (inheritance.ParseFromString(serialized) && inheritance.has_umask()) {
        ::umask(inheritance.umask());
    }
    for (const auto& [resource, soft] : inheritance.limits()) {
        if (rlimit limit{}; ::getrlimit(resource, &limit) == 0) {
            limit.rlim_cur = std::min<rlim_t>(soft, limit.rlim_max);
            ::setrlimit(resource, &limit);
        }
    }
}

/// Returns only if it fails.
void become_program(pid_t keeper, const wire::ProcessSpec& spec, const ChildDescriptors& descriptors) {
    ::setpgid(0, 0);
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    bool ready = ::getppid() == keeper && (spec.folder().empty() || ::chdir(spec.folder().c_str()) == 0);
    for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        ready = ready && ::dup2(descriptors.at(static_cast<std::size_t>(fd)).get(), fd) >= 0;
    }
    bind_process({spec.cpus().begin(), spec.cpus().end()});
    std::vector words(spec.words().begin(), spec.words().end());
    std::vector variables(spec.variables().begin(), spec.variables().end());
    if (!spec.channel_variable().empty()) {
        ready = ready && ::fcntl(descriptors.back().get(), F_SETFD, 0) == 0;
        variables.push_back(spec.channel_variable() + "=" + std::to_string(descriptors.back().get()));
    }
    // A shell starts background jobs with the first two ignored, and rdv ignores the last.
    for (const int signal : {SIGINT, SIGQUIT, SIGPIPE}) {
        (void)std::signal(signal, SIG_DFL);
    }
    for (const int signal : spec.ignored_signals()) {
        (void)std::signal(signal, SIG_IGN);
    }
    allow_tracing_by(keeper);
    if (!spec.starts_stopped() || !trap_at_exec()) {
        sigset_t none{};
        ::sigemptyset(&none);
        ::sigprocmask(SIG_SETMASK, &none, nullptr);
    }
    if (ready) {
        const auto arguments = exec_array(words);
        const auto environment = exec_array(variables);
        // This comes last, since the limits may leave this process no memory.
        inherit(spec.inheritance());
        ::execvpe(spec.path().c_str(), arguments.data(), environment.data());
    }
}

/// The keeper that has forked this process.
struct ParentKeeper {
    pid_t pid = 0;
    std::vector<std::filesystem::path> temporary_paths;
};

ParentKeeper& parent_keeper() {
    static ParentKeeper parent;
    return parent;
}

class KeeperProcess {
public:
    KeeperProcess(Descriptor orders, Descriptor reports) : orders_(std::move(orders)), reports_(std::move(reports)) {
        sigset_t signals{};
        ::sigemptyset(&signals);
        ::sigaddset(&signals, SIGCHLD);
        child_signals_.reset(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
    }

    void serve() {
        std::vector<pollfd> watched;
        do {
            watched = {{orders_.get(), POLLIN, 0}, {child_signals_.get(), POLLIN, 0}};
            std::vector<pid_t> starting;
            for (const auto& [pid, outcome] : starting_) {
                starting.push_back(pid);
                watched.push_back({outcome.get(), POLLIN, 0});
            }
            ::poll(watched.data(), watched.size(), -1);
            for (std::size_t index = 0; index < starting.size(); ++index) {
                if (watched[index + 2].revents != 0) {
                    finish_start(starting[index]);
                }
            }
            reap();
        } while ((watched[0].revents == 0 || take_order()) && (reports_ || !childless_));
    }

    void end_descendants() {
        const bool programs_were_running = children_.size() > forks_.size();
        for (const auto& [pid, child] : children_) {
            // A fork ends by itself when the launcher lets go of it, and may have files to remove first.
            forks_.contains(pid) ? ::kill(pid, SIGCONT) : ::kill(-pid, SIGKILL);
        }
        reap_until([this] { return forks_.empty(); }, 8s);
        for (const auto pid : childless_ ? std::vector<pid_t>() : own_children()) {
            if (is_command_agent(pid)) {
                ::kill(pid, SIGKILL);
            }
        }
        // What outlives the ranks gets a moment to finish, and a script's `tee` or `gzip` the time for its last input.
        const auto childless = [this] { return childless_; };
        if (reap_until(childless, programs_were_running ? 0ms : 200ms)) {
            return;
        }
        if (has_programs_ && !programs_were_running && reports_) {
            reap_until([this] { return !has_filter_at_work(); }, 30s);
            name_leftovers();
        }
        signal_children(SIGTERM);
        // The children of each killed process become ours, so kill in rounds. Give up on a process that is stuck in the
        // kernel.
        for (int round = 0; round < 200 && !reap_until(childless, round == 0 ? 200ms : 25ms); ++round) {
            signal_children(SIGKILL);
        }
    }

    void remove_files() const {
        remove_paths(temporary_paths_);
        // If the first keeper was killed, a PMIx server that was starting may have made the job's folder again.
        if (::getppid() != parent_keeper().pid) {
            remove_paths(parent_keeper().temporary_paths);
        }
    }

private:
    bool take_order() {
        KeeperOrder order{};
        DescriptorMessage envelope(&order, sizeof order);
        if (::recvmsg(orders_.get(), &envelope.header, MSG_WAITALL | MSG_CMSG_CLOEXEC) != sizeof order) {
            return false;
        }
        auto descriptors = envelope.take_descriptors();
        std::string payload(order.payload_bytes, '\0');
        if (!payload.empty() &&
            ::recv(orders_.get(), payload.data(), payload.size(), MSG_WAITALL) != std::ssize(payload)) {
            return false;
        }
        switch (order.kind) {
        case KeeperOrder::Kind::start:
            start_program(order.child, payload, descriptors);
            break;
        case KeeperOrder::Kind::fork:
            fork_child(order, payload, std::move(descriptors));
            break;
        case KeeperOrder::Kind::signal:
            signal_child(order.child, order.signal);
            break;
        case KeeperOrder::Kind::announce_end:
            delivery_.announce_end(order.signal);
            break;
        case KeeperOrder::Kind::signal_orphans:
            delivery_.send(orphans(), order.signal);
            break;
        case KeeperOrder::Kind::await_orphans:
            delivery_.pass_on(orphans(), order.signal);
            awaits_orphans_ = true;
            report_if_no_orphan_is_left();
            break;
        case KeeperOrder::Kind::remove_at_end:
            temporary_paths_.emplace_back(payload);
            break;
        case KeeperOrder::Kind::detach:
            reports_.reset();
            break;
        }
        return true;
    }

    void start_program(ChildId child, const std::string& payload, const ChildDescriptors& descriptors) {
        has_programs_ = true;
        wire::ProcessSpec spec;
        static_cast<void>(spec.ParseFromString(payload));
        if (struct stat input{}; ::fstat(descriptors.front().get(), &input) == 0) {
            given_inputs_.insert(fmt::format("pipe:[{}]", input.st_ino));
        }
        auto outcome = make_pipe();
        const pid_t keeper = ::getpid();
        const pid_t pid = ::fork();
        if (pid == 0) {
            orders_.reset();
            reports_.reset();
            become_program(keeper, spec, descriptors);
            const int error = errno;
            ::_exit(::write(outcome.writer.get(), &error, sizeof error) > 0 ? 1 : 2);
        }
        if (pid < 0) {
            report({KeeperReport::Kind::not_started, child, errno});
            return;
        }
        outcome.writer.reset();
        children_[pid] = child;
        // The keeper does not wait for the exec, which blocks for as long as the program's file system does.
        starting_[pid] = std::move(outcome.reader);
        if (spec.starts_stopped()) {
            finish_start(pid, /*leaves_stopped=*/true);
        }
    }

    void finish_start(pid_t pid, bool leaves_stopped = false) {
        const auto child = children_.at(pid);
        if (int error = 0; ::read(starting_.extract(pid).mapped().get(), &error, sizeof error) > 0) {
            children_.erase(pid);
            report({KeeperReport::Kind::not_started, child, error});
            return;
        }
        if (leaves_stopped) {
            leave_stopped(pid);
        }
        report({KeeperReport::Kind::started, child, pid});
    }

    void fork_child(const KeeperOrder& order, const std::string& argument, ChildDescriptors descriptors) {
        const pid_t keeper = ::getpid();
        const pid_t pid = ::fork();
        if (pid == 0) {
            parent_keeper() = {keeper, temporary_paths_};
            orders_.reset();
            reports_.reset();
            child_signals_.reset();
            order.main(argument, std::move(descriptors));
            ::_exit(0);
        }
        if (pid > 0) {
            children_[pid] = order.child;
            forks_.insert(pid);
        }
    }

    void signal_child(ChildId wanted, int signal) {
        for (const auto& [pid, child] : children_) {
            if (child == wanted && (forks_.contains(pid) || ::getpgid(pid) != pid)) {
                ::kill(pid, signal);
            } else if (child == wanted) {
                delivery_.send({pid}, signal);
            }
        }
    }

    /// Those in the group of a program that still runs are that program's, and get their signals with it.
    [[nodiscard]] std::vector<pid_t> orphans() const {
        auto found = own_children();
        std::erase_if(found, [this](pid_t pid) {
            const auto group = ::getpgid(pid);
            return group <= 0 || group == ::getpgrp() || children_.contains(pid) || children_.contains(group) ||
                   is_command_agent(pid);
        });
        return found;
    }

    void report_if_no_orphan_is_left() {
        if (awaits_orphans_ && std::ranges::all_of(orphans(), [this](pid_t pid) { return delivery_.is_deaf(pid); })) {
            awaits_orphans_ = false;
            report({KeeperReport::Kind::no_orphans, 0, exited_orphans_});
        }
    }

    [[nodiscard]] bool has_filter_at_work() const {
        return std::ranges::any_of(own_children(), [this](pid_t pid) {
            const auto input = ended_input_of(pid);
            return !input.empty() && !given_inputs_.contains(input);
        });
    }

    static void name_leftovers() {
        if (const auto left = own_children(); !left.empty()) {
            tell_user(fmt::format("ending {} that the program has left running on {}, such as {}",
                                  counted(left.size(), "background task"), host_name(),
                                  in_quotes(program_of(left.front()))));
        }
    }

    void reap() {
        signalfd_siginfo unused{};
        while (::read(child_signals_.get(), &unused, sizeof unused) > 0) {
        }
        int status = 0;
        pid_t pid = 0;
        bool has_reaped = false;
        while ((pid = ::waitpid(-1, &status, WNOHANG)) > 0) {
            has_reaped = true;
            if (starting_.contains(pid)) {
                finish_start(pid);
            }
            if (const auto child = children_.extract(pid)) {
                report({KeeperReport::Kind::exited, child.mapped(), status});
            } else if (WIFEXITED(status) && WEXITSTATUS(status) < status_after_signal && delivery_.has_reached(pid)) {
                ++exited_orphans_;
            }
            const bool was_fork = forks_.erase(pid) > 0;
            // The first keeper starts no programs. It has other children only if a step's keeper was killed and left
            // orphans.
            if (!has_programs_ && (!was_fork || WIFSIGNALED(status))) {
                signal_children(SIGKILL, forks_);
            }
        }
        childless_ = pid < 0;
        if (has_reaped) {
            report_if_no_orphan_is_left();
        }
    }

    bool reap_until(const std::function<bool()>& condition, std::chrono::milliseconds timeout) {
        const auto deadline = std::chrono::steady_clock::now() + timeout;
        for (reap(); !condition(); reap()) {
            const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
            pollfd watched{child_signals_.get(), POLLIN, 0};
            if (left <= 0ms || ::poll(&watched, 1, static_cast<int>(left.count())) == 0) {
                return false;
            }
        }
        return true;
    }

    void report(const KeeperReport& news) const {
        std::array<char, sizeof news> bytes{};
        std::memcpy(bytes.data(), &news, sizeof news);
        write_all(reports_.get(), {bytes.data(), bytes.size()});
    }

    Descriptor orders_;
    Descriptor reports_;
    Descriptor child_signals_;
    std::vector<std::filesystem::path> temporary_paths_;
    std::map<pid_t, ChildId> children_;
    /// The children that run a ChildMain.
    std::set<pid_t> forks_;
    /// The programs that have yet to get through exec, each with the pipe on which it says why it has not.
    std::map<pid_t, Descriptor> starting_;
    Delivery delivery_;
    /// The programs' own stdin, as ended_input_of names it.
    std::set<std::string> given_inputs_;
    int exited_orphans_ = 0;
    bool awaits_orphans_ = false;
    bool has_programs_ = false;
    bool childless_ = true;
};

} // namespace

bool send_order(int socket, KeeperOrder order, const std::string& payload, const ChildDescriptors& passed) {
    order.payload_bytes = static_cast<std::uint32_t>(payload.size());
    DescriptorMessage envelope(&order, sizeof order);
    DescriptorMessage::Descriptors raw{};
    for (std::size_t i = 0; i < passed.size(); ++i) {
        raw.at(i) = passed[i].get();
    }
    envelope.attach(raw.data(), passed.size());
    return TEMP_FAILURE_RETRY(::sendmsg(socket, &envelope.header, MSG_NOSIGNAL)) == sizeof order &&
           write_all(socket, payload);
}

void remove_paths(const std::vector<std::filesystem::path>& paths) {
    for (const auto& path : paths) {
        std::error_code ignored;
        std::filesystem::remove_all(path, ignored);
    }
}

void run_keeper(const std::string& process_name, ChildDescriptors descriptors) {
    // A scheduler signals every process of a job, and this one has to be the last to go.
    sigset_t all{};
    ::sigfillset(&all);
    ::sigprocmask(SIG_SETMASK, &all, nullptr);
    ::prctl(PR_SET_NAME, process_name.c_str());
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    leave_job_control();
    KeeperProcess keeper(std::move(descriptors.at(0)), std::move(descriptors.at(1)));
    try {
        keeper.serve();
    } catch (const std::exception& error) {
        tell_user(error.what());
    }
    keeper.end_descendants();
    keeper.remove_files();
}

} // namespace rdv::launch
