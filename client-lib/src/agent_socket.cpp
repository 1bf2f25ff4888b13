#include "client-lib/src/agent_socket.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client-lib/src/error.h"
#include "client-lib/src/fields.h"
#include "support/scheduler.h"
#include "support/text.h"

namespace rdv::client {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr int listener_descriptor = 3;
/// A name that stays bound for this many tries, with nobody listening, is a stranger's.
constexpr int tries_per_name = 200;
constexpr auto pause_between_tries = 5ms;

/// The sockets that a forked child closes. Holding the mutex keeps other threads from forking.
struct OpenSockets {
    std::mutex mutex;
    std::set<Descriptor*> all;

    static OpenSockets& instance() {
        static auto* const sockets = [] {
            ::pthread_atfork([] { instance().mutex.lock(); }, [] { instance().mutex.unlock(); }, close_in_child);
            return new OpenSockets;
        }();
        return *sockets;
    }

    static void close_in_child() {
        for (auto* socket : instance().all) {
            socket->reset();
        }
        instance().mutex.unlock();
    }
};

/// The same for the ranks of one job on one host, and for nobody else.
std::string name_of_jobs_agent(const std::string& uri) {
    const auto job = identify_job(
        [](const char* name) { return std::string_view(name) == "RDV_INDEX" ? std::nullopt : environment(name); });
    std::error_code ignored;
    return fingerprint(FieldWriter()
                           .number(::geteuid())
                           .text(RDV_VERSION)
                           .text(uri)
                           .text(job.scheduler_job)
                           .number(static_cast<std::uint64_t>(::getppid()))
                           .text(read_file("/proc/self/cgroup", 65536).value_or(""))
                           .text(fs::read_symlink("/proc/self/ns/pid", ignored).string())
                           .bytes());
}

/// An address in the abstract namespace, which needs no file and vanishes with its listener.
class Address {
public:
    explicit Address(const std::string& name) : size_(offsetof(sockaddr_un, sun_path) + 1) {
        address_.sun_family = AF_UNIX;
        size_ +=
            static_cast<socklen_t>(("rdv-agent-" + name).copy(address_.sun_path + 1, sizeof address_.sun_path - 1));
    }

    /// Nothing if nobody listens, or has no room.
    [[nodiscard]] Descriptor connect() const {
        auto socket = open_socket();
        const bool connected = ::connect(socket.get(), generic(), size_) == 0 && ::fcntl(socket.get(), F_SETFL, 0) == 0;
        return connected ? std::move(socket) : Descriptor();
    }

    /// Nothing if another process was first.
    [[nodiscard]] Descriptor listen() const {
        auto socket = open_socket();
        if (::bind(socket.get(), generic(), size_) == 0 && ::listen(socket.get(), SOMAXCONN) == 0) {
            return socket;
        }
        if (errno != EADDRINUSE) {
            throw_errno("cannot open a socket for the agent");
        }
        return {};
    }

private:
    static Descriptor open_socket() {
        Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
        // In a program that has closed stderr, what it prints must not go to the agent.
        if (socket && socket.get() <= listener_descriptor) {
            socket.reset(::fcntl(socket.get(), F_DUPFD_CLOEXEC, listener_descriptor + 1));
        }
        if (!socket) {
            throw_errno("cannot open a socket to the agent");
        }
        return socket;
    }

    [[nodiscard]] const sockaddr* generic() const { return reinterpret_cast<const sockaddr*>(&address_); }

    sockaddr_un address_{};
    socklen_t size_;
};

bool is_own_users(const Descriptor& socket) {
    ucred peer{};
    socklen_t size = sizeof peer;
    return ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == ::geteuid();
}

/// Resolved on loading, since the loader's path may be relative to a folder that the program later leaves.
const fs::path* const library_folder = []() noexcept {
    Dl_info library{};
    ::dladdr(reinterpret_cast<void*>(&is_own_users), &library);
    std::error_code ignored;
    return new fs::path(fs::canonical(library.dli_fname != nullptr ? library.dli_fname : "", ignored).parent_path());
}();

std::string find_program() {
    for (const char* folder : {RDV_PROGRAMS_FROM_LIBRARY, "../bin"}) {
        if (const auto program = (*library_folder / folder / "rdv").lexically_normal();
            program.is_absolute() && ::access(program.c_str(), X_OK) == 0) {
            return program;
        }
    }
    return "rdv";
}

std::vector<std::string> agents_environment(const std::string& uri) {
    std::vector<std::string> variables{"RDV_URI=" + uri};
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        const std::string_view variable(*entry);
        if (!variable.starts_with("RDV_URI=") && !variable.starts_with("LD_PRELOAD=")) {
            variables.emplace_back(variable);
        }
    }
    return variables;
}

/// mpirun waits for whoever holds a rank's descriptors, and signals the rank's process group.
class DetachedSpawn {
public:
    explicit DetachedSpawn(const Descriptor& listener) {
        ::posix_spawn_file_actions_init(&files_);
        ::posix_spawn_file_actions_adddup2(&files_, listener.get(), listener_descriptor);
        for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
            ::posix_spawn_file_actions_addopen(&files_, standard, "/dev/null", O_RDWR, 0);
        }
        close_the_rest();
        sigset_t signals;
        ::posix_spawnattr_init(&attributes_);
        ::sigemptyset(&signals);
        ::posix_spawnattr_setsigmask(&attributes_, &signals);
        ::sigfillset(&signals);
        ::posix_spawnattr_setsigdefault(&attributes_, &signals);
        ::posix_spawnattr_setflags(&attributes_, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    }
    DetachedSpawn(const DetachedSpawn&) = delete;
    DetachedSpawn& operator=(const DetachedSpawn&) = delete;
    ~DetachedSpawn() {
        ::posix_spawn_file_actions_destroy(&files_);
        ::posix_spawnattr_destroy(&attributes_);
    }

    /// Returns an errno.
    int run(pid_t& child, std::vector<std::string> words, std::vector<std::string> variables) const {
        return ::posix_spawnp(&child, words.at(0).c_str(), &files_, &attributes_, pointers_to(words).data(),
                              pointers_to(variables).data());
    }

private:
    static std::vector<char*> pointers_to(std::vector<std::string>& texts) {
        std::vector<char*> pointers(texts.size() + 1);
        std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
        return pointers;
    }

    void close_the_rest() {
#if __GLIBC_PREREQ(2, 34)
        ::posix_spawn_file_actions_addclosefrom_np(&files_, listener_descriptor + 1);
#else
        std::error_code ignored;
        for (const auto& entry : fs::directory_iterator("/proc/self/fd", ignored)) {
            if (const auto number = parse_integer(entry.path().filename().string()); number > listener_descriptor) {
                ::posix_spawn_file_actions_addclose(&files_, static_cast<int>(*number));
            }
        }
#endif
    }

    posix_spawn_file_actions_t files_{};
    posix_spawnattr_t attributes_{};
};

void start_agent(const Descriptor& listener, const std::string& uri) {
    const auto program = find_program();
    pid_t child = 0;
    if (const int cause = DetachedSpawn(listener).run(child, {program, "agent"}, agents_environment(uri))) {
        throw Error(RDV_SYSTEM, "cannot start the program `rdv`, which must be in ../bin from " +
                                    in_quotes(library_folder->string()) +
                                    " or on PATH: " + std::generic_category().message(cause));
    }
    // It forks and exits at once. A program that reaps all its children gets there first.
    int status = 0;
    while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    if (WIFEXITED(status) && WEXITSTATUS(status) != 0) {
        throw Error(RDV_SYSTEM, in_quotes(program + " agent") + " exited with status " +
                                    std::to_string(WEXITSTATUS(status)) +
                                    ": see whether `rdv status` runs on this host");
    }
}

/// Whoever binds the name starts the agent. Nothing if a stranger holds it.
Descriptor reach_agent(const Address& address, const std::string& uri) {
    for (int tries = 0; tries < tries_per_name; ++tries) {
        if (auto socket = address.connect()) {
            return is_own_users(socket) ? std::move(socket) : Descriptor();
        }
        if (const auto listener = address.listen()) {
            auto socket = address.connect();
            start_agent(listener, uri);
            return socket;
        }
        std::this_thread::sleep_for(pause_between_tries);
    }
    return {};
}

} // namespace

AgentSocket::AgentSocket() {
    const std::lock_guard lock(OpenSockets::instance().mutex);
    OpenSockets::instance().all.insert(&socket_);
}

AgentSocket::~AgentSocket() {
    const std::lock_guard lock(OpenSockets::instance().mutex);
    OpenSockets::instance().all.erase(&socket_);
    socket_.reset();
}

void AgentSocket::connect(const std::string& uri) {
    const std::lock_guard lock(OpenSockets::instance().mutex);
    socket_ = reach_agent(Address(name_of_jobs_agent(uri)), uri);
    if (!socket_) {
        socket_ = reach_agent(Address(to_hex(random_bytes(16))), uri);
    }
    if (!socket_) {
        throw Error(RDV_SYSTEM, "cannot connect to the agent: this host may forbid abstract unix sockets");
    }
}

void AgentSocket::close() {
    const std::lock_guard lock(OpenSockets::instance().mutex);
    socket_.reset();
}

void AgentSocket::send(std::string_view bytes) const {
    while (!bytes.empty()) {
        const auto sent = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
        if (sent >= 0) {
            bytes.remove_prefix(static_cast<std::size_t>(sent));
        } else if (errno != EINTR) {
            hang_up();
            return;
        }
    }
}

bool AgentSocket::receive(std::string& bytes) const {
    std::array<char, 65536> piece;
    for (;;) {
        const auto count = ::recv(socket_.get(), piece.data(), piece.size(), 0);
        if (count > 0) {
            bytes.append(piece.data(), static_cast<std::size_t>(count));
        }
        if (count >= 0 || errno != EINTR) {
            return count > 0;
        }
    }
}

void AgentSocket::hang_up() const {
    ::shutdown(socket_.get(), SHUT_RDWR);
}

} // namespace rdv::client
