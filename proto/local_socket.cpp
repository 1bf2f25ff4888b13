#include "proto/local_socket.h"

#include <thread>

#include <fcntl.h>
#include <sys/un.h>

#include "support/fields.h"
#include "support/text.h"

namespace rdv {
namespace {

/// If a name stays bound for this many tries and nobody listens on it, some other program holds it.
constexpr int tries_per_name = 200;
constexpr std::chrono::milliseconds pause_between_tries{5};

/// An address in the abstract namespace, which needs no file and vanishes with its listener.
class AbstractAddress {
public:
    explicit AbstractAddress(const std::string& name) : size_(offsetof(sockaddr_un, sun_path) + 1) {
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
Descriptor reach(const AbstractAddress& address, const StartAgent& start) {
    for (int tries = 0; tries < tries_per_name; ++tries) {
        if (auto socket = address.connect()) {
            return peer_is_own_user(socket.get()) ? std::move(socket) : Descriptor();
        }
        if (const auto listener = address.listen()) {
            auto socket = address.connect();
            start(listener);
            return socket;
        }
        std::this_thread::sleep_for(pause_between_tries);
    }
    return {};
}

} // namespace

Descriptor reach_agent(const std::string& key, const StartAgent& start) {
    std::error_code ignored;
    const auto name = fingerprint(FieldWriter()
                                      .number(::geteuid())
                                      .text(RDV_VERSION)
                                      .text(key)
                                      .text(read_file("/proc/self/cgroup", 65536).value_or(""))
                                      .text(std::filesystem::read_symlink("/proc/self/ns/pid", ignored).string())
                                      .bytes());
    auto socket = reach(AbstractAddress(name), start);
    return socket ? std::move(socket) : reach(AbstractAddress(to_hex(random_bytes(16))), start);
}

} // namespace rdv
