// The URI: rdv://ADDRESS[,ADDRESS...]/IDENTITY[.CERTIFICATE]/SECRET
// The secret comes last and has a fixed length, so that a URI that was cut short never looks whole.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace rdv {

struct Address {
    std::string host; ///< without brackets
    std::uint16_t port = 0;

    /// "10.0.0.1:7000" or "[fd00::1]:7000".
    [[nodiscard]] std::string text() const;
    [[nodiscard]] bool is_ipv6() const { return host.find(':') != std::string::npos; }
    [[nodiscard]] bool is_loopback() const { return host.starts_with("127.") || host == "::1"; }
    /// A link-local address is of no use in a URI, since each client would have to add its own interface's name.
    [[nodiscard]] bool is_link_local() const { return host.starts_with("fe80:"); }
    /// To a listener, it stands for every interface.
    [[nodiscard]] bool is_everywhere() const { return host.empty() || host == "::" || host == "0.0.0.0"; }
    bool operator==(const Address&) const = default;
};

/// Reads HOST:PORT or [IPV6]:PORT. With `default_port` the port may be left out.
[[nodiscard]] std::optional<Address> parse_address(std::string_view text,
                                                   std::optional<std::uint16_t> default_port = std::nullopt);

struct Uri {
    static constexpr std::string_view scheme = "rdv://";
    static constexpr std::size_t identity_digits = 16;
    static constexpr std::size_t secret_digits = 32;
    static constexpr std::size_t most_addresses = 64;
    /// How much of a URI file is read.
    static constexpr std::size_t largest_file = 65536;

    std::vector<Address> addresses;
    std::string identity;
    std::string certificate; ///< DER; empty if the certificate is derived from the secret
    std::string secret;

    /// The result holds the secret, so keep it out of messages and logs.
    [[nodiscard]] std::string text() const;
    /// The addresses alone, for messages.
    [[nodiscard]] std::string where() const;
    bool operator==(const Uri&) const = default;
};

/// Its message never repeats the text, which may hold a secret.
class UriError : public std::runtime_error {
public:
    explicit UriError(const std::string& message, bool incomplete = false)
        : std::runtime_error(message), incomplete_(incomplete) {}
    /// The text is the beginning of a URI, so a file that holds it may still be being written.
    [[nodiscard]] bool incomplete() const { return incomplete_; }

private:
    bool incomplete_;
};

/// Reads a URI from text that a person may have saved: a BOM, UTF-16, blank lines, comments, spaces and quotes do no
/// harm.
[[nodiscard]] Uri parse_uri(std::string_view text);

/// What RDV_URI or --uri names: a URI, or the file that holds it.
struct UriSource {
    std::optional<Uri> literal;
    std::string path;
};

[[nodiscard]] UriSource parse_uri_source(std::string_view text);

/// `text` without a leading "file:" or "file://".
[[nodiscard]] std::string_view without_file_scheme(std::string_view text);

} // namespace rdv
