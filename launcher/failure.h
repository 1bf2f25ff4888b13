// Why a group ends, in the words that its launchers pass to each other through the server.
// The words hold the exit status, so that all launchers of a group can exit with the same one.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "launcher/placement/layout.h"

namespace rdv::launch {

/// What a shell gives for a program that it cannot start.
inline constexpr int status_if_missing = 127;
inline constexpr int status_if_unusable = 126;

/// "rank 3 on node2 WHAT".
[[nodiscard]] std::string blame(Rank rank, std::string_view host, std::string_view what);

/// What happened to a process that waitpid reported so; nothing if it succeeded.
[[nodiscard]] std::optional<std::string> describe_exit(int wait_status);

[[nodiscard]] std::string describe_abort(int status);

/// "SIGTERM (status 143)".
[[nodiscard]] std::string describe_signal(int signal);

/// The status that `failure` ends with, or 1. Never 0.
[[nodiscard]] int exit_status_of(std::string_view failure);

} // namespace rdv::launch
