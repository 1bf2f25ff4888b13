// The certificates with which a server shows that it is the one in the URI.
#pragma once

#include <string>

namespace rdv {

/// The name in every server's certificate. It can be the same for all, because a client trusts exactly one certificate.
inline constexpr const char* certificate_name = "rdv-server";

/// Self-signed, and it never expires.
struct Certificate {
    std::string der;
    std::string key_pem;

    [[nodiscard]] std::string pem() const;
};

/// Makes a certificate with a random key, for a URI that holds the certificate.
[[nodiscard]] Certificate make_certificate();

/// For a URI that holds no certificate. The key is derived from the secret, so client and server compute the same
/// bytes, and only a server that knows the secret can complete a handshake. docs/reference/server.md gives the format.
[[nodiscard]] Certificate certificate_from_secret(const std::string& secret);

/// Whether this host's OpenSSL can complete a handshake with such a certificate. In FIPS mode it cannot.
[[nodiscard]] bool accepts_ed25519();

/// From now on, OpenSSL holds no buffers for an idle connection. gRPC has no setting for that.
void release_idle_tls_buffers();

} // namespace rdv
