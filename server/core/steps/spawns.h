// The steps that ranks order: when and where they start.
#pragma once

#include "server/core/groups/admissions.h"

namespace rdv::core {

class Spawns {
public:
    Spawns(const Leases& leases, Calls& calls, Steps& steps, const Admissions& admissions,
           const Submissions& submissions)
        : leases_(leases), calls_(calls), steps_(steps), admissions_(admissions), submissions_(submissions) {}

    /// For a StartStep whose order has a parent.
    void spawn(const v1::Request& request);
    /// Starts the spawned steps that have no job left to wait for.
    void review(Group& group);

private:
    /// Whether the order needs the slots of a lost job, for which another is on its way.
    [[nodiscard]] bool awaits_job(const Group& group, const v1::Order& order) const;

    const Leases& leases_;
    Calls& calls_;
    Steps& steps_;
    const Admissions& admissions_;
    const Submissions& submissions_;
};

} // namespace rdv::core
