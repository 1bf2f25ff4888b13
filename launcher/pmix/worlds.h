// What an Open MPI job knows of its own world and of those it connects to.
//
// A group that never connects publishes nothing. The first launcher that has to do with another world
// publishes a name to say so; the others wait for that name, and then publish their endpoints.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launch.pb.h"
#include "launcher/namespaces.h"
#include "launcher/pmix/pmix_server.h"
#include "launcher/step_link.h"

namespace rdv::launch {

class Worlds {
public:
    Worlds(StepLink& link, PmixServer& server);

    /// From now on, this job's endpoints are published as soon as the group is announced.
    void watch_for_announcement();
    /// Lets other groups find this one.
    void announce();

    /// Fails the group, and returns false, if Open MPI would confuse that group with another it has met.
    bool admit(std::uint64_t group_id);
    /// Looks up the worlds that are not known yet. False if one of them has ended.
    void learn(std::vector<std::uint64_t> group_ids, const PmixHost::OnDone& done);
    /// The world must have been learnt.
    [[nodiscard]] const World& at(std::uint64_t group_id) const { return known_.at(group_id); }

    void fetch_endpoints(std::uint64_t group_id, Rank rank, const PmixHost::OnData& done);

private:
    void publish_endpoints();

    StepLink& link_;
    PmixServer& server_;
    std::map<std::uint64_t, World> known_;
    JobIds job_ids_;
    bool watching_ = false;
    bool announced_ = false;
};

} // namespace rdv::launch
