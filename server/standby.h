// A server that shares its state in etcd and does not lead. It tells each client why it does not serve, and its gRPC
// health is NOT_SERVING.
#pragma once

#include "server/front/grpc_front.h"
#include "server/front/peer.h"
#include "server/resources.h"

namespace rdv::server {

class Standby {
public:
    Standby(EventLoop& loop, Resources& resources);

    /// Runs the loop. True when this server's term has begun; false when it should end, as it
    /// should once `ending` names a cause.
    [[nodiscard]] bool await_term(const std::string& ending);

private:
    void reject(std::unique_ptr<Wire> wire);

    EventLoop& loop_;
    Resources& resources_;
    const Credentials credentials_;
    GrpcFront grpc_;
    std::map<std::uint64_t, Peer> peers_;
    std::uint64_t last_peer_ = 0;
    Acceptor acceptor_;
};

} // namespace rdv::server
