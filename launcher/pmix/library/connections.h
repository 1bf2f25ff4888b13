// Guards the PMIx library's loopback port, by standing in for the `accept` that it calls.
//
// The library reads a new connection's greeting on its one working thread, with no time limit. A connection that
// says nothing would stall every rank of the step, and any user of the host can make one.
#pragma once

#include <sys/socket.h>

namespace rdv::launch::libpmix {

/// As `accept`. Fails with EAGAIN for a connection that is refused, or that another library is to serve.
int accept_connection(int listener, sockaddr* address, socklen_t* size);

/// False once a connection has been let in whose user the kernel would not tell.
[[nodiscard]] bool all_users_were_verified();

} // namespace rdv::launch::libpmix
