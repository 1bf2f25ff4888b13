// The unix socket between an agent and its clients, which are librdvclient or the commands that order steps.
#pragma once

#include <functional>

#include <sys/socket.h>
#include <unistd.h>

#include "support/system.h"

namespace rdv {

/// Where `rdv agent` expects its listening socket.
inline constexpr int listener_descriptor = 3;

/// An abstract socket has no permissions, so each end has to ask who is at the other.
[[nodiscard]] inline bool peer_is_own_user(int socket) {
    ucred peer{};
    socklen_t size = sizeof peer;
    return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == ::geteuid();
}

/// The process name of an agent that serves commands.
inline constexpr const char* command_agent_name = "command-agent";

using StartAgent = std::function<void(const Descriptor& listener)>;

/// Connects to the agent of this user's processes that give the same `key` and share a cgroup. The first of them starts
/// it. Returns an empty descriptor if no socket can be had, or throws std::system_error.
[[nodiscard]] Descriptor reach_agent(const std::string& key, const StartAgent& start);

} // namespace rdv
