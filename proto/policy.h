// What servers, launchers and supervisors must read from a policy in the same way.
#pragma once

#include "rdv/v1/rdv.pb.h"

namespace rdv {

/// Whether the members of a run stay until the server ends the group. Otherwise each leaves when its ranks are done.
[[nodiscard]] inline bool members_stay(const v1::Policy& policy) {
    return policy.max_restarts() > 0 || !policy.until().empty() || policy.tolerance() == v1::TOLERATE_RANKS;
}

/// Whether a job can be of use that comes after the start.
[[nodiscard]] inline bool has_use_for_late_jobs(const v1::Policy& policy) {
    return policy.held() || policy.max_restarts() > 0 || policy.tolerance() == v1::TOLERATE_RANKS;
}

} // namespace rdv
