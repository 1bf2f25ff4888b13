// What librdvclient and its agent must agree on about the unix socket between them.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

namespace rdv {

/// Where `rdv agent` expects its listening socket.
inline constexpr int listener_descriptor = 3;

/// An abstract socket has no permissions, so each end has to ask who is at the other.
[[nodiscard]] inline bool peer_is_own_user(int socket) {
    ucred peer{};
    socklen_t size = sizeof peer;
    return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == ::geteuid();
}

} // namespace rdv
