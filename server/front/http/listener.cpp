#include "server/front/http/listener.h"

#include <sstream>

#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/write.hpp>

namespace rdv::server::http {
namespace {

namespace beast = boost::beast::http;
using Parser = beast::request_parser<beast::empty_body>;

constexpr RequestListener::Limits http_limits{.connections = 64, .request_timeout = std::chrono::seconds(10)};
constexpr std::uint32_t largest_request = 16384;

/// The page may use its own script and style and ask its own server, and nothing else.
constexpr auto content_policy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
                                "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

std::string serialize(const Response& response, bool with_body) {
    beast::response_header<> header;
    header.result(response.status);
    header.set(beast::field::content_type, response.content_type);
    header.set(beast::field::content_length, std::to_string(response.body.size()));
    header.set(beast::field::connection, "close");
    header.set(beast::field::cache_control, "no-store");
    header.set(beast::field::allow, "GET, HEAD");
    header.set("Content-Security-Policy", content_policy);
    header.set("X-Content-Type-Options", "nosniff");
    if (header.result() == beast::status::unauthorized) {
        header.set(beast::field::www_authenticate, "Bearer realm=\"rdv\"");
    }
    std::ostringstream text;
    text << header;
    return with_body ? text.str() + response.body : text.str();
}

/// Nothing while the request's header is incomplete. A body is never read.
std::optional<std::string> respond(const std::string& bytes, const Handler& handler) {
    Parser parser;
    parser.header_limit(largest_request);
    boost::beast::error_code error;
    parser.put(boost::asio::buffer(bytes), error);
    if (error == beast::error::need_more) {
        return std::nullopt;
    }
    if (error == beast::error::header_limit) {
        return serialize({431, "the request's header is too large\n"}, true);
    }
    if (error) {
        return serialize({400, "this port speaks plain HTTP, and the request is not that\n"}, true);
    }
    const auto& request = parser.get();
    if (request.method() != beast::verb::get && request.method() != beast::verb::head) {
        return serialize({405, "this server is read-only: use GET\n"}, true);
    }
    const auto path = request.target().substr(0, request.target().find('?'));
    return serialize(handler({std::string(path), std::string(request[beast::field::authorization])}),
                     request.method() == beast::verb::get);
}

} // namespace

Listener::Listener(EventLoop& loop, Descriptor socket, Handler handler)
    : handler_(std::move(handler)),
      requests_(loop, std::move(socket), http_limits, std::bind_front(&Listener::serve, this)) {}

bool Listener::serve(RequestListener::Id connection, const std::string& bytes) {
    auto response = respond(bytes, handler_);
    if (response) {
        requests_.answer(connection, std::move(*response));
    }
    return response.has_value();
}

} // namespace rdv::server::http
