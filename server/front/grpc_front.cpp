#include "server/front/grpc_front.h"

#include <grpc/grpc_security_constants.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "proto/limits.h"
#include "rdv/v1/rdv.grpc.pb.h"
#include "server/front/handshake_queue.h"
#include "server/front/health_service.h"
#include "transport/wire_grpc.h"

namespace rdv::server {
/// Attach passes raw bytes, so that a reply for thousands of clients is serialized only once.
using Service = v1::Rendezvous::WithRawMethod_Attach<v1::Rendezvous::Service>;

class ServerStream : public Wire::Stream {
public:
    using Stream::opened;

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

namespace {

using GrpcAcceptor = grpc::experimental::ExternalConnectionAcceptor;

/// The first byte of a TLS handshake. HTTP/2 without TLS begins with a 'P'.
constexpr char tls_handshake = 22;

std::shared_ptr<grpc::ServerCredentials> tls_credentials(const Certificate& certificate) {
    grpc::SslServerCredentialsOptions options;
    options.pem_key_cert_pairs.push_back({certificate.key_pem, certificate.pem()});
    return grpc::SslServerCredentials(options);
}

bool came_over_tls(const grpc::ServerContext& context) {
    const auto security = context.auth_context();
    return security && security->FindPropertyValues(GRPC_TRANSPORT_SECURITY_TYPE_PROPERTY_NAME) ==
                           std::vector<grpc::string_ref>{GRPC_SSL_TRANSPORT_SECURITY_TYPE};
}

grpc::ByteBuffer to_buffer(const v1::Downstream& message) {
    const grpc::Slice bytes(message.SerializeAsString());
    return {&bytes, 1};
}

/// Sends the greeting with a refusal, repeats that as a notice, and ends the stream without reading from it.
///
/// A client that does not know Greeting.refusal shows the notice, and gives up at UNAUTHENTICATED. A notice in the
/// greeting's own message would make it try again for ever, as it does with a standby. Such a client answers a greeting
/// with its secret, so the greeting is held back until it can leave in one packet with the end of the stream. The
/// headers go first, since they would take a held message with them.
void refuse_without_tls(const std::shared_ptr<ServerStream>& stream, const v1::Greeting& greeting) {
    static constexpr auto why =
        "this server, of rdv " RDV_VERSION ", takes calls only over TLS, and refuses any secret "
        "without it. Release 0.1 of rdv has no TLS by default; use the rdv and librdvclient that "
        "came with the server";
    const auto finish = [stream](bool ok) {
        if (ok) {
            v1::Downstream last;
            last.set_notice(why);
            stream->call.WriteAndFinish(to_buffer(last), {}, {grpc::UNAUTHENTICATED, why},
                                        Transport::Pump::tag([stream](bool) {}));
        }
    };
    v1::Downstream first;
    *first.mutable_greeting() = greeting;
    first.mutable_greeting()->set_refusal(why);
    stream->call.SendInitialMetadata(Transport::Pump::tag([stream, first, finish](bool ok) {
        if (ok) {
            stream->call.Write(to_buffer(first), grpc::WriteOptions().set_buffer_hint(), Transport::Pump::tag(finish));
        }
    }));
}

} // namespace

struct GrpcFront::State {
    void await_stream() {
        const auto stream = std::make_shared<ServerStream>();
        auto* queue = static_cast<grpc::ServerCompletionQueue*>(pump->queue());
        service.RequestAttach(&stream->context, &stream->call, queue, queue,
                              Transport::Pump::tag([this, stream](bool ok) {
                                  if (ok) {
                                      await_stream();
                                      handshakes->finish(stream->context.peer());
                                      accept(stream);
                                  }
                              }));
    }

    void accept(const std::shared_ptr<ServerStream>& stream) const {
        if (came_over_tls(stream->context)) {
            stream->opened();
            on_stream(std::make_unique<Wire>(stream));
        } else {
            refuse_without_tls(stream, greeting);
        }
    }

    void hand_over(Descriptor connection, char first) const {
        const int on = 1;
        ::setsockopt(connection.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        GrpcAcceptor::NewConnectionParameters parameters;
        parameters.fd = connection.release();
        // Newer gRPCs drop the connection unless this is some descriptor, though they only pass it along.
        parameters.listener_fd = parameters.fd;
        (first == tls_handshake || !without_tls ? with_tls : without_tls)->HandleNewConnection(&parameters);
    }

    std::function<void(std::unique_ptr<Wire>)> on_stream;
    v1::Greeting greeting;
    Service service;
    HealthService health;
    std::optional<IdleReaper> idle_reaper;
    std::shared_ptr<Transport::Pump> pump;
    std::optional<HandshakeQueue> handshakes;
    std::unique_ptr<GrpcAcceptor> with_tls;
    std::unique_ptr<GrpcAcceptor> without_tls;
    std::unique_ptr<grpc::Server> server;
};

GrpcFront::GrpcFront(EventLoop& loop, const Certificate& certificate, bool requires_tls, const v1::Greeting& greeting,
                     IdleReaper::Limit longest_silence, std::function<void(std::unique_ptr<Wire>)> on_stream)
    : state_(std::make_unique<State>()) {
    release_idle_tls_buffers();
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    for (const auto& [name, value] : common_channel_arguments()) {
        builder.AddChannelArgument(name, value);
    }
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 20'000);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 16);
    builder.SetMaxReceiveMessageSize(static_cast<int>(limits::request_bytes + 2 * limits::mebibyte));
    // Reflection is a synchronous service. Without a quota it would start a thread for each concurrent request.
    builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(4));
    builder.RegisterService(&state_->service);
    builder.RegisterService(&state_->health);
    const auto add_acceptor = [&](std::shared_ptr<grpc::ServerCredentials> credentials) {
        return builder.experimental().AddExternalConnectionAcceptor(
            grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, std::move(credentials));
    };
    state_->with_tls = add_acceptor(tls_credentials(certificate));
    if (!requires_tls) {
        state_->without_tls = add_acceptor(grpc::InsecureServerCredentials());
    }
    state_->pump = std::make_shared<Transport::Pump>(loop, builder.AddCompletionQueue());
    state_->server = builder.BuildAndStart();
    if (!state_->server) {
        throw std::runtime_error("gRPC did not start");
    }
    state_->greeting = greeting;
    state_->on_stream = std::move(on_stream);
    state_->idle_reaper.emplace(loop, std::move(longest_silence));
    state_->handshakes.emplace(
        loop, [this](Descriptor connection, char first) { state_->hand_over(std::move(connection), first); });
    state_->pump->start();
    state_->health.start(static_cast<grpc::ServerCompletionQueue*>(state_->pump->queue()));
    constexpr int streams_per_turn = 32;
    for (int i = 0; i < streams_per_turn; ++i) {
        state_->await_stream();
    }
}

GrpcFront::~GrpcFront() {
    // Shutdown waits until every call is released, and pending completions hold calls, so discard those first.
    state_->pump->discard_completions();
    state_->server->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(200));
    state_->pump->stop();
}

void GrpcFront::report_not_serving() {
    state_->health.is_serving = false;
}

void GrpcFront::adopt(Descriptor connection) {
    state_->idle_reaper->watch(connection.get());
    state_->handshakes->add(std::move(connection));
}

} // namespace rdv::server
