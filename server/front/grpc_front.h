// The gRPC server: turns accepted sockets into wires, and answers health and reflection calls.
//
// It listens on nothing itself, because gRPC's own listener stops for good when descriptors run out.
#pragma once

#include "rdv/v1/rdv.pb.h"
#include "server/idle_reaper.h"
#include "transport/tls.h"
#include "transport/wire.h"

namespace rdv::server {

class GrpcFront {
public:
    /// `on_stream` gets only Attach streams that came over TLS, and their wires must be destroyed before this is.
    /// Unless it `requires_tls`, the same port answers health and reflection calls without TLS, and refuses an Attach
    /// with `greeting`. A connection that sends nothing for `longest_silence` is closed.
    GrpcFront(EventLoop& loop, const Certificate& certificate, bool requires_tls, const v1::Greeting& greeting,
              IdleReaper::Limit longest_silence, std::function<void(std::unique_ptr<Wire>)> on_stream);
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
