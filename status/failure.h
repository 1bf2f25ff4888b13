// A failure in words, and as an exit status. Nothing reads these words back.
#pragma once

#include <string>

#include "rdv/v1/rdv.pb.h"

namespace rdv {

/// What a shell gives for a program that it cannot start.
inline constexpr int status_if_missing = 127;
inline constexpr int status_if_unusable = 126;
/// What `timeout` gives.
inline constexpr int status_if_too_long = 124;

/// A printable clause, such as "rank 3 on node2 exited with status 7".
[[nodiscard]] std::string describe(const v1::Failure& failure);

/// "`rdv why ocean` says more", to follow the news of a failure.
[[nodiscard]] std::string pointer_to_why(const std::string& group, std::uint64_t step = 0);

/// The status that every job of the group exits with. Never 0.
[[nodiscard]] int exit_status_of(const v1::Failure& failure);

/// "SIGTERM", or "signal 40".
[[nodiscard]] std::string signal_name(int signal);

/// "SIGTERM (status 143)".
[[nodiscard]] std::string describe_signal(int signal);

} // namespace rdv
