// HTTP, one GET or HEAD a connection. Anyone may connect, so connections, their time and the size of
// a request are all bounded.
#pragma once

#include "server/front/request_listener.h"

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

private:
    bool serve(RequestListener::Id connection, const std::string& bytes);

    Handler handler_;
    RequestListener requests_;
};

} // namespace rdv::server::http
