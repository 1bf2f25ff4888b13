// One Attach stream as messages of bytes on an EventLoop. gRPC stays behind this header.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "proto/uri.h"
#include "support/event_loop.h"

namespace rdv {

/// Why a stream ended. The schema gives the gRPC status of each.
struct Ending {
    enum class Kind { unavailable, denied, retired };
    Kind kind = Kind::unavailable;
    std::string text;
};

/// Destroying it cancels the stream. The rules for callbacks are those of event_loop.h.
class Wire {
public:
    /// Pieces are sent without being copied, so many streams can share one.
    using Piece = std::shared_ptr<const std::string>;
    struct Handlers {
        std::function<void(const std::string& message)> received;
        Action sent;
        std::function<void(const Ending&)> ended;
    };
    class Stream;

    explicit Wire(std::shared_ptr<Stream> stream) : stream_(std::move(stream)) {}
    Wire(const Wire&) = delete;
    Wire& operator=(const Wire&) = delete;
    ~Wire();

    /// The first call starts reading.
    void set_handlers(Handlers handlers);
    void set_reading(bool reading);

    /// Only one message can be in flight. The handler `sent` is called when it has been written.
    [[nodiscard]] bool can_send() const;
    void send(const std::vector<Piece>& message);
    /// Ends the stream. Only a server may call it, and only when can_send(). The handler `ended` is called afterwards.
    void finish(const Ending& ending);

private:
    std::shared_ptr<Stream> stream_;
};

/// gRPC's completion queue and its thread, which start with the first connection. It must outlive its wires.
class Transport {
public:
    class Pump;

    explicit Transport(EventLoop& loop) : loop_(loop) {}
    Transport(const Transport&) = delete;
    Transport& operator=(const Transport&) = delete;
    ~Transport();

    /// With a certificate, in PEM, it speaks TLS and trusts only that.
    [[nodiscard]] std::unique_ptr<Wire> connect(const Address& address, const std::string& certificate);
    [[nodiscard]] EventLoop& loop() const { return loop_; }

private:
    EventLoop& loop_;
    std::shared_ptr<Pump> pump_;
};

/// Makes it safe to exit while gRPC winds down, and keeps it from logging every failed handshake, unless GRPC_VERBOSITY
/// asks for its log. Call it before any thread, and before any use of OpenSSL.
void prepare_grpc();

} // namespace rdv
