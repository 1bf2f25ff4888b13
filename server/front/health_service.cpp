#include "server/front/health_service.h"

namespace rdv::server {

struct HealthService::Call {
    grpc::ServerContext context;
    grpc::ByteBuffer request;
    grpc::ServerAsyncWriter<grpc::ByteBuffer> writer{&context};
};

HealthService::HealthService() {
    // On the wire, a single response is a stream of one.
    for (const auto* name : {"/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"}) {
        auto* method = new grpc::internal::RpcServiceMethod(name, grpc::internal::RpcMethod::SERVER_STREAMING, nullptr);
        method->SetServerApiType(grpc::internal::RpcServiceMethod::ApiType::RAW);
        AddMethod(method);
    }
}

HealthService::~HealthService() {
    // gRPC never returns the tag of a call that did not begin, so free it here.
    for (const auto& [call, on_done] : awaited_) {
        if (!call.expired()) {
            delete on_done;
        }
    }
}

void HealthService::start(grpc::ServerCompletionQueue* queue) {
    await_call(queue, check);
    await_call(queue, watch);
}

void HealthService::await_call(grpc::ServerCompletionQueue* queue, Method method) {
    const auto call = std::make_shared<Call>();
    // Keeps a Watch open until its client or the server ends it.
    awaited_.at(method) = {call, Transport::Pump::tag([call](bool) {})};
    call->context.AsyncNotifyWhenDone(awaited_.at(method).second);
    RequestAsyncServerStreaming(method, &call->context, &call->request, &call->writer, queue, queue,
                                Transport::Pump::tag([this, queue, method, call](bool ok) {
                                    if (ok) {
                                        await_call(queue, method);
                                        answer(call, method);
                                    }
                                }));
}

void HealthService::answer(const std::shared_ptr<Call>& call, Method method) const {
    // An empty request asks about the whole server. No service is known by name.
    const bool is_known = call->request.Length() == 0;
    const grpc::Slice health(std::string(is_serving ? "\x08\x01" : "\x08\x02"));
    const grpc::Slice service_unknown(std::string("\x08\x03"));
    auto* sent = Transport::Pump::tag([call](bool) {});
    if (method == watch) {
        call->writer.Write({is_known ? &health : &service_unknown, 1}, sent);
    } else if (is_known) {
        call->writer.WriteAndFinish({&health, 1}, {}, grpc::Status::OK, sent);
    } else {
        call->writer.Finish({grpc::NOT_FOUND, "service name unknown"}, sent);
    }
}

} // namespace rdv::server
