#include "client-lib/src/agent_socket.h"

#include <array>
#include <mutex>
#include <set>

#include <sys/socket.h>
#include <unistd.h>

#include "batch/job.h"
#include "client-lib/src/error.h"
#include "client-lib/src/launch.h"
#include "proto/local_socket.h"
#include "support/fields.h"

namespace rdv::client {
namespace {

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
    // The ranks of one job on one host share an agent.
    const auto key = FieldWriter()
                         .text(uri)
                         .text(identify_job_without_index().scheduler_job)
                         .number(static_cast<std::uint64_t>(::getppid()))
                         .bytes();
    socket_ = reach_agent(key, [&](const Descriptor& listener) { start_agent(listener, uri); });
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
