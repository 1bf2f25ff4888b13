#include "transport/wire_grpc.h"

#include <absl/synchronization/mutex.h>
#include <arpa/inet.h>
#include <grpc/support/log.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>
#include <openssl/crypto.h>

#include "proto/limits.h"
#include "support/text.h"
#include "transport/tls.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace rdv {
namespace {

// gRPC orders the making of a tag before its completion, but ThreadSanitizer cannot see into gRPC.
#ifdef __SANITIZE_THREAD__
constexpr auto note_handed_over = __tsan_release;
constexpr auto note_taken_over = __tsan_acquire;
#else
void note_handed_over(void* /*tag*/) {}
void note_taken_over(void* /*tag*/) {}
#endif

grpc::Slice to_slice(const Wire::Piece& piece) {
    constexpr std::size_t cheaper_to_copy = 512;
    if (piece->size() <= cheaper_to_copy) {
        return {piece->data(), piece->size()};
    }
    return {const_cast<char*>(piece->data()), piece->size(),
            [](void* owner) { delete static_cast<Wire::Piece*>(owner); }, new Wire::Piece(piece)};
}

std::shared_ptr<grpc::Channel> make_channel(const Address& address, const std::string& certificate) {
    auto arguments = client_channel_arguments();
    // rdv dials again by itself. A channel that did so too, before it is dropped, would only add to the server's queue.
    arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 20'000);
    if (certificate.empty()) {
        return grpc::CreateCustomChannel(target_of(address), grpc::InsecureChannelCredentials(), arguments);
    }
    arguments.SetSslTargetNameOverride(certificate_name);
    return grpc::CreateCustomChannel(target_of(address), grpc::SslCredentials({.pem_root_certs = certificate}),
                                     arguments);
}

class ClientStream : public Wire::Stream {
public:
    void start(const std::shared_ptr<grpc::Channel>& channel, grpc::CompletionQueue* queue) {
        call_ = grpc::GenericStub(channel).PrepareCall(&context_, "/rdv.v1.Rendezvous/Attach", queue);
        call_->StartCall(then([this](bool ok) { ok ? opened() : input_ended(); }));
    }

private:
    void start_read(grpc::ByteBuffer* message, void* tag) override { call_->Read(message, tag); }
    void start_write(const grpc::ByteBuffer& message, void* tag) override { call_->Write(message, tag); }
    void input_ended() override {
        call_->Finish(&status_, then([this](bool) { end(status_); }));
    }
    void cancel() override { context_.TryCancel(); }

    grpc::ClientContext context_;
    std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
    grpc::Status status_;
};

} // namespace

std::vector<std::pair<const char*, int>> common_channel_arguments() {
    // rdv has its own heartbeats, so gRPC need not ping, and must not drop a quiet stream for too many pings.
    return {{GRPC_ARG_HTTP2_BDP_PROBE, 0},
            {GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0},
            {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, static_cast<int>(4 * limits::mebibyte)},
            {GRPC_ARG_HTTP2_MAX_FRAME_SIZE, static_cast<int>(limits::mebibyte)},
            {GRPC_ARG_ENABLE_CHANNELZ, 0}};
}

grpc::ChannelArguments client_channel_arguments() {
    grpc::ChannelArguments arguments;
    for (const auto& [name, value] : common_channel_arguments()) {
        arguments.SetInt(name, value);
    }
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    // Otherwise a new attempt would inherit the last one's connection, or its back-off.
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetMaxReceiveMessageSize(-1);
    return arguments;
}

std::string target_of(const Address& address) {
    in_addr parsed{};
    const bool is_ipv4 = ::inet_pton(AF_INET, address.host.c_str(), &parsed) == 1;
    return (address.is_ipv6() ? "ipv6:" : is_ipv4 ? "ipv4:" : "dns:///") + address.text();
}

std::string to_string(const grpc::ByteBuffer& buffer) {
    std::vector<grpc::Slice> slices;
    std::string bytes;
    if (buffer.Dump(&slices).ok()) {
        bytes.reserve(buffer.Length());
        for (const auto& slice : slices) {
            bytes.append(reinterpret_cast<const char*>(slice.begin()), slice.size());
        }
    }
    return bytes;
}

std::string last_clause(const std::string& message) {
    const auto colon = message.rfind(": ");
    return printable(colon == std::string::npos ? message : message.substr(colon + 2));
}

Transport::Pump::Completion* Transport::Pump::tag(Completion completion) {
    auto* made = new Completion(std::move(completion));
    note_handed_over(made);
    return made;
}

void Transport::Pump::start() {
    // Debian builds Abseil with this debugging aid on. It records every lock in one graph of all connections' mutexes.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    thread_ = std::thread([this, weak = weak_from_this()] {
        void* tag = nullptr;
        bool ok = false;
        while (queue_->Next(&tag, &ok)) {
            note_taken_over(tag);
            std::unique_ptr<Completion> completion(static_cast<Completion*>(tag));
            const std::lock_guard lock(mutex_);
            if (discarding_) {
                continue;
            }
            completed_.emplace_back(std::move(completion), ok);
            if (completed_.size() == 1) {
                loop_.post([weak] {
                    if (const auto pump = weak.lock()) {
                        pump->run_completed();
                    }
                });
            }
        }
    });
}

void Transport::Pump::run_completed() {
    Completed batch;
    {
        const std::lock_guard lock(mutex_);
        batch.swap(completed_);
    }
    for (const auto& [completion, ok] : batch) {
        (*completion)(ok);
    }
}

void Transport::Pump::discard_completions() {
    const std::lock_guard lock(mutex_);
    discarding_ = true;
    completed_.clear();
}

void Transport::Pump::stop() {
    discard_completions();
    queue_->Shutdown();
    thread_.join();
}

Transport::~Transport() {
    if (pump_) {
        pump_->stop();
    }
}

std::unique_ptr<Wire> Transport::connect(const Address& address, const std::string& certificate) {
    if (!pump_) {
        pump_ = std::make_shared<Pump>(loop_, std::make_unique<grpc::CompletionQueue>());
        pump_->start();
    }
    auto stream = std::make_shared<ClientStream>();
    stream->start(make_channel(address, certificate), pump_->queue());
    return std::make_unique<Wire>(std::move(stream));
}

Transport::Pump::Completion* Wire::Stream::then(Transport::Pump::Completion completion) {
    return Transport::Pump::tag([self = shared_from_this(), completion = std::move(completion)](bool ok) {
        if (!self->over_) {
            completion(ok);
        }
    });
}

void Wire::Stream::opened() {
    opened_ = true;
    read_next();
}

void Wire::Stream::read_next() {
    if (!opened_ || !handlers_ || !wants_input_ || reading_ || over_) {
        return;
    }
    reading_ = true;
    start_read(&incoming_, then([this](bool ok) {
        if (!ok) {
            input_ended();
            return;
        }
        const auto message = to_string(incoming_);
        incoming_.Clear();
        std::shared_ptr(handlers_)->received(message);
        reading_ = false;
        read_next();
    }));
}

void Wire::Stream::end(const grpc::Status& status) {
    over_ = true;
    const auto kind = status.error_code() == grpc::UNAUTHENTICATED ? Ending::Kind::denied
                      : status.error_code() == grpc::ABORTED       ? Ending::Kind::retired
                                                                   : Ending::Kind::unavailable;
    std::shared_ptr(handlers_)->ended({kind, last_clause(status.error_message())});
}

Wire::~Wire() {
    stream_->over_ = true;
    stream_->handlers_.reset();
    stream_->cancel();
}

void Wire::set_handlers(Handlers handlers) {
    stream_->handlers_ = std::make_shared<const Handlers>(std::move(handlers));
    stream_->read_next();
}

void Wire::set_reading(bool reading) {
    stream_->wants_input_ = reading;
    stream_->read_next();
}

bool Wire::can_send() const {
    return stream_->opened_ && !stream_->writing_ && !stream_->over_;
}

void Wire::send(const std::vector<Piece>& message) {
    std::vector<grpc::Slice> slices;
    std::ranges::transform(message, std::back_inserter(slices), to_slice);
    auto* stream = stream_.get();
    stream->writing_ = true;
    auto* tag = stream->then([stream](bool ok) {
        if (ok) {
            stream->writing_ = false;
            std::shared_ptr(stream->handlers_)->sent();
        } else {
            // The write has failed. A read will fail too, and gives the stream's final status.
            stream->wants_input_ = true;
            stream->read_next();
        }
    });
    stream->start_write({slices.data(), slices.size()}, tag);
}

void Wire::finish(const Ending& ending) {
    const auto code = ending.kind == Ending::Kind::denied    ? grpc::UNAUTHENTICATED
                      : ending.kind == Ending::Kind::retired ? grpc::ABORTED
                                                             : grpc::UNAVAILABLE;
    const grpc::Status status(code, ending.text);
    auto* stream = stream_.get();
    stream->writing_ = true;
    stream->start_finish(status, stream->then([stream, status](bool) { stream->end(status); }));
}

void prepare_grpc() {
    // gRPC's threads can outlast main, and would then free again what OpenSSL's exit handler has freed.
    ::OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
    // This variable is the only setting that all versions of gRPC have. Unset it again, so that children do not inherit
    // it.
    if (!environment("GRPC_VERBOSITY")) {
        ::setenv("GRPC_VERBOSITY", "NONE", 1);
        ::gpr_log_verbosity_init();
        ::unsetenv("GRPC_VERBOSITY");
    }
}

} // namespace rdv
