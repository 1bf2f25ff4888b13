// The server's secret.
#pragma once

#include "proto/uri.h"

namespace rdv::server {

/// The secret for a --secret-file, whatever characters that holds. If it holds a whole URI, that
/// gives the identity too, so that clients can know the URI before the server starts.
[[nodiscard]] Uri read_secret_file(const std::string& path);

} // namespace rdv::server
