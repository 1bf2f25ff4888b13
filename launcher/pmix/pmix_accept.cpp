// The `accept` that the PMIx library calls. Nothing else in rdv does: its own listeners use `accept4`.
#include "launcher/pmix/library/connections.h"

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's names are reserved
extern "C" int accept(int listener, sockaddr* address, socklen_t* size) {
    return rdv::launch::libpmix::accept_connection(listener, address, size);
}
