#include "server/options.h"

#include <filesystem>

#include <fmt/core.h>
#include <unistd.h>

#include "support/duration.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::server {
namespace {

using Text = std::optional<std::string>;

constexpr std::uint16_t hydra_port = 6392;
constexpr std::uint16_t etcd_port = 2379;
constexpr auto autostart_idle_exit = std::chrono::minutes(1);

/// The flags as typed, where they need checking or depend on each other.
struct RawFlags {
    Options options;
    Text report_uri, state, listen, port_range, hydra_listen, http, log_file;
    Text lease, resume_grace, death_after, idle_exit;
    std::vector<std::string> advertise;
    etcd::Settings etcd;
    std::optional<std::int64_t> memory_mib;
    bool no_daemonize = false;
};

Address to_address(const std::string& flag, const std::string& text, std::uint16_t default_port) {
    // ":7000", "*:7000" and "7000" are every interface.
    const auto port = parse_integer(text.substr(text.starts_with("*:") ? 2 : text.starts_with(':') ? 1 : 0));
    if (port && *port >= 0 && *port <= UINT16_MAX && flag != "--advertise") {
        return {"", static_cast<std::uint16_t>(*port)};
    }
    const auto address = parse_address(text, default_port);
    if (!address || port) {
        throw UsageError(
            fmt::format("{} takes ADDR:PORT, such as 10.0.0.1:7000 or [fd00::1]:7000, not {}", flag, in_quotes(text)));
    }
    return *address;
}

std::optional<core::Duration> to_duration(const std::string& flag, const Text& text) {
    if (!text) {
        return std::nullopt;
    }
    const auto duration = parse_duration(*text);
    if (!duration) {
        throw UsageError(why_no_duration(flag, *text));
    }
    if (*duration < std::chrono::milliseconds(100) || *duration > std::chrono::days(30)) {
        throw UsageError(
            fmt::format("{} takes a number of seconds, from 0.1 to 30 days, not {}", flag, in_quotes(*text)));
    }
    return duration;
}

PortRange to_port_range(const std::string& source, const std::string& text) {
    const auto ends = split(trim(text), text.find(':') != std::string::npos ? ':' : '-');
    const auto low = parse_integer(trim(ends.front())).value_or(0);
    const auto high = parse_integer(trim(ends.back())).value_or(0);
    if (ends.size() > 2 || low < 1 || low > high || high > UINT16_MAX) {
        throw UsageError(fmt::format("{} takes LOW-HIGH, such as 7000-7100, not {}", source, in_quotes(text)));
    }
    return {static_cast<std::uint16_t>(low), static_cast<std::uint16_t>(high)};
}

void choose_files(const RawFlags& flags, Options& options) {
    const auto report = flags.report_uri.value_or("-");
    if (report == "-" || report == "/dev/stdout" || report == "+" || report == "/dev/stderr") {
        options.uri_descriptor = report == "-" || report == "/dev/stdout" ? STDOUT_FILENO : STDERR_FILENO;
    } else {
        options.uri_file = without_file_scheme(report);
        if (options.uri_file.empty() || std::filesystem::is_directory(options.uri_file)) {
            throw UsageError(fmt::format("--report-uri takes the name of a file, not {}", in_quotes(report)));
        }
    }
    if (flags.state == "") {
        throw UsageError("--state is empty; give it a path, or `none` to keep no state");
    }
    const bool is_file = !options.uri_file.empty() && !std::filesystem::is_other(options.uri_file);
    const auto beside_uri = [&](const char* suffix) { return is_file ? options.uri_file + suffix : ""; };
    options.state = flags.state == "none" ? "" : flags.state.value_or(beside_uri(".state"));
    options.log_file = flags.log_file.value_or(options.daemonize ? beside_uri(".log") : "");
    if (is_file && !options.state.empty() &&
        std::filesystem::weakly_canonical(std::filesystem::absolute(options.state)) ==
            std::filesystem::weakly_canonical(std::filesystem::absolute(options.uri_file))) {
        throw UsageError("--state and --report-uri must be different files");
    }
    if (options.autostart && (!is_file || options.state.empty())) {
        throw UsageError("--autostart needs a URI file and a state");
    }
    if (options.revive && !options.autostart) {
        throw UsageError("--revive needs --autostart");
    }
}

std::optional<etcd::Settings> choose_etcd(const Options& options, etcd::Settings settings) {
    if (!options.state.starts_with(etcd::scheme)) {
        if (!(settings.ca_file + settings.certificate_file + settings.key_file + settings.user + settings.password_file)
                 .empty() ||
            options.state.find("://") != std::string::npos) {
            throw UsageError("a state in etcd is given as --state etcd://HOST:PORT[,...]/PREFIX");
        }
        return std::nullopt;
    }
    const auto text = std::string_view(options.state).substr(etcd::scheme.size());
    const auto slash = std::min(text.find('/'), text.size());
    settings.prefix = text.substr(slash, text.find_last_not_of('/') + 1 - slash);
    for (const auto endpoint : split(text.substr(0, slash), ',')) {
        const auto address = parse_address(endpoint, etcd_port);
        if (!address || settings.prefix.empty()) {
            throw UsageError("--state takes etcd://HOST:PORT[,...]/PREFIX, with a prefix that is rdv's alone");
        }
        settings.endpoints.push_back(*address);
    }
    settings.prefix += '/';
    if (settings.certificate_file.empty() != settings.key_file.empty() ||
        settings.user.empty() != settings.password_file.empty()) {
        throw UsageError("--etcd-cert goes with --etcd-key, and --etcd-user with --etcd-password-file");
    }
    if (options.autostart) {
        throw UsageError("--autostart needs its state in a file");
    }
    return settings;
}

void choose_addresses(const RawFlags& flags, Options& options) {
    if (flags.listen) {
        options.listen = to_address("--listen", *flags.listen, 0);
    }
    if (flags.port_range && options.listen.port != 0) {
        throw UsageError("--port-range chooses the port, so it does not go with a port in --listen");
    }
    if (const auto range = flags.port_range ? flags.port_range : environment("RDV_PORT_RANGE")) {
        options.ports = to_port_range(flags.port_range ? "--port-range" : "RDV_PORT_RANGE", *range);
    }
    if (flags.hydra_listen) {
        options.hydra_listen = to_address("--hydra-listen", *flags.hydra_listen, hydra_port);
    }
    if (flags.http) {
        options.http = to_address("--http", *flags.http, 0);
    }
    for (const auto& list : flags.advertise) {
        for (const auto text : split(list, ',')) {
            options.advertise.push_back(to_address("--advertise", std::string(text), 0));
        }
    }
    if (options.advertise.size() > Uri::most_addresses) {
        throw UsageError(fmt::format("--advertise names {} addresses; a URI holds {} at most", options.advertise.size(),
                                     Uri::most_addresses));
    }
    if (!options.interfaces.empty() && !options.listen.is_everywhere()) {
        throw UsageError("--interface chooses among all addresses, so it does not go with one address in --listen");
    }
}

void choose_limits(const RawFlags& flags, Options& options) {
    auto& settings = options.settings;
    settings.lease = to_duration("--lease", flags.lease).value_or(settings.lease);
    settings.resume_grace = to_duration("--resume-grace", flags.resume_grace).value_or(settings.resume_grace);
    settings.death_after = to_duration("--death-after", flags.death_after).value_or(settings.death_after);
    if (flags.memory_mib) {
        settings.memory_bytes = static_cast<std::size_t>(*flags.memory_mib) * limits::mebibyte;
    }
    options.idle_exit = to_duration("--idle-exit", flags.idle_exit);
    if (options.autostart && !options.idle_exit) {
        options.idle_exit = autostart_idle_exit;
    }
}

Options resolve(const RawFlags& flags) {
    auto options = flags.options;
    options.daemonize = options.daemonize && !flags.no_daemonize;
    choose_files(flags, options);
    options.etcd = choose_etcd(options, flags.etcd);
    choose_addresses(flags, options);
    choose_limits(flags, options);
    return options;
}

} // namespace

void define_command(CommandLine& command, std::function<int(const Options&)> serve) {
    const auto flags = std::make_shared<RawFlags>();
    auto& options = flags->options;
    command.option("-r,--report-uri", "FILE", flags->report_uri,
                   "Write the URI here; - is stdout (the default), + is stderr");
    command.option("--state", "PATH", flags->state,
                   "Keep the state in this file, at etcd://HOST:PORT[,...]/PREFIX, or `none` (default: FILE.state)");
    command.option("--listen", "ADDR:PORT", flags->listen, "Listen here (default: every interface, a free port)");
    command.option("--port-range", "LOW-HIGH", flags->port_range,
                   "Take a free port of these (default: RDV_PORT_RANGE)");
    command.option("--advertise", "ADDR[:PORT]", flags->advertise, "Put this address in the URI; may be repeated");
    command.option("--interface", "NAME", options.interfaces,
                   "Put this interface's addresses in the URI; may be repeated");
    command.option("--secret-file", "FILE", options.secret_file,
                   "Take the secret, or a URI's identity and secret, from this file");
    command.flag("--tls", options.tls, "Refuse clients without TLS, and pin a certificate in the URI");
    command.option("--hydra-listen", "ADDR:PORT", flags->hydra_listen,
                   "Also serve `mpiexec -nameserver`, which shows no secret");
    command.option("--http", "ADDR:PORT", flags->http, "Also serve a live page and Prometheus metrics, unencrypted");
    command.flag("--daemonize", options.daemonize, "Go to the background, and return once the server serves");
    command.flag("--no-daemonize", flags->no_daemonize, "Stay in the foreground (the default)");
    command.flag("-d,--debug", options.debug, "Log every change, not only those of groups");
    command.option("--log-file", "FILE", flags->log_file, "Log here (default: stderr, or FILE.log with --daemonize)");
    command.option("--lease", "TIME", flags->lease, "The silence after which a client has gone (default: 30)");
    command.option("--resume-grace", "TIME", flags->resume_grace,
                   "The time to come back after a broken connection (default: 5)");
    command.option("--death-after", "TIME", flags->death_after,
                   "The further silence after which a running job is dead (default: 600)");
    command.option("--idle-exit", "TIME", flags->idle_exit, "Exit after this long without a client (default: never)");
    command.number("--max-memory", "MIB", flags->memory_mib, 1, 1 << 24,
                   "The most that clients may make it hold (default: 2048)");
    command.flag("--autostart", options.autostart,
                 "Do as RDV_AUTOSTART does: exit quietly if another serves FILE, or after 60 idle seconds");
    command.flag("--revive", options.revive,
                 "With --autostart: serve only if the last server of FILE was started so too, and is not in use");
    command.option("--etcd-cacert", "FILE", flags->etcd.ca_file, "Speak TLS to etcd, and trust this authority");
    command.option("--etcd-cert", "FILE", flags->etcd.certificate_file, "Show etcd this client certificate");
    command.option("--etcd-key", "FILE", flags->etcd.key_file, "The key of that certificate");
    command.option("--etcd-user", "NAME", flags->etcd.user, "Log in to etcd as this user");
    command.option("--etcd-password-file", "FILE", flags->etcd.password_file, "That user's password");
    command.examples(
        {"rdv-server --report-uri ~/rdv.uri --daemonize", "rdv-server -r ~/rdv.uri --interface ib0 --tls"});
    command.action([flags, serve = std::move(serve)] { return serve(resolve(*flags)); });
}

} // namespace rdv::server
