// How soon a run starts again, and when that is no longer worth it. An attempt is *fruitless* if it has failed quickly,
// or if none of the files of --progress has changed in it. Such attempts are followed by pauses, so that a fault that
// passes does not use up the restarts, and one that stays does not use up the allocation.
#pragma once

#include "server/core/groups/group.h"

namespace rdv::core {

/// For an attempt that has ended and is to be restarted. Sets Group::restart_at_ms.
void judge_attempt(Group& group);

/// Its attempts have been fruitless for so long that it is not started again.
[[nodiscard]] bool is_hopeless(const Group& group);
/// A clause.
[[nodiscard]] std::string why_hopeless(const Group& group);

} // namespace rdv::core
