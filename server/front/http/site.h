// What `--http` and `rdv web` serve. The page's files hold no data and are open to all; the rest needs the read-only
// token. HTTP is not encrypted, so the secret, which controls the server, is not accepted.
#pragma once

#include "rdv/v1/rdv.pb.h"
#include "server/front/http/listener.h"

namespace rdv::server::http {

/// It follows from the secret, which cannot be worked out from it. docs/reference/monitoring.md gives the formula.
[[nodiscard]] std::string read_only_token(const std::string& secret);

/// `snapshot` may throw std::runtime_error if there is no status to be had.
[[nodiscard]] Handler make_site(const std::string& secret, std::function<v1::Status()> snapshot);

} // namespace rdv::server::http
