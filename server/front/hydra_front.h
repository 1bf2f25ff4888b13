// Serves `mpiexec -nameserver`. Its clients have no secret, so they reach only a limited number of names under a prefix
// of their own.
#pragma once

#include "server/front/hydra_protocol.h"
#include "server/front/request_listener.h"
#include "server/hub.h"

namespace rdv::server {

class HydraFront {
public:
    HydraFront(EventLoop& loop, Hub& hub, Descriptor listener);

private:
    bool receive(RequestListener::Id connection, const std::string& bytes);
    void serve(RequestListener::Id connection, const HydraRequest& asked);
    [[nodiscard]] bool has_room_for_a_name();

    Hub& hub_;
    /// How many more names may be published before they have to be counted again.
    std::size_t room_ = 0;
    RequestListener requests_;
};

} // namespace rdv::server
