// The sealed groups, from the seal until their record is dropped, and the calls that wait for their end.
#pragma once

#include "server/core/groups/group.h"
#include "server/core/names/fences.h"

namespace rdv::core {

class Groups {
public:
    /// An ended group is remembered this long, so that it can refuse stragglers and be looked at.
    static constexpr Duration remembered_for = std::chrono::days(7);

    struct Observer {
        /// Runs at the next turn of the clock after `changed`, if the group still runs.
        std::function<void(Group&)> review;
        std::function<void(Group&)> ended;
        /// The group, which may still be running, is about to be destroyed.
        std::function<void(Group&)> forgotten;
    };

    Groups(Context& context, Leases& leases, Calls& calls, History& history, Fences& fences, Observer observer)
        : context_(context), leases_(leases), calls_(calls), history_(history), fences_(fences),
          observer_(std::move(observer)) {}

    /// For a group or a step.
    [[nodiscard]] std::uint64_t new_id();
    Group& create(const std::string& name, const Terms& terms);
    /// Something has happened that may let the group go on: start a step, seat a job or end.
    void changed(Group& group);
    /// Has the group reviewed at that time too. The next review cancels this.
    void review_at(Group& group, Time time);
    /// `remark` is added to the event.
    void finish(Group& group, const std::string& remark = "");
    void fail(Group& group, const v1::Failure& failure);
    /// Drops the group and its records without failing it, so that members which still run are left alone.
    void forget(Group& group);

    /// Adds which of `suspects` are out of contact. A peer's MPI can notice a dead host, and abort,
    /// long before the server is sure of that death.
    [[nodiscard]] v1::Failure with_lost_contact(v1::Failure failure, const Group& group,
                                                const std::vector<Member*>& suspects) const;

    void await_end(const v1::Request& request);
    void enter_fence(const v1::Request& request);

    /// Null if there is none.
    [[nodiscard]] Group* find(std::uint64_t id);
    /// Throws a Refusal if there is none.
    [[nodiscard]] Group& require(std::uint64_t id);
    /// Throws a Refusal unless the lease is, or was, a member's.
    [[nodiscard]] static Member& require_member(const Group& group, LeaseId lease);
    /// Throws a Refusal unless the group is running and the lease is, or was, a member's.
    [[nodiscard]] Group& require_running(std::uint64_t id, LeaseId lease);
    /// Null if none of this name runs.
    [[nodiscard]] Group* running(const std::string& name) const;
    /// Oldest first.
    [[nodiscard]] const std::vector<Group*>& named(const std::string& name) const;
    /// The newest group of each name.
    [[nodiscard]] std::vector<const Group*> newest() const;

    /// Takes the groups from the store, and calls `on_each` for every one.
    void restore(std::map<std::uint64_t, Group> groups, const std::function<void(Group&)>& on_each);

private:
    struct Entry {
        std::set<CallId> end_waiters;
        /// Reviews the group while it runs, and drops its record once it has ended.
        Alarm alarm;
        Time review_due;
        /// The ranks that this ended group adds to `ended_ranks_`, which bounds the memory of ended groups.
        std::uint64_t ranks = 0;
    };

    void end(Group& group, const std::string& text);
    void remember(Group& group);

    Context& context_;
    Leases& leases_;
    Calls& calls_;
    History& history_;
    Fences& fences_;
    Observer observer_;
    std::map<std::uint64_t, Group> groups_;
    std::map<std::uint64_t, Entry> entries_;
    std::map<std::string, std::vector<Group*>> by_name_;
    /// When it ended, and the id.
    std::set<std::pair<std::int64_t, std::uint64_t>> ended_;
    std::uint64_t ended_ranks_ = 0;
    Alarm trimming_;
    std::uint64_t last_id_ = 0;
};

} // namespace rdv::core
