// The status in Prometheus's text format.
#pragma once

#include <string>

#include "rdv/v1/rdv.pb.h"

namespace rdv::server::http {

[[nodiscard]] std::string metrics_text(const v1::Status& status);

} // namespace rdv::server::http
