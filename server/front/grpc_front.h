// The gRPC server: turns accepted sockets into wires, and answers health and reflection calls.
//
// It listens on nothing itself, because gRPC's own listener stops for good when descriptors run out.
#pragma once

#include "transport/tls.h"
#include "transport/wire.h"

namespace rdv::server {

class GrpcFront {
public:
    /// Unless it `requires_tls`, it serves clients with and without on one port. The wires must go before this does.
    /// A connection that brings nothing for `longest_silence` is closed.
    GrpcFront(EventLoop& loop, const Certificate& certificate, bool requires_tls,
              std::chrono::milliseconds longest_silence, std::function<void(std::unique_ptr<Wire>)> on_stream);
    GrpcFront(const GrpcFront&) = delete;
    GrpcFront& operator=(const GrpcFront&) = delete;
    ~GrpcFront();

    void adopt(Descriptor connection);
    /// For gRPC health checks.
    void report_not_serving();

private:
    struct State;
    std::unique_ptr<State> state_;
};

} // namespace rdv::server
