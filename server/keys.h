// The server's secret and its certificate.
#pragma once

#include "proto/uri.h"

namespace rdv::server {

struct Certificate {
    std::string der;
    std::string key_pem;
};

/// A new self-signed certificate. Clients trust it because their URI holds it, so it never expires.
[[nodiscard]] Certificate make_certificate();

/// The secret for a --secret-file, whatever characters that holds. If it holds a whole URI, that
/// gives the identity too, so that clients can know the URI before the server starts.
[[nodiscard]] Uri read_secret_file(const std::string& path);

} // namespace rdv::server
