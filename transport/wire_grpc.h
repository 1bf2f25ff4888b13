// The gRPC side of wire.h, for the few files that speak gRPC themselves.
#pragma once

#include <mutex>
#include <thread>

#include <grpcpp/completion_queue.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/channel_arguments.h>

#include "transport/wire.h"

namespace rdv {

/// A thread that waits on a completion queue and posts the completions to the event loop. gRPC's callback API is not
/// used, because its idle threads sleep, which adds latency.
class Transport::Pump : public std::enable_shared_from_this<Pump> {
public:
    using Completion = std::function<void(bool ok)>;

    Pump(EventLoop& loop, std::unique_ptr<grpc::CompletionQueue> queue) : loop_(loop), queue_(std::move(queue)) {}

    void start();
    /// From now on completions are dropped instead of run.
    void discard_completions();
    /// Every operation must have been cancelled. No completion runs afterwards.
    void stop();

    [[nodiscard]] static Completion* tag(Completion completion);
    [[nodiscard]] grpc::CompletionQueue* queue() const { return queue_.get(); }

private:
    using Completed = std::vector<std::pair<std::unique_ptr<Completion>, bool>>;

    void run_completed();

    EventLoop& loop_;
    std::unique_ptr<grpc::CompletionQueue> queue_;
    std::thread thread_;
    std::mutex mutex_;
    Completed completed_;
    bool discarding_ = false;
};

/// Lives until its Wire is gone and its last operation has completed.
class Wire::Stream : public std::enable_shared_from_this<Stream> {
public:
    virtual ~Stream() = default;

protected:
    friend class Wire;

    virtual void start_read(grpc::ByteBuffer* message, void* tag) = 0;
    virtual void start_write(const grpc::ByteBuffer& message, void* tag) = 0;
    virtual void start_finish(const grpc::Status& /*status*/, void* /*tag*/) {}
    /// Called when a read has failed. It must call end(), now or later.
    virtual void input_ended() = 0;
    virtual void cancel() = 0;

    /// The completion is skipped if the Wire has gone or the stream has ended.
    [[nodiscard]] Transport::Pump::Completion* then(Transport::Pump::Completion completion);
    /// Call this once the stream is open, so that reading begins.
    void opened();
    void end(const grpc::Status& status);

private:
    void read_next();

    std::shared_ptr<const Handlers> handlers_;
    grpc::ByteBuffer incoming_;
    bool opened_ = false;
    bool wants_input_ = true;
    bool reading_ = false;
    bool writing_ = false;
    bool over_ = false;
};

/// Settings that both ends share, as gRPC channel arguments.
[[nodiscard]] std::vector<std::pair<const char*, int>> common_channel_arguments();
[[nodiscard]] grpc::ChannelArguments client_channel_arguments();

/// A numeric address skips gRPC's resolver.
[[nodiscard]] std::string target_of(const Address& address);
[[nodiscard]] std::string to_string(const grpc::ByteBuffer& buffer);
/// Returns the text after the last colon, which is where gRPC puts the cause of a failure.
[[nodiscard]] std::string last_clause(const std::string& message);

} // namespace rdv
