// Serves ranks with the release of the PMIx library that they use themselves. Releases differ in their wire formats:
// a client of PMIx 5 cannot read how PMIx 4 answers for a group.
//
// Nobody can tell beforehand which library a script or an interpreter will load. So the *first server* starts with
// rdv's own, and waits for a rank's greeting, which names the release. If that is another, it starts a *second server*
// with the rank's library preloaded, repeats the launcher's orders to it, and hands it the ranks' connections. From
// then on it passes orders and events through, so the launcher sees one server. Tools stay with the first.
//
// A job's next step most likely has the same library, so its second server is started ahead, with its sandbox.
#pragma once

#include <optional>

#include "launcher/pmix/library/launcher_connection.h"
#include "support/system.h"

namespace rdv::launch::libpmix {

// ---- In the first server

/// `folder` gets the second server's files.
void expect_ranks(const std::filesystem::path& folder);
/// Starts the second server that the job's last step has needed, if there was one. Call it once the library runs.
void start_spare_server();
/// Must see every order. True if it was for the second server, and has gone there.
[[nodiscard]] bool pass_order_on(const wire::PmixOrder& order);
/// For a connection whose greeting has come. True if the second server has taken it. `peer_inode` may be 0.
[[nodiscard]] bool hand_to_ranks_library(int socket, std::uint64_t peer_inode);
/// The ranks' release and why it does not serve them, if the one that does is of another series.
[[nodiscard]] std::optional<std::string> library_mismatch();

// ---- In the second server

/// It is `rdv`, with this argument and then its folder.
inline constexpr std::string_view second_server_flag = "--second-pmix-server";

/// Takes up the descriptors that the first server has given it, and returns the one for orders and events.
[[nodiscard]] int become_second_server();
[[nodiscard]] bool serves_handed_connections();
/// The first server follows each connection that it hands over with one of its own, which makes the library accept.
[[nodiscard]] Descriptor take_handed_connection();

} // namespace rdv::launch::libpmix
