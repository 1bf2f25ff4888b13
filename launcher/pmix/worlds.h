// What an Open MPI job knows of its own world and of those it connects to.
//
// A group that never connects publishes nothing. The first launcher that has to do with another world
// publishes the group's description; the others wait for that name, and then publish their endpoints.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launch.pb.h"
#include "launcher/group.h"
#include "launcher/namespaces.h"
#include "launcher/pmix/pmix_server.h"

namespace rdv::launch {

struct World {
    Layout layout;
    /// Of each job's launcher.
    std::vector<std::uint64_t> leases;
};

class Worlds {
public:
    /// Registers the own world with the PMIx library.
    Worlds(Group& group, PmixServer& server, wire::World own);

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
    void add(std::uint64_t group_id, const wire::World& description);
    void publish_endpoints();

    Group& group_;
    PmixServer& server_;
    wire::World own_;
    std::map<std::uint64_t, World> known_;
    JobIds job_ids_;
    bool watching_ = false;
    bool announced_ = false;
};

} // namespace rdv::launch
