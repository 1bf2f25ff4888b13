#include "server/grpc_front.h"

#include <array>
#include <unordered_map>

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "proto/limits.h"
#include "proto/wire_grpc.h"
#include "rdv/v1/rdv.grpc.pb.h"

namespace rdv::server {
/// Raw, so that an answer for thousands is serialized once.
using Service = v1::Rendezvous::WithRawMethod_Attach<v1::Rendezvous::Service>;

class ServerStream : public Wire::Stream {
public:
    using Stream::opened;
    using Stream::Stream;

    grpc::ServerContext context;
    grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer> call{&context};

private:
    void start_read(grpc::ByteBuffer* message, void* tag) override { call.Read(message, tag); }
    void start_write(const grpc::ByteBuffer& message, void* tag) override { call.Write(message, tag); }
    void start_finish(const grpc::Status& status, void* tag) override {
        finishing_ = true;
        call.Finish(status, tag);
    }
    void input_ended() override {
        if (!finishing_) {
            end(grpc::Status::CANCELLED);
        }
    }
    void cancel() override { context.TryCancel(); }

    bool finishing_ = false;
};

/// grpc.health.v1.Health. gRPC's own would start the callback API's pool, whose threads take the sockets' events
/// away from the completion queue's thread, and then have to wake it.
class HealthService : public grpc::Service {
public:
    HealthService() {
        // On the wire, a single response is a stream of one.
        for (const auto* name : {"/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"}) {
            auto* method =
                new grpc::internal::RpcServiceMethod(name, grpc::internal::RpcMethod::SERVER_STREAMING, nullptr);
            method->SetServerApiType(grpc::internal::RpcServiceMethod::ApiType::RAW);
            AddMethod(method);
        }
    }

    ~HealthService() override {
        // gRPC never returns the tag of a call that did not begin.
        for (const auto& [call, on_done] : awaited_) {
            if (!call.expired()) {
                delete on_done;
            }
        }
    }

    void start(grpc::ServerCompletionQueue* queue) {
        await_call(queue, check);
        await_call(queue, watch);
    }

    bool is_serving = true;

private:
    enum Method { check, watch };
    struct Call {
        grpc::ServerContext context;
        grpc::ByteBuffer request;
        grpc::ServerAsyncWriter<grpc::ByteBuffer> writer{&context};
    };

    void await_call(grpc::ServerCompletionQueue* queue, Method method) {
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

    void answer(const std::shared_ptr<Call>& call, Method method) const {
        // An empty request asks about the whole server, which is all that there is to ask about.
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

    std::array<std::pair<std::weak_ptr<Call>, Transport::Pump::Tag*>, 2> awaited_;
};

/// Closes connections that have fallen silent, such as those that never open a stream. gRPC's own idle limit keeps a
/// timer for each connection, and with thousands of them its timers' pool gains a thread every second.
class Sweeper {
public:
    Sweeper(EventLoop& loop, std::chrono::milliseconds longest_silence)
        : longest_silence_(longest_silence), timer_(loop) {
        sweep();
    }

    void watch(int socket) { cookies_[socket] = cookie_of(socket); }

private:
    /// Tells a socket from a later one with the same descriptor. 0 if it is closed.
    static std::uint64_t cookie_of(int socket) {
        std::uint64_t cookie = 0;
        socklen_t size = sizeof cookie;
        ::getsockopt(socket, SOL_SOCKET, SO_COOKIE, &cookie, &size);
        return cookie;
    }

    static std::chrono::milliseconds silence_of(int socket) {
        tcp_info info{};
        socklen_t size = sizeof info;
        ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
        return std::chrono::milliseconds(info.tcpi_last_data_recv);
    }

    void sweep() {
        for (const auto& [socket, cookie] : cookies_) {
            if (silence_of(socket) > longest_silence_ && cookie != 0 && cookie_of(socket) == cookie) {
                ::shutdown(socket, SHUT_RDWR); // gRPC owns the descriptor, and closes it when it reads the end.
            }
        }
        timer_.start(longest_silence_ / 4, [this] { sweep(); });
    }

    std::chrono::milliseconds longest_silence_;
    std::unordered_map<int, std::uint64_t> cookies_;
    Timer timer_;
};

namespace {

std::shared_ptr<grpc::ServerCredentials> credentials(const std::string& certificate, const std::string& key) {
    if (certificate.empty()) {
        return grpc::InsecureServerCredentials();
    }
    grpc::SslServerCredentialsOptions options;
    options.pem_key_cert_pairs.push_back({key, certificate});
    return grpc::SslServerCredentials(options);
}

} // namespace

struct GrpcFront::State {
    void await_stream() {
        const auto stream = std::make_shared<ServerStream>(pump->loop());
        auto* queue = static_cast<grpc::ServerCompletionQueue*>(pump->queue());
        service.RequestAttach(&stream->context, &stream->call, queue, queue,
                              Transport::Pump::tag([this, stream](bool ok) {
                                  if (ok) {
                                      await_stream();
                                      stream->opened();
                                      on_stream(std::make_unique<Wire>(stream));
                                  }
                              }));
    }

    std::function<void(std::unique_ptr<Wire>)> on_stream;
    Service service;
    HealthService health;
    std::optional<Sweeper> sweeper;
    std::shared_ptr<Transport::Pump> pump;
    std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor;
    std::unique_ptr<grpc::Server> server;
};

GrpcFront::GrpcFront(EventLoop& loop, const std::string& certificate, const std::string& key,
                     std::chrono::milliseconds longest_silence, std::function<void(std::unique_ptr<Wire>)> on_stream)
    : state_(std::make_unique<State>()) {
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    for (const auto& [name, value] : common_channel_arguments()) {
        builder.AddChannelArgument(name, value);
    }
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 20'000);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 16);
    builder.SetMaxReceiveMessageSize(static_cast<int>(limits::request_bytes + 2 * limits::mebibyte));
    // Reflection is a synchronous service, and would take a thread for each of any number of callers.
    builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(4));
    builder.RegisterService(&state_->service);
    builder.RegisterService(&state_->health);
    state_->acceptor = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials(certificate, key));
    state_->pump = std::make_shared<Transport::Pump>(loop, builder.AddCompletionQueue());
    state_->server = builder.BuildAndStart();
    if (!state_->server) {
        throw std::runtime_error("gRPC did not start");
    }
    state_->on_stream = std::move(on_stream);
    state_->sweeper.emplace(loop, longest_silence);
    state_->pump->start();
    state_->health.start(static_cast<grpc::ServerCompletionQueue*>(state_->pump->queue()));
    constexpr int streams_per_turn = 32;
    for (int i = 0; i < streams_per_turn; ++i) {
        state_->await_stream();
    }
}

GrpcFront::~GrpcFront() {
    // Shutdown waits for every call to be released, which takes the completions that hold them.
    state_->pump->discard_completions();
    state_->server->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(200));
    state_->pump->stop();
}

void GrpcFront::report_not_serving() {
    state_->health.is_serving = false;
}

void GrpcFront::adopt(Descriptor connection) {
    const int on = 1;
    ::setsockopt(connection.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    state_->sweeper->watch(connection.get());
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
    parameters.fd = connection.release();
    // Newer gRPCs drop the connection unless this is some descriptor, though they only pass it along.
    parameters.listener_fd = parameters.fd;
    state_->acceptor->HandleNewConnection(&parameters);
}

} // namespace rdv::server
