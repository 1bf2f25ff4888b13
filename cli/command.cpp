#include "cli/command.h"

#include <csignal>

#include <fmt/core.h>
#include <unistd.h>

#include "cli/options/values.h"
#include "status/failure.h"
#include "support/text.h"
#include "transport/client.h"

namespace rdv::cli {

void ServerOptions::add_to(CommandLine& command) {
    command.option("--uri", "URI", uri_, "The server's URI, or the file that holds it (default: RDV_URI)");
    command.option("--timeout", "TIME", timeout_, "Give up after waiting this long (default: RDV_TIMEOUT)");
}

std::string ServerOptions::named_uri() const {
    return uri_.value_or(environment("RDV_URI").value_or(""));
}

std::string ServerOptions::uri() const {
    if (has_uri()) {
        return named_uri();
    }
    std::error_code ignored;
    const auto file = default_uri_file().value_or("");
    if (!std::filesystem::exists(file, ignored)) {
        throw std::runtime_error(
            "RDV_URI is not set; start `rdv-server --report-uri FILE`, then set RDV_URI to that "
            "file's path or pass --uri FILE. `rdv submit` needs neither, and starts its own server");
    }
    return file;
}

bool ServerOptions::has_uri() const {
    return uri_ || environment("RDV_URI");
}

std::uint64_t ServerOptions::timeout_ms(std::chrono::milliseconds otherwise) const {
    const auto text = timeout_ ? timeout_ : environment("RDV_TIMEOUT");
    if (!text) {
        return static_cast<std::uint64_t>(otherwise.count());
    }
    const auto timeout = checked_duration(*text, timeout_ ? "--timeout" : "RDV_TIMEOUT");
    // On the wire, 0 means no limit.
    return static_cast<std::uint64_t>(std::max<std::int64_t>(timeout.count(), 1));
}

std::optional<std::string> ServerOptions::timeout_seconds() const {
    const auto limit = timeout_ms();
    return limit == 0 ? std::nullopt : std::optional(fmt::format("{}.{:03}", limit / 1000, limit % 1000));
}

std::optional<std::filesystem::path> default_uri_file() {
    const auto home = environment("HOME");
    return home ? std::optional(std::filesystem::absolute(*home) / ".rdv/uri") : std::nullopt;
}

v1::Reply expect_success(v1::Reply reply) {
    if (reply.has_error()) {
        throw std::runtime_error(reply.error().message());
    }
    return reply;
}

v1::Reply call_server(const ServerOptions& server, v1::Request request, std::chrono::milliseconds default_timeout) {
    request.set_timeout_ms(server.timeout_ms(default_timeout));
    request.set_report_progress(true);
    EventLoop loop;
    // A step follows the question for its hosts, and finds the agent there.
    auto link = request.has_await_hosts() ? ServerLink(loop, server.uri(), ServerLink::ThroughAgent{})
                                          : ServerLink(loop, server.uri());
    Lease lease(link);
    std::optional<v1::Reply> reply;
    lease.send(std::move(request), [&](const v1::Reply& answer) { reply = answer; });

    int caught = 0;
    {
        // Catch the signal in order to close the lease, which tells the other clients at once. If the signal killed
        // this process, they would learn of it only later.
        const SignalWatch signals(loop, {SIGINT, SIGTERM}, [&](int signal) { caught = signal; });
        loop.run_until([&] { return reply || caught != 0; });
    }
    lease.close();
    link.drain();
    if (!reply) {
        std::raise(caught);
        throw std::runtime_error("interrupted");
    }
    return expect_success(std::move(*reply));
}

const std::string& checked_name(const std::string& text, const std::string& what) {
    if (text.empty() || !is_utf8(text)) {
        throw UsageError(fmt::format("{} must be text in UTF-8 and not empty, but is {}", what, in_quotes(text)));
    }
    return text;
}

std::chrono::milliseconds checked_duration(const std::string& text, const std::string& what) {
    return std::chrono::milliseconds(Value{what, text}.milliseconds());
}

void print(std::string_view text) {
    if (write_all(STDOUT_FILENO, text)) {
        return;
    }
    if (errno == EPIPE) {
        // The reader has closed the pipe, as `head` does. Die of SIGPIPE without a message, like any other filter.
        std::signal(SIGPIPE, SIG_DFL);
        std::raise(SIGPIPE);
    }
    throw_errno("cannot write the result");
}

} // namespace rdv::cli
