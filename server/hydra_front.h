// Serves `mpiexec -nameserver`. Its callers show no secret, so all they can reach is a bounded number
// of names under a prefix of their own.
#pragma once

#include <map>

#include "server/hub.h"
#include "server/hydra_protocol.h"

namespace rdv::server {

class HydraFront {
public:
    HydraFront(EventLoop& loop, Hub& hub, Descriptor listener);

private:
    struct Caller {
        Caller(EventLoop& loop, Descriptor socket) : channel(loop, std::move(socket)), deadline(loop) {}

        Channel channel;
        Timer deadline;
        std::string bytes;
    };

    void accept(Descriptor socket);
    void receive(std::uint64_t id, std::string_view bytes);
    void serve(std::uint64_t id, const HydraRequest& asked);
    void answer(std::uint64_t id, std::string_view text);
    [[nodiscard]] bool has_room_for_a_name();

    EventLoop& loop_;
    Hub& hub_;
    /// Oldest first.
    std::map<std::uint64_t, Caller> callers_;
    std::uint64_t last_id_ = 0;
    /// Publishes that cannot pass the limit, even if all succeed.
    std::size_t room_ = 0;
    Acceptor acceptor_;
};

} // namespace rdv::server
