// Brings the records of an older state up to `state_format_version`.
#pragma once

#include "server/store/store.h"

namespace rdv::store {

/// Rewrites the records that have an older form, and returns those changes; none if there are none.
/// Throws std::runtime_error, and changes nothing, if one of them is damaged.
[[nodiscard]] Changes migrate(Records& records);

} // namespace rdv::store
