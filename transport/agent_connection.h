// Reaches the server through an agent that the commands of one session share, as ssh's commands share a master
// connection. A command then starts no gRPC and needs no TLS handshake.
//
// The agent is only a short cut. If none can be had, or it ends, this goes on as the ServerConnection that it is.
#pragma once

#include "transport/server_connection.h"

namespace rdv {

class AgentConnection : public ServerConnection {
public:
    using ServerConnection::ServerConnection;

    void connect() override;
    [[nodiscard]] bool is_open() const override { return agent_ || ServerConnection::is_open(); }
    void send(const v1::Request& request) override;

private:
    void dial(const Uri& uri) override;
    void receive_from_agent(std::string_view bytes);

    bool has_tried_agent_ = false;
    std::optional<Channel> agent_;
    std::string unread_;
};

} // namespace rdv
