#include "client-lib/src/agent_socket.h"

#include <array>
#include <mutex>
#include <set>
#include <thread>

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "batch/job.h"
#include "client-lib/src/error.h"
#include "client-lib/src/launch.h"
#include "proto/local_socket.h"
#include "support/fields.h"
#include "support/text.h"

namespace rdv::client {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// If a name stays bound for this many tries and nobody listens on it, some other program holds it.
constexpr int tries_per_name = 200;
constexpr auto pause_between_tries = 5ms;

/// The sockets that a forked child closes. Holding the mutex keeps other threads from forking.
struct OpenSockets {
    std::mutex mutex;
    std::set<Descriptor*> all;

    static OpenSockets& instance() {
        static auto* const sockets = [] {
            on_fork<lock, unlock, close_in_child>();
            return new OpenSockets;
        }();
        return *sockets;
    }

    static void lock() { instance().mutex.lock(); }
    static void unlock() { instance().mutex.unlock(); }

    static void close_in_child() {
        for (auto* socket : instance().all) {
            socket->reset();
        }
        unlock();
    }
};

/// The name is the same for the ranks of one job on one host, and differs for all other processes.
std::string name_of_jobs_agent(const std::string& uri) {
    const auto job = identify_job_without_index();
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

    /// Returns an empty descriptor if nobody listens, or the backlog is full.
    [[nodiscard]] Descriptor connect() const {
        auto socket = open_socket();
        const bool connected = ::connect(socket.get(), generic(), size_) == 0 && ::fcntl(socket.get(), F_SETFL, 0) == 0;
        return connected ? std::move(socket) : Descriptor();
    }

    /// Returns an empty descriptor if another process has bound the name first.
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
        // Avoid the low numbers. If the program has closed stderr, the socket would get its number, and so its
        // messages.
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

/// Connects to the agent. The process that binds the name starts it. Returns an empty descriptor if another user or
/// program holds the name.
Descriptor reach_agent(const Address& address, const std::string& uri) {
    for (int tries = 0; tries < tries_per_name; ++tries) {
        if (auto socket = address.connect()) {
            return peer_is_own_user(socket.get()) ? std::move(socket) : Descriptor();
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
