// The server's secret and its certificate.
#pragma once

#include <string>

namespace rdv::server {

struct Certificate {
    std::string der;
    std::string key_pem;
};

/// A new self-signed certificate. Clients trust it because their URI holds it, so it never expires.
[[nodiscard]] Certificate make_certificate();

/// The URI's secret for a --secret-file, whatever characters that holds.
[[nodiscard]] std::string secret_from_file(const std::string& path);

} // namespace rdv::server
