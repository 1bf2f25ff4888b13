#include <algorithm>

#include <fmt/core.h>

#include "cli/doctor/doctor.h"
#include "support/text.h"
#include "transport/autostart.h"
#include "transport/blocking_client.h"
#include "transport/dial.h"

namespace rdv::doctor {
namespace {

namespace fs = std::filesystem;
using std::chrono::milliseconds;

/// This is the longest that any client waits for one address.
constexpr milliseconds address_timeout{8000};

void no_server(Report& report, const std::string& topic, const std::string& text, bool can_autostart) {
    if (can_autostart && Autostart::is_enabled()) {
        report.warn(topic, text + "; RDV_AUTOSTART is set, so the first job will start a server");
    } else {
        report.fail(topic, text + "; start one with `rdv-server --report-uri FILE --daemonize`, or if it runs, look "
                                  "at its log and at --interface");
    }
}

std::optional<Uri> read_uri_file(Report& report, const std::string& path) {
    refresh_folder_of(path);
    const auto content = read_file(path, Uri::largest_file);
    if (!content) {
        no_server(report, "URI", fmt::format("no server has written {}", in_quotes(path)), true);
        return std::nullopt;
    }
    try {
        auto uri = parse_uri(*content);
        if ((fs::status(path).permissions() & (fs::perms::group_read | fs::perms::others_read)) != fs::perms::none) {
            report.warn("URI", fmt::format("others may read the secret in {}; chmod 600 it", in_quotes(path)));
        } else {
            report.ok("URI", "read from " + in_quotes(path));
        }
        return uri;
    } catch (const UriError& error) {
        report.fail("URI", fmt::format("cannot use the file {}: {}", in_quotes(path), error.what()));
        return std::nullopt;
    }
}

/// Tries all at once. Returns whether any leads to the server.
bool check_addresses(Report& report, const Uri& uri, milliseconds timeout) {
    EventLoop loop;
    Transport transport(loop);
    std::vector<Dial::Result> results(uri.addresses.size());
    std::vector<std::unique_ptr<Dial>> dials;
    std::size_t answered = 0;
    for (std::size_t i = 0; i < results.size(); ++i) {
        auto single = uri;
        single.addresses = {uri.addresses[i]};
        dials.push_back(std::make_unique<Dial>(transport, single, timeout, [&, i](Dial::Result result) {
            results[i] = std::move(result);
            dials[i].reset();
            ++answered;
        }));
    }
    loop.run_until([&] { return answered == results.size(); });
    for (const auto& [wire, address, greeting, trouble, refusal, is_authentic] : results) {
        if (wire) {
            report.ok("address", fmt::format("{}: the server on {}, pid {}, over TLS", address.text(), greeting.host(),
                                             greeting.pid()));
        } else if (refusal) {
            report.fail(refusal->code() == v1::Error::DENIED ? "secret" : "release", refusal->message());
        } else {
            report.warn("address", trouble);
        }
    }
    return std::ranges::any_of(results, [](const Dial::Result& result) { return result.wire != nullptr; });
}

void check_secret(Report& report, const Uri& uri, milliseconds timeout) {
    const auto reply = BlockingClient(uri.text(), static_cast<std::uint64_t>(timeout.count())).status("");
    if (reply.has_error()) {
        report.fail("secret", reply.error().message());
    } else {
        report.ok("secret", "the server accepts it");
    }
}

} // namespace

void check_server(Report& report, const std::string& source, milliseconds timeout) {
    const auto [literal, path] = parse_uri_source(source);
    if (literal) {
        report.ok("URI", "given in full");
    }
    const auto uri = literal ? literal : read_uri_file(report, path);
    if (!uri) {
        return;
    }
    if (!check_addresses(report, *uri, std::min(timeout, address_timeout))) {
        no_server(report, "server", "no address leads to the server from this host", !literal);
        return;
    }
    if (std::ranges::all_of(uri->addresses, &Address::is_loopback)) {
        report.warn("address", "only loopback is advertised, which jobs on other hosts cannot reach; see --listen");
    }
    check_secret(report, *uri, timeout);
}

} // namespace rdv::doctor
