// Guards the PMIx library's loopback port, by standing in for the `accept` that it calls.
//
// The library reads a new connection's greeting on its one working thread, with no time limit. A connection that
// says nothing would stall every rank of the step, and any user of the host can make one. Nothing else in rdv calls
// `accept`: its own listeners use `accept4`.
#include <cerrno>
#include <optional>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/system.h"

namespace {

/// A rank greets at once, but on a crowded host it may wait long for a processor.
constexpr int patience_with_own_user_ms = 20'000;

/// Whose socket is at the other end of a connection within this host, where the kernel tells.
std::optional<uid_t> user_at_other_end(int socket) {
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
    const rdv::Descriptor kernel(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
    const bool answered = ::send(kernel.get(), &question, sizeof question, 0) > 0 &&
                          ::recv(kernel.get(), &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer &&
                          answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    return answered ? std::optional(answer.body.idiag_uid) : std::nullopt;
}

bool greets_within(int socket, int patience_ms) {
    pollfd watched{socket, POLLIN, 0};
    return ::poll(&watched, 1, patience_ms) > 0;
}

} // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's names are reserved
extern "C" int accept(int listener, sockaddr* address, socklen_t* size) {
    const int socket = ::accept4(listener, address, size, 0);
    if (socket < 0 || (user_at_other_end(socket).value_or(::geteuid()) == ::geteuid() &&
                       greets_within(socket, patience_with_own_user_ms))) {
        return socket;
    }
    ::close(socket);
    errno = EAGAIN;
    return -1;
}
