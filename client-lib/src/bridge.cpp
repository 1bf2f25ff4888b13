#include "client-lib/src/bridge.h"

#include <atomic>

namespace rdv::client {
namespace {

std::atomic<bool> open_mpi_initialized = false;
std::atomic<Bridge*> installed_bridge = nullptr;

} // namespace

Bridge* Bridge::active() {
    return installed_bridge;
}

bool Bridge::saw_initialization() {
    return open_mpi_initialized;
}

void Bridge::install(Bridge* bridge) {
    installed_bridge = bridge;
    open_mpi_initialized = true;
}

Comm accept_or_connect_partners(const Comm& local, const std::string& port, bool accept, const Partners& partners) {
    auto* bridge = Bridge::active();
    return bridge != nullptr ? bridge->accept_or_connect(local, port, accept, partners)
                             : local.accept_or_connect(port, accept);
}

} // namespace rdv::client
