#include "launcher/process/keeper_process.h"

#include <chrono>
#include <csignal>
#include <cstring>
#include <map>

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "support/descriptors.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

using namespace std::chrono_literals;
using RawDescriptors = std::array<int, std::tuple_size_v<RankDescriptors>>;

/// One order, with room for the descriptors that travel with it.
struct Envelope {
    explicit Envelope(KeeperOrder& order) : piece{&order, sizeof order} {
        header.msg_iov = &piece;
        header.msg_iovlen = 1;
        header.msg_control = control.data();
        header.msg_controllen = control.size();
    }

    iovec piece;
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(RawDescriptors))> control{};
    msghdr header{};
};

/// Asks the kernel about each process, since /proc may belong to another pid namespace.
void signal_children(int signal) {
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
        const auto pid = static_cast<pid_t>(parse_integer(entry.path().filename().string()).value_or(0));
        siginfo_t unused{};
        if (pid > 0 && ::waitid(P_PID, static_cast<id_t>(pid), &unused, WEXITED | WNOHANG | WNOWAIT) == 0) {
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

/// Returns only if it fails.
void become_rank(pid_t keeper, bool reads_stdin, const RankDescriptors& descriptors, const char* path,
                 char* const* words, char* const* variables) {
    ::setpgid(0, 0);
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    const bool ready = ::getppid() == keeper &&
                       (reads_stdin || ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) >= 0) &&
                       ::dup2(descriptors[0].get(), STDOUT_FILENO) >= 0 &&
                       ::dup2(descriptors[1].get(), STDERR_FILENO) >= 0 &&
                       ::fcntl(descriptors[2].get(), F_SETFD, 0) == 0;
    // A shell starts background jobs with the first two ignored, and rdv ignores the last.
    for (const int signal : {SIGINT, SIGQUIT, SIGPIPE}) {
        (void)std::signal(signal, SIG_DFL);
    }
    sigset_t none{};
    ::sigemptyset(&none);
    ::sigprocmask(SIG_SETMASK, &none, nullptr);
    if (ready) {
        ::execvpe(path, words, variables);
    }
}

class KeeperProcess {
public:
    KeeperProcess(Descriptor orders, Descriptor reports, std::vector<std::string> command,
                  std::vector<std::filesystem::path> temporary_paths)
        : orders_(std::move(orders)), reports_(std::move(reports)), command_(std::move(command)),
          temporary_paths_(std::move(temporary_paths)) {
        sigset_t signals{};
        ::sigemptyset(&signals);
        ::sigaddset(&signals, SIGCHLD);
        child_signals_.reset(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
    }

    void serve() {
        std::array<pollfd, 2> watched{{{orders_.get(), POLLIN, 0}, {child_signals_.get(), POLLIN, 0}}};
        do {
            ::poll(watched.data(), watched.size(), -1);
            reap();
        } while (watched[0].revents == 0 || take_order());
    }

    /// What outlives the ranks gets a moment to finish, as a script's `tee` needs, and is then ended.
    void end_descendants() {
        const bool ranks_were_running = !ranks_.empty();
        for (const auto& [pid, rank] : ranks_) {
            ::kill(-pid, SIGKILL);
        }
        if (childless_within(ranks_were_running ? 0ms : 200ms)) {
            return;
        }
        signal_children(SIGTERM);
        // Each death hands us the next generation. One that is stuck in the kernel is given up on.
        for (int round = 0; round < 200 && !childless_within(round == 0 ? 200ms : 25ms); ++round) {
            signal_children(SIGKILL);
        }
    }

    void remove_files() const { remove_paths(temporary_paths_); }

private:
    bool take_order() {
        KeeperOrder order{};
        Envelope envelope(order);
        if (::recvmsg(orders_.get(), &envelope.header, MSG_WAITALL | MSG_CMSG_CLOEXEC) != sizeof order) {
            return false;
        }
        if (order.kind == KeeperOrder::Kind::signal) {
            signal_rank(order.local_rank, order.value);
            return true;
        }
        RawDescriptors raw{-1, -1, -1};
        if (const auto* passed = CMSG_FIRSTHDR(&envelope.header); passed != nullptr) {
            std::memcpy(raw.data(), CMSG_DATA(passed), passed->cmsg_len - CMSG_LEN(0));
        }
        std::string payload(order.payload_bytes, '\0');
        if (::recv(orders_.get(), payload.data(), payload.size(), MSG_WAITALL) != std::ssize(payload)) {
            return false;
        }
        if (order.kind == KeeperOrder::Kind::start) {
            start_rank(order, payload, {Descriptor(raw[0]), Descriptor(raw[1]), Descriptor(raw[2])});
        } else {
            temporary_paths_.emplace_back(payload);
        }
        return true;
    }

    void start_rank(const KeeperOrder& order, std::string_view payload, const RankDescriptors& descriptors) {
        const auto parts = split(payload.substr(0, payload.size() - 1), '\0');
        const std::string path(parts.front());
        std::vector<std::string> variables(parts.begin() + 1, parts.end());
        variables.push_back("PMI_FD=" + std::to_string(descriptors[2].get()));
        const auto words = exec_array(command_);
        const auto entries = exec_array(variables);
        auto outcome = make_pipe();
        const pid_t keeper = ::getpid();
        const pid_t pid = ::fork();
        int error = errno;
        if (pid == 0) {
            become_rank(keeper, order.value != 0, descriptors, path.c_str(), words.data(), entries.data());
            error = errno;
            ::_exit(::write(outcome.writer.get(), &error, sizeof error) > 0 ? 1 : 2);
        }
        outcome.writer.reset();
        if (pid < 0 || ::read(outcome.reader.get(), &error, sizeof error) > 0) {
            report({KeeperReport::Kind::not_started, order.local_rank, error});
            return;
        }
        ranks_[pid] = order.local_rank;
        report({KeeperReport::Kind::started, order.local_rank, pid});
    }

    void signal_rank(Rank local_rank, int signal) const {
        for (const auto& [pid, rank] : ranks_) {
            if (rank == local_rank) {
                ::kill(::getpgid(pid) == pid ? -pid : pid, signal);
            }
        }
    }

    /// False once there are no children.
    bool reap() {
        signalfd_siginfo unused{};
        while (::read(child_signals_.get(), &unused, sizeof unused) > 0) {
        }
        int status = 0;
        pid_t pid = 0;
        while ((pid = ::waitpid(-1, &status, WNOHANG)) > 0) {
            if (const auto rank = ranks_.extract(pid)) {
                report({KeeperReport::Kind::exited, rank.mapped(), status});
            }
        }
        return pid == 0;
    }

    bool childless_within(std::chrono::milliseconds patience) {
        const auto deadline = std::chrono::steady_clock::now() + patience;
        while (reap()) {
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
    std::vector<std::string> command_;
    std::vector<std::filesystem::path> temporary_paths_;
    std::map<pid_t, Rank> ranks_;
};

} // namespace

bool send_order(int socket, KeeperOrder order, const std::string& payload, const RankDescriptors* passed) {
    order.payload_bytes = static_cast<std::uint32_t>(payload.size());
    Envelope envelope(order);
    if (passed != nullptr) {
        const RawDescriptors raw{(*passed)[0].get(), (*passed)[1].get(), (*passed)[2].get()};
        auto* rights = CMSG_FIRSTHDR(&envelope.header);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        rights->cmsg_len = CMSG_LEN(sizeof raw);
        std::memcpy(CMSG_DATA(rights), raw.data(), sizeof raw);
    } else {
        envelope.header.msg_controllen = 0;
    }
    return TEMP_FAILURE_RETRY(::sendmsg(socket, &envelope.header, MSG_NOSIGNAL)) == sizeof order &&
           write_all(socket, payload);
}

void remove_paths(const std::vector<std::filesystem::path>& paths) {
    for (const auto& path : paths) {
        std::error_code ignored;
        std::filesystem::remove_all(path, ignored);
    }
}

void run_keeper(Descriptor orders, Descriptor reports, std::vector<std::string> command,
                std::vector<std::filesystem::path> temporary_paths) {
    // A scheduler signals every process of a job, and this one has to be the last to go.
    sigset_t all{};
    ::sigfillset(&all);
    ::sigprocmask(SIG_SETMASK, &all, nullptr);
    ::prctl(PR_SET_NAME, "rank-keeper");
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    leave_job_control();
    KeeperProcess keeper(std::move(orders), std::move(reports), std::move(command), std::move(temporary_paths));
    try {
        keeper.serve();
    } catch (const std::exception& error) {
        tell_user(error.what());
    }
    keeper.end_descendants();
    keeper.remove_files();
    ::_exit(0);
}

} // namespace rdv::launch
