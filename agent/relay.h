// The agent: it carries the leases and calls of the clients that connect to its socket on one link to the server.
// The library has one lease on each connection, and a command any number.
#pragma once

#include <list>

#include "agent/local_messages.h"
#include "transport/link.h"

namespace rdv {

class Relay {
public:
    Relay(Transport& transport, std::string uri, Descriptor listener, Clientele clientele);

    /// Serves until the last client has gone, and the server knows.
    void run();

private:
    struct Client {
        Client(EventLoop& loop, Descriptor socket, Clientele clientele)
            : channel(loop, std::move(socket)), reader(clientele) {}

        Channel channel;
        RequestReader reader;
        std::set<std::uint64_t> leases;
        std::size_t open_calls = 0;
        std::string last_notice;
    };
    using Clients = std::list<Client>;

    void accept(Descriptor socket);
    void receive(Clients::iterator client, std::string_view bytes);
    void handle(Client& client, v1::Request request);
    void refuse_other_release(Client& client, const v1::Request& request) const;
    void open_lease(Client& client, const v1::Request& request);
    void relay_reply(Client& client, std::uint64_t lease, std::uint64_t id, const v1::Reply& reply);
    void tell(Client& client, const std::string& notice) const;
    void tell_all(const std::string& notice);
    [[nodiscard]] bool has_lost_client() const;
    void drop(Clients::iterator client);

    EventLoop& loop_;
    const Clientele clientele_;
    Link link_;
    Clients clients_;
    bool has_relayed_reply_ = false;
    std::optional<Acceptor> acceptor_;
    /// Keeps the agent alive while it has no client. It waits only so long for the first, because the process that
    /// started the agent may have died since.
    Timer next_client_;
};

} // namespace rdv
