// The status in Prometheus's text format.
#pragma once

#include <string>

#include "rdv/v1/rdv.pb.h"

namespace rdv::server::http {

/// `first_revision` is the one at which the server started.
[[nodiscard]] std::string metrics_text(const v1::Status& status, std::uint64_t first_revision);

} // namespace rdv::server::http
