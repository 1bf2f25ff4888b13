// HTTP, one GET or HEAD a connection. Anyone may connect, so connections, their time and the size of
// a request are all bounded.
#pragma once

#include <map>

#include "support/event_loop.h"

namespace rdv::server::http {

struct Request {
    /// Without its query.
    std::string path;
    std::string authorization;
};

struct Response {
    unsigned status = 0;
    std::string body;
    std::string content_type = "text/plain; charset=utf-8";
};

using Handler = std::function<Response(const Request&)>;

class Listener {
public:
    Listener(EventLoop& loop, Descriptor socket, Handler handler);
    ~Listener();

private:
    struct Caller;

    void accept(Descriptor socket);
    void receive(Caller& caller, std::string_view bytes);

    EventLoop& loop_;
    Handler handler_;
    /// Oldest first.
    std::map<std::uint64_t, std::unique_ptr<Caller>> callers_;
    std::uint64_t last_id_ = 0;
    Acceptor acceptor_;
};

} // namespace rdv::server::http
