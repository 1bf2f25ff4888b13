#include "launcher/pmix/library/connections.h"

#include <atomic>
#include <cerrno>
#include <optional>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <poll.h>
#include <unistd.h>

#include "launcher/pmix/library/ranks_library.h"
#include "support/system.h"

namespace rdv::launch::libpmix {
namespace {

/// A rank greets at once, but on a crowded host it may wait long for a processor.
constexpr int greeting_timeout_ms = 20'000;

/// The socket at the other end of a connection within this host, where the kernel tells.
std::optional<inet_diag_msg> other_end(int socket) {
    sockaddr_in own{};
    sockaddr_in other{};
    socklen_t size = sizeof own;
    if (::getsockname(socket, static_cast<sockaddr*>(static_cast<void*>(&own)), &size) != 0 ||
        own.sin_family != AF_INET ||
        ::getpeername(socket, static_cast<sockaddr*>(static_cast<void*>(&other)), &size) != 0) {
        return std::nullopt;
    }
    struct {
        nlmsghdr header;
        inet_diag_req_v2 body;
    } question{{.nlmsg_len = sizeof question, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
               {.sdiag_family = AF_INET,
                .sdiag_protocol = IPPROTO_TCP,
                .id = {.idiag_sport = other.sin_port,
                       .idiag_dport = own.sin_port,
                       .idiag_src = {other.sin_addr.s_addr},
                       .idiag_dst = {own.sin_addr.s_addr},
                       .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
    struct {
        nlmsghdr header;
        inet_diag_msg body;
    } answer{};
    const Descriptor kernel(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
    const bool answered = ::send(kernel.get(), &question, sizeof question, 0) > 0 &&
                          ::recv(kernel.get(), &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer &&
                          answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    return answered ? std::optional(answer.body) : std::nullopt;
}

bool greets_within(int socket, int timeout_ms) {
    pollfd watched{socket, POLLIN, 0};
    return ::poll(&watched, 1, timeout_ms) > 0;
}

std::atomic<bool>& met_unknown_user() {
    static std::atomic<bool> flag;
    return flag;
}

/// The connection, if this process's library is to serve it.
Descriptor admit(Descriptor socket) {
    if (serves_handed_connections()) {
        return take_handed_connection();
    }
    const auto peer = other_end(socket.get());
    // A socket that has been closed has no inode, and counts as root's.
    const bool is_foreign = peer && (peer->idiag_uid != ::geteuid() || peer->idiag_inode == 0);
    if (is_foreign || !greets_within(socket.get(), greeting_timeout_ms) ||
        hand_to_ranks_library(socket.get(), peer ? peer->idiag_inode : 0)) {
        return {};
    }
    if (!peer) {
        met_unknown_user() = true;
    }
    return socket;
}

} // namespace

int accept_connection(int listener, sockaddr* address, socklen_t* size) {
    Descriptor socket(::accept4(listener, address, size, SOCK_CLOEXEC));
    if (!socket) {
        return -1;
    }
    const int admitted = admit(std::move(socket)).release();
    errno = EAGAIN;
    return admitted;
}

bool all_users_were_verified() {
    return !met_unknown_user();
}

} // namespace rdv::launch::libpmix
