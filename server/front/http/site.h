// What `--http` serves. The page's files hold no data and are open to all; the rest needs the secret.
#pragma once

#include "rdv/v1/rdv.pb.h"
#include "server/front/http/listener.h"

namespace rdv::server::http {

[[nodiscard]] Handler make_site(std::string secret, std::function<v1::Status()> snapshot);

} // namespace rdv::server::http
