// When silence counts as death, for members and for those who have ordered a step.
//
// A client's silence is evidence of its death only while the server hears other clients. Otherwise the server itself
// may be cut off, or the whole group suspended, and the program may be healthy.
#pragma once

#include "server/core/groups/members.h"

namespace rdv::core {

class FailureDetector {
public:
    /// How many jobs stand by for the group of this name.
    using CountSpares = std::function<std::size_t(const std::string& name)>;

    FailureDetector(Context& context, Leases& leases, Calls& calls, History& history, Groups& groups, Members& members,
                    Steps& steps, CountSpares count_spares)
        : context_(context), leases_(leases), calls_(calls), history_(history), groups_(groups), members_(members),
          steps_(steps), count_spares_(std::move(count_spares)) {}

    void reachability_changed(LeaseId lease, bool reachable);
    /// Checks the group once a heartbeat, for as long as somebody is missing.
    void watch(Group& group);
    /// For how long none of its members has been heard, if that is long enough for a death.
    [[nodiscard]] std::optional<Duration> abandoned_for(const Group& group) const;
    /// For a group that has ended, or is being forgotten.
    void stop_tracking(const Group& group) { watches_.erase(group.id); }

private:
    struct Watch {
        Alarm next_check;
        std::optional<Time> all_silent_since;
    };
    /// How many of a group's active members and spares are in contact, and how many there are.
    struct PeerCount {
        std::size_t heard = 0;
        /// Those that have vanished while no server listened are left out: their silence is no sign
        /// that this server is cut off.
        std::size_t all = 0;
    };

    void check(Group& group);
    void check_member(Group& group, Member& member, const PeerCount& peers);
    /// Ends other clients' calls that depend on the members of a wholly silent group. The group itself is kept, because
    /// it may only be suspended.
    void release_waiters(const Group& group, const std::vector<Member*>& silent);
    /// Checks the clients that have ordered the group's steps. True if one of them is unreachable.
    bool check_callers(Group& group, const PeerCount& peers);
    [[nodiscard]] bool is_heard(LeaseId lease) const;
    [[nodiscard]] Duration death_after(const Group& group) const;

    Context& context_;
    Leases& leases_;
    Calls& calls_;
    History& history_;
    Groups& groups_;
    Members& members_;
    Steps& steps_;
    CountSpares count_spares_;
    std::map<std::uint64_t, Watch> watches_;
};

} // namespace rdv::core
