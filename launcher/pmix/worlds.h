// What an Open MPI job knows of its own world and of those it connects to.
//
// A step that never connects publishes nothing. The first launcher that has to do with another world
// publishes a name to say so; the others wait for that name, and then publish their endpoints.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launch.pb.h"
#include "launcher/pmix/pmix_server.h"
#include "launcher/step_link.h"
#include "ompi/job_ids.h"

namespace rdv::launch {

class Worlds {
public:
    Worlds(StepLink& link, PmixServer& server);

    /// From now on, this part's endpoints are published as soon as the step is announced.
    void watch_for_announcement();
    /// Lets other steps find this one.
    void announce();

    /// Fails the step, and returns false, if Open MPI would confuse that step with another it has met.
    bool admit(std::uint64_t step_id);
    /// Looks up the worlds that are not known yet. False if one of them has ended.
    void learn(std::vector<std::uint64_t> step_ids, const PmixHost::OnDone& done);
    /// The world must have been learnt.
    [[nodiscard]] const World& at(std::uint64_t step_id) const { return known_.at(step_id); }

    void fetch_endpoints(std::uint64_t step_id, Rank rank, const PmixHost::OnData& done);

private:
    void publish_endpoints();
    void forget_after_its_end(std::uint64_t step_id, std::uint64_t known_revision);

    StepLink& link_;
    PmixServer& server_;
    std::map<std::uint64_t, World> known_;
    /// The known ones that have ended, oldest first.
    std::deque<std::uint64_t> ended_;
    ompi::JobIds job_ids_;
    bool watching_ = false;
    bool announced_ = false;
};

} // namespace rdv::launch
