// The connections of a port at which anyone may call, with one request and one answer each.
// Their number and their time are bounded.
#pragma once

#include <map>

#include "support/event_loop.h"

namespace rdv::server {

class Callers {
public:
    using Id = std::uint64_t;
    struct Limits {
        std::size_t callers;
        std::chrono::seconds time_to_ask;
    };
    /// Gets all that the caller has sent so far, and returns whether that is enough. It must bound the size.
    using OnBytes = std::function<bool(Id, const std::string&)>;

    Callers(EventLoop& loop, Descriptor listener, Limits limits, OnBytes on_bytes);

    /// These do nothing if the caller has gone.
    void answer(Id id, std::string bytes);
    void drop(Id id) { callers_.erase(id); }

private:
    struct Caller {
        Caller(EventLoop& loop, Descriptor socket) : channel(loop, std::move(socket)), deadline(loop) {}

        Channel channel;
        Timer deadline;
        std::string bytes;
        bool has_asked = false;
    };

    void accept(Descriptor socket);
    void receive(Id id, std::string_view bytes);

    EventLoop& loop_;
    Limits limits_;
    OnBytes on_bytes_;
    /// Oldest first.
    std::map<Id, Caller> callers_;
    Id last_id_ = 0;
    Acceptor acceptor_;
};

} // namespace rdv::server
