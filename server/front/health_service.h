// grpc.health.v1.Health, on the server's own completion queue.
//
// gRPC's built-in health service is not used, because it starts the callback API's thread pool. Those threads take the
// sockets' events away from the queue's thread, and then have to wake it.
#pragma once

#include <array>

#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_context.h>

#include "transport/wire_grpc.h"

namespace rdv::server {

class HealthService : public grpc::Service {
public:
    HealthService();
    ~HealthService() override;

    void start(grpc::ServerCompletionQueue* queue);

    bool is_serving = true;

private:
    enum Method { check, watch };
    struct Call;

    void await_call(grpc::ServerCompletionQueue* queue, Method method);
    void answer(const std::shared_ptr<Call>& call, Method method) const;

    std::array<std::pair<std::weak_ptr<Call>, Transport::Pump::Completion*>, 2> awaited_;
};

} // namespace rdv::server
