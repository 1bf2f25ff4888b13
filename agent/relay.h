// The agent as librdvclient sees it: each connection to its socket is one lease on the link.
#pragma once

#include <list>

#include "agent/local_messages.h"
#include "transport/link.h"

namespace rdv {

class Relay {
public:
    Relay(Transport& transport, std::string uri, Descriptor listener);

    /// Serves until the last client has gone, and the server knows.
    void run();

private:
    struct Client {
        Client(EventLoop& loop, Descriptor socket) : channel(loop, std::move(socket)) {}

        Channel channel;
        RequestReader reader;
        std::uint64_t lease = 0;
        std::size_t open_calls = 0;
        std::string last_notice;
    };
    using Clients = std::list<Client>;

    void accept(Descriptor socket);
    void receive(Clients::iterator client, std::string_view bytes);
    void handle(Client& client, v1::Request request);
    static void refuse_other_release(Client& client, const v1::Request& request);
    void open_lease(Client& client, const v1::Request& request);
    void relay_reply(Client& client, std::uint64_t id, const v1::Reply& reply);
    static void tell(Client& client, const std::string& notice);
    void tell_all(const std::string& notice);
    [[nodiscard]] bool has_lost_client() const;
    void drop(Clients::iterator client);

    EventLoop& loop_;
    Link link_;
    Clients clients_;
    std::optional<Acceptor> acceptor_;
    /// Keeps the agent alive until its first client connects. It has a time limit, because the process that started the
    /// agent may have died since.
    Timer first_client_;
};

} // namespace rdv
