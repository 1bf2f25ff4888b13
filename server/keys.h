// The server's secret.
#pragma once

#include "proto/uri.h"

namespace rdv::server {

/// Derives the secret from a --secret-file, which may hold any text. If the file holds a whole URI, the identity is
/// taken from it too, so that clients can know the URI before the server starts.
[[nodiscard]] Uri read_secret_file(const std::string& path);

} // namespace rdv::server
