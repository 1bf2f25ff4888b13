#include "proto/uri.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include <arpa/inet.h>
#include <fmt/core.h>

#include "support/text.h"

namespace rdv {
namespace {

constexpr std::string_view hex_digits = "0123456789abcdef";

bool consists_of(std::string_view text, std::string_view allowed) {
    return text.find_first_not_of(allowed) == std::string_view::npos;
}

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
    for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
        text.replace(at, from.size(), to);
    }
    return text;
}

bool is_host(const std::string& host) {
    if (host.find(':') != std::string::npos) {
        in6_addr parsed{};
        return host.find('\0') == std::string::npos && ::inet_pton(AF_INET6, host.c_str(), &parsed) == 1;
    }
    return !host.empty() && std::ranges::all_of(host, [](unsigned char c) {
        return c < 0x80 && (std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_');
    });
}

/// A URI is ASCII, so UTF-16 becomes readable by dropping its zero bytes.
std::string without_encoding_marks(std::string_view text) {
    if (text.starts_with("\xef\xbb\xbf")) {
        text.remove_prefix(3);
    } else if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
        text.remove_prefix(2);
    }
    std::string plain(text);
    std::erase(plain, '\0');
    std::ranges::replace(plain, '\r', '\n');
    return replace_all(std::move(plain), "\xc2\xa0", " ");
}

std::string_view without_quotes(std::string_view text) {
    text = trim(text);
    while (!text.empty() && (text.front() == '"' || text.front() == '\'')) {
        const char quote = text.front();
        text.remove_prefix(1);
        text = trim(text.ends_with(quote) ? text.substr(0, text.size() - 1) : text);
    }
    return text;
}

std::string_view only_line(std::string_view text) {
    std::string_view found;
    for (const auto raw : split(text, '\n')) {
        const auto line = without_quotes(raw);
        if (line.empty() || line.starts_with('#')) {
            continue;
        }
        if (!found.empty() && found != line) {
            throw UriError("it has several lines; keep only the one that rdv-server wrote");
        }
        found = line;
    }
    return found;
}

void reject_ompi_server_uri(std::string_view text) {
    if (text.find(";tcp://") != std::string_view::npos || text.find(";tcp6://") != std::string_view::npos) {
        throw UriError("it is an ompi-server URI, and rdv does not speak that protocol; start "
                       "`rdv-server --report-uri FILE` in ompi-server's place and use that file");
    }
}

/// Whether what was given as a file is rather the end of a URI, whose beginning is missing or mistyped.
bool is_rest_of_uri(const std::filesystem::path& path) {
    const auto name = path.filename().string();
    const bool ends_in_secret = name.size() == Uri::secret_digits && consists_of(name, hex_digits);
    std::error_code ignored;
    return (ends_in_secret || without_secrets(path) != path.string()) && !std::filesystem::exists(path, ignored) &&
           !(path.relative_path().has_parent_path() && std::filesystem::exists(path.parent_path(), ignored));
}

std::vector<Address> parse_addresses(std::string_view text) {
    std::vector<Address> addresses;
    for (const auto part : split(text, ',')) {
        const auto address = parse_address(replace_all(replace_all(std::string(part), "%5B", "["), "%5D", "]"));
        if (!address || address->port == 0) {
            throw UriError(fmt::format("its address number {} is not HOST:PORT", addresses.size() + 1));
        }
        addresses.push_back(*address);
    }
    if (addresses.size() > Uri::most_addresses) {
        throw UriError(fmt::format("it has {} addresses; the limit is {}", addresses.size(), Uri::most_addresses));
    }
    return addresses;
}

} // namespace

std::string Address::text() const {
    return is_ipv6() ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

std::optional<Address> parse_address(std::string_view text, std::optional<std::uint16_t> default_port) {
    std::size_t host_end = text.find(':');
    std::string host(text.substr(0, host_end));
    if (text.starts_with('[') && text.find(']') != std::string_view::npos) {
        host_end = text.find(']') + 1;
        host = text.substr(1, host_end - 2);
    } else if (host_end != text.rfind(':')) {
        host_end = text.size();
        host = text;
    }
    if (!is_host(host)) {
        return std::nullopt;
    }
    if (host_end >= text.size()) {
        return default_port ? std::optional(Address{host, *default_port}) : std::nullopt;
    }
    const auto port = parse_integer(text.substr(host_end + 1));
    if (text[host_end] != ':' || !port || *port < 0 || *port > UINT16_MAX) {
        return std::nullopt;
    }
    return Address{host, static_cast<std::uint16_t>(*port)};
}

std::string Uri::text() const {
    std::string hosts;
    for (const auto& address : addresses) {
        hosts += (hosts.empty() ? "" : ",") + address.text();
    }
    // A shell would take brackets for a pattern.
    hosts = replace_all(replace_all(hosts, "[", "%5B"), "]", "%5D");
    const auto pin = replace_all(replace_all(replace_all(to_base64(certificate), "+", "-"), "/", "_"), "=", "");
    return fmt::format("{}{}/{}{}{}/{}", scheme, hosts, identity, pin.empty() ? "" : ".", pin, secret);
}

std::string Uri::where() const {
    std::string text;
    for (const auto& address : addresses) {
        text += (text.empty() ? "" : ", ") + address.text();
    }
    return text;
}

Uri parse_uri(std::string_view text) {
    reject_ompi_server_uri(text);
    const auto plain = without_encoding_marks(text);
    const auto line = only_line(plain);
    if (Uri::scheme.starts_with(line)) {
        throw UriError(line.empty() ? "it is empty" : "it is cut short", true);
    }
    if (!line.starts_with(Uri::scheme)) {
        throw UriError("it does not begin with rdv://");
    }
    const auto parts = split(line.substr(Uri::scheme.size()), '/');
    if (parts.size() < 3 ||
        (parts.size() == 3 && parts[2].size() < Uri::secret_digits && consists_of(parts[2], hex_digits))) {
        throw UriError("it is cut short; a whole one is rdv://ADDRESSES/IDENTITY/SECRET", true);
    }
    Uri uri;
    uri.addresses = parse_addresses(parts[0]);
    const auto dot = parts[1].find('.');
    uri.identity = parts[1].substr(0, dot);
    uri.secret = parts[2];
    if (uri.identity.size() != Uri::identity_digits || !consists_of(uri.identity, hex_digits)) {
        throw UriError(fmt::format("its identity is not {} hexadecimal digits", Uri::identity_digits));
    }
    if (parts.size() > 3 || uri.secret.size() != Uri::secret_digits || !consists_of(uri.secret, hex_digits)) {
        throw UriError(fmt::format("it does not end in a secret of {} hexadecimal digits", Uri::secret_digits));
    }
    if (dot != std::string_view::npos) {
        uri.certificate =
            from_base64(replace_all(replace_all(std::string(parts[1].substr(dot + 1)), "-", "+"), "_", "/"))
                .value_or("");
        if (uri.certificate.empty()) {
            throw UriError("its certificate is garbled");
        }
    }
    return uri;
}

UriSource parse_uri_source(std::string_view text) {
    reject_ompi_server_uri(text);
    const auto plain = without_encoding_marks(text);
    const auto word = without_quotes(plain);
    const auto path = without_file_scheme(word);
    // Taking a garbled URI for a path would mean waiting for a file that never comes.
    const bool looks_like_uri = path.starts_with("rdv:") || path.find("://") != std::string_view::npos;
    if (looks_like_uri || path.empty() || is_rest_of_uri(path)) {
        return {parse_uri(path), ""};
    }
    // Use the path as typed. Strip quotes and spaces from it only if that alone makes it name an existing file.
    const auto typed = without_file_scheme(text);
    std::error_code ignored;
    const bool needs_tidying =
        typed != path && !std::filesystem::exists(typed, ignored) && std::filesystem::exists(path, ignored);
    return {std::nullopt, std::string(needs_tidying ? path : typed)};
}

std::string_view without_file_scheme(std::string_view text) {
    for (const std::string_view prefix : {"file://", "file:", "FILE:"}) {
        if (text.starts_with(prefix)) {
            return text.substr(prefix.size());
        }
    }
    return text;
}

} // namespace rdv
