// Accepts connections that carry one request and one answer each, for HTTP and hydra. Anyone may connect, so both the
// number of connections and their lifetime are limited.
#pragma once

#include <map>

#include "support/event_loop.h"

namespace rdv::server {

class RequestListener {
public:
    using Id = std::uint64_t;
    struct Limits {
        std::size_t connections;
        std::chrono::seconds request_timeout;
    };
    /// Gets all that the client has sent so far, and returns whether that is a whole request. It must limit the
    /// request's size.
    using OnBytes = std::function<bool(Id, const std::string&)>;

    RequestListener(EventLoop& loop, Descriptor listener, Limits limits, OnBytes on_bytes);

    /// These do nothing if the connection has closed.
    void answer(Id id, std::string bytes);
    void drop(Id id) { clients_.erase(id); }

private:
    struct Client {
        Client(EventLoop& loop, Descriptor socket) : channel(loop, std::move(socket)), deadline(loop) {}

        Channel channel;
        Timer deadline;
        std::string bytes;
        bool has_request = false;
    };

    void accept(Descriptor socket);
    void receive(Id id, std::string_view bytes);

    EventLoop& loop_;
    Limits limits_;
    OnBytes on_bytes_;
    /// Oldest first.
    std::map<Id, Client> clients_;
    Id last_id_ = 0;
    Acceptor acceptor_;
};

} // namespace rdv::server
