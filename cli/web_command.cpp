// `rdv web`: the page and the metrics of any server, on this host's loopback.
#include <csignal>

#include <fmt/core.h>

#include "cli/command.h"
#include "server/front/http/site.h"
#include "server/network.h"
#include "support/text.h"
#include "transport/blocking_client.h"

namespace rdv::cli {
namespace {

using namespace std::chrono_literals;

/// The page gives up on an answer after 10 s.
constexpr std::uint64_t page_timeout_ms = 5000;
/// The connection is closed after this long without a request, which is longer than the page's longest pause.
constexpr auto idle_connection_time = 15s;

struct WebOptions {
    ServerOptions server;
    std::optional<std::int64_t> port;
    bool token = false;
};

std::string secret_of(const std::string& uri) {
    const auto source = parse_uri_source(uri);
    if (source.literal) {
        return source.literal->secret;
    }
    const auto content = read_file(source.path, Uri::largest_file);
    if (!content) {
        throw std::runtime_error(
            fmt::format("there is no URI file {}; start the server first", in_quotes(source.path)));
    }
    return parse_uri(*content).secret;
}

/// It stays connected to the server only while somebody looks at the page, so that an idle server can still exit.
class StatusOnDemand {
public:
    StatusOnDemand(EventLoop& loop, const ServerOptions& server) : server_(server), idle_(loop) {}

    v1::Status status() {
        if (!client_) {
            client_.emplace(server_.uri(), page_timeout_ms);
        }
        auto reply = client_->status("");
        if (reply.has_error()) {
            client_.reset();
        }
        idle_.start(idle_connection_time, [this] { client_.reset(); });
        return expect_success(std::move(reply)).status();
    }

private:
    const ServerOptions& server_;
    std::optional<BlockingClient> client_;
    Timer idle_;
};

int serve_page(const WebOptions& options) {
    if (options.token) {
        print(server::http::read_only_token(secret_of(options.server.uri())) + "\n");
        return 0;
    }
    auto socket = server::listen_on({"127.0.0.1", static_cast<std::uint16_t>(options.port.value_or(0))});
    v1::Request trial;
    trial.mutable_get_status()->set_group("rdv/");
    call_server(options.server, trial, query_timeout);
    const auto secret = secret_of(options.server.uri());

    EventLoop loop;
    StatusOnDemand source(loop, options.server);
    const server::http::Listener listener(loop, std::move(socket.socket),
                                          server::http::make_site(secret, [&] { return source.status(); }));
    bool is_over = false;
    const SignalWatch signals(loop, {SIGINT, SIGTERM}, [&](int) { is_over = true; });
    print(fmt::format("http://{}/#{}\n", socket.address.text(), server::http::read_only_token(secret)));
    tell_user(fmt::format("serving until Ctrl-C; from another machine, first run `ssh -L {0}:127.0.0.1:{0} {1}`",
                          socket.address.port, host_name()));
    loop.run_until([&] { return is_over; });
    return 0;
}

} // namespace

void add_web_command(CommandLine& rdv) {
    const auto options = std::make_shared<WebOptions>();
    auto& command = rdv.subcommand("web", "Serve the live page and the metrics on this host's loopback");
    command.number("--port", "PORT", options->port, 0, UINT16_MAX, "The port (default: a free one)");
    command.flag("--token", options->token, "Only print the read-only token for the page and the metrics");
    options->server.add_to(command);
    command.examples({"rdv web", "rdv web --token > prometheus.token"});
    command.action([options] { return serve_page(*options); });
}

} // namespace rdv::cli
