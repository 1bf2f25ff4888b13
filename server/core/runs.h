// Sealed groups, from the seal until their record is dropped: who runs, who has left, who died.
#pragma once

#include "server/core/fences.h"
#include "server/core/waiting_room.h"

namespace rdv::stored {
class Member;
} // namespace rdv::stored

namespace rdv::core {

class Runs {
public:
    /// An ended group is remembered this long, so that it can refuse stragglers and be looked at.
    static constexpr Duration remembered_for = std::chrono::days(7);

    struct Observer {
        std::function<void(const v1::GroupStatus&)> ended;
        std::function<void(std::uint64_t group_id)> forgotten;
    };

    Runs(Context& context, Leases& leases, Calls& calls, History& history, Fences& fences, Observer observer)
        : context_(context), leases_(leases), calls_(calls), history_(history), fences_(fences),
          observer_(std::move(observer)) {}

    /// Gives the jobs their seats, in a new group with these terms.
    void seal(v1::GroupStatus terms, const std::vector<Applicant>& jobs);
    /// Gives the jobs seats behind the members.
    void grow(std::uint64_t group_id, const std::vector<Applicant>& jobs);
    /// Records a group that failed before its seal.
    void record_failure(v1::GroupStatus terms, const std::string& why);
    void fail(std::uint64_t group_id, const std::string& why);
    /// Drops a running group of which nobody has been heard for long. Its members are told nothing.
    void forget_if_abandoned(const std::string& name);

    void leave(const v1::Request& request);
    void await_end(const v1::Request& request);
    void report_member(const v1::Request& request);
    void enter_fence(const v1::Request& request);
    void lease_ended(LeaseId lease, const std::string& how);
    void reachability_changed(LeaseId lease, bool reachable);

    [[nodiscard]] bool knows(std::uint64_t group_id) const { return runs_.contains(group_id); }
    [[nodiscard]] bool is_active(std::uint64_t group_id, LeaseId lease) const {
        return memberships_.contains({lease, group_id});
    }
    /// Throws a Refusal unless the caller is, or was, a member of this group.
    [[nodiscard]] const v1::GroupStatus& require_member(std::uint64_t group_id, LeaseId lease) const;
    /// The same, and the group must be running.
    [[nodiscard]] const v1::GroupStatus& require_running(std::uint64_t group_id, LeaseId lease) const;
    [[nodiscard]] const v1::GroupStatus* running(const std::string& name) const;
    /// Newest first.
    [[nodiscard]] std::vector<const v1::GroupStatus*> named(const std::string& name) const;
    /// The newest group of each name.
    [[nodiscard]] std::vector<const v1::GroupStatus*> newest() const;

    /// Groups first, then their members in order, then finish_restoring.
    void restore(const v1::GroupStatus& group);
    void restore(const stored::Member& record);
    void finish_restoring();

private:
    struct Run {
        v1::GroupStatus status;
        std::map<LeaseId, int> positions;
        /// Members that have neither left nor died.
        std::size_t active = 0;
        /// The unreachable members, and for how long each was silent while most others were heard.
        std::map<int, Duration> silent;
        std::optional<Time> all_silent_since;
        std::set<CallId> end_waiters;
        /// Checks the silent while it runs; drops the record once it has ended.
        Alarm alarm;
        Charge charge;
    };

    Run& create(v1::GroupStatus status);
    [[nodiscard]] const Run& find(std::uint64_t group_id) const;
    [[nodiscard]] static int position_of(const Run& run, LeaseId lease);
    [[nodiscard]] std::vector<std::uint64_t> groups_of(LeaseId lease) const;
    void seat(Run& run, const std::vector<Applicant>& jobs);
    void activate(Run& run, LeaseId lease);
    void deactivate(Run& run, LeaseId lease);
    void depart(Run& run, LeaseId lease, v1::Member::State state);
    void member_failed(Run& run, LeaseId lease, const std::string& why);
    [[nodiscard]] std::string describe_lost_contact(const Run& run) const;
    void check_silence(Run& run);
    void end(Run& run, const std::string& failure);
    void remember(Run& run);
    void forget(Run& run);
    void save(const Run& run);
    void save(const Run& run, LeaseId lease);
    void erase_records(const Run& run);

    Context& context_;
    Leases& leases_;
    Calls& calls_;
    History& history_;
    Fences& fences_;
    Observer observer_;
    std::map<std::uint64_t, Run> runs_;
    /// Ids in the order of the seals.
    std::map<std::string, std::vector<std::uint64_t>> by_name_;
    /// Active members only: a lease and a group id.
    std::set<std::pair<LeaseId, std::uint64_t>> memberships_;
    /// When it ended, and the id.
    std::set<std::pair<std::int64_t, std::uint64_t>> ended_;
    std::size_t ended_ranks_ = 0;
};

} // namespace rdv::core
