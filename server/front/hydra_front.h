// Serves `mpiexec -nameserver`. Its callers show no secret, so all they can reach is a bounded number
// of names under a prefix of their own.
#pragma once

#include "server/front/hydra_protocol.h"
#include "server/front/request_listener.h"
#include "server/hub.h"

namespace rdv::server {

class HydraFront {
public:
    HydraFront(EventLoop& loop, Hub& hub, Descriptor listener);

private:
    bool receive(Callers::Id caller, const std::string& bytes);
    void serve(Callers::Id caller, const HydraRequest& asked);
    [[nodiscard]] bool has_room_for_a_name();

    Hub& hub_;
    /// Publishes that cannot pass the limit, even if all succeed.
    std::size_t room_ = 0;
    Callers callers_;
};

} // namespace rdv::server
