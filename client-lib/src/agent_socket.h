// Finds this job's agent on this host, or starts one.
#pragma once

#include <string>
#include <string_view>

#include "support/system.h"

namespace rdv::client {

/// A connection to the agent. A forked child finds it closed, so it cannot keep a dead parent's lease alive.
class AgentSocket {
public:
    AgentSocket();
    AgentSocket(const AgentSocket&) = delete;
    AgentSocket& operator=(const AgentSocket&) = delete;
    ~AgentSocket();

    void connect(const std::string& uri);
    void close();
    [[nodiscard]] bool is_open() const { return static_cast<bool>(socket_); }

    /// Reports no failure itself; receive() then returns false.
    void send(std::string_view bytes) const;
    /// Waits for more bytes and appends them. False once the connection has ended.
    [[nodiscard]] bool receive(std::string& bytes) const;
    /// Ends the connection, and with it a receive() on another thread.
    void hang_up() const;

private:
    Descriptor socket_;
};

} // namespace rdv::client
