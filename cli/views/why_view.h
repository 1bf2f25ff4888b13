// What `rdv why` prints for people.
#pragma once

#include "status/diagnosis.h"

namespace rdv::views {

[[nodiscard]] std::string why_text(const Diagnosis& diagnosis);

} // namespace rdv::views
