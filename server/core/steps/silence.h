// How long a step has shown no sign of life. Each part reports its own silence from time to time, and a sign of life
// on any host counts for all. A part that is suspended or cut off reports nothing, and so holds the clock.
#pragma once

#include "server/core/groups/group.h"

namespace rdv::core {

/// Whether this is the first part of the family that still has ranks. Its launcher decides that they have stalled. The
/// remote shells of a held group count as the family of its script.
[[nodiscard]] bool is_first_with_ranks(const Group& group, const Step& root, const Part& part);

/// The length of the time for which all parts that still have ranks have reported silence.
[[nodiscard]] std::int64_t confirmed_silence_ms(const Group& group, const Step& root);

} // namespace rdv::core
