// The server's end of one Attach stream: it sends the greeting, checks the Hello, and queues replies until they can be
// sent.
#pragma once

#include "rdv/v1/rdv.pb.h"
#include "server/core/effects.h"
#include "transport/wire.h"

namespace rdv::server {

struct Credentials {
    v1::Greeting greeting;
    std::string secret;
    std::chrono::milliseconds heartbeat{};
};

[[nodiscard]] Credentials credentials_of(const Uri& uri, const core::Settings& settings);

class Peer {
public:
    struct Handlers {
        /// Gets messages only once a Hello has been accepted.
        std::function<void(const v1::Upstream&)> received;
        /// May destroy the peer.
        Action ended;
    };

    Peer(EventLoop& loop, std::unique_ptr<Wire> wire, const Credentials& credentials, Handlers handlers);

    void deliver(const core::Delivery& delivery);
    /// Tells the client how often to send heartbeats.
    void welcome(std::chrono::milliseconds extension);
    void call_roll(std::uint64_t number);
    void notify(const std::string& notice);
    /// Ends the stream once what is queued has gone out, or after a short while. Takes no more input.
    void close(Ending ending);
    /// Sends the reason why this server does not serve along with the greeting, and closes. Call it right after
    /// construction.
    void reject(const std::string& why);

private:
    struct Outgoing {
        core::Body body;
        std::string suffix;
        std::vector<core::CallId> calls;
    };

    void receive(const std::string& bytes);
    void refuse_other_release(const v1::Upstream& first);
    v1::Downstream& control();
    void flush_soon();
    void flush();
    void send_next();

    std::unique_ptr<Wire> wire_;
    const Credentials& credentials_;
    Handlers handlers_;
    bool is_authenticated_ = false;
    std::optional<Ending> ending_;
    /// What the next message holds besides replies.
    std::optional<v1::Downstream> control_;
    std::vector<Outgoing> replies_;
    std::size_t backlog_bytes_ = 0;
    Timer flush_timer_;
    Timer deadline_;
};

} // namespace rdv::server
