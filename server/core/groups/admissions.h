// The way into a group: which jobs may wait for a place, and which are refused. admissions_seating.cpp
// decides when those that wait get their places: at the seal, as late jobs, or as replacements.
// Nothing here is stored; after a restart the waiting jobs ask again.
#pragma once

#include "server/core/groups/failure_detector.h"
#include "server/core/groups/group_status.h"
#include "server/core/groups/withdrawals.h"
#include "server/core/submissions/submissions.h"

namespace rdv::core {

class Admissions {
public:
    Admissions(Context& context, Leases& leases, Calls& calls, History& history, Groups& groups, Members& members,
               const FailureDetector& detector, Submissions& submissions)
        : context_(context), leases_(leases), calls_(calls), history_(history), groups_(groups), members_(members),
          detector_(detector), submissions_(submissions), withdrawals_(context) {}

    void join(const v1::Request& request);
    void await_late_jobs(const v1::Request& request);
    void admit_late_jobs(const v1::Request& request);
    void cancel(const v1::Request& request);
    /// Fails the submission's own group. It leaves alone one that other jobs have formed under the same name.
    void cancel_group_of(const v1::Submission& submission, const v1::Failure& cause);
    /// Fails the group that gathers or runs, or else makes a failed one, so that the cause is on record. Returns it as
    /// it was. The jobs of `submissions` are refused from then on.
    v1::GroupStatus fail_group(const std::string& name, const std::vector<std::string>& submissions,
                               const v1::Failure& cause);
    /// Seats the jobs that wait for a group of this name, if the group is ready for them.
    void review(const std::string& name);
    void group_ended(const Group& group);
    void restore(const stored::Withdrawals& record) { withdrawals_.restore(record); }

    /// Adds every group, or with a name only that one, with its ranks.
    void report(v1::Status& status, const std::string& only, Detail detail) const;
    [[nodiscard]] bool is_gathering(const std::string& name) const;
    /// Null unless a group of this name gathers.
    [[nodiscard]] const v1::Policy* policy_of_gathering(const std::string& name) const;
    /// A group of this name gathers or runs.
    [[nodiscard]] bool is_active(const std::string& name) const {
        return standing_by(name) > 0 || groups_.running(name) != nullptr;
    }
    /// How many jobs wait for a place in the running group of this name.
    [[nodiscard]] std::size_t standing_by(const std::string& name) const;
    [[nodiscard]] std::vector<const Member*> members_standing_by(const std::string& name) const;
    /// A job is about to get a place in this group of launchers, once it has answered the roll call.
    [[nodiscard]] bool is_seating(const Group& group) const;

private:
    /// Everybody who waits on one group name.
    struct Waiters {
        Waiters(Admissions& owner, const std::string& name);

        WaitingRoom room;
        Alarm last_call;
        bool last_call_over = false;
        /// Jobs that wait for the running group to end, to gather the next one of its name.
        std::map<CallId, Applicant> for_next_group;
        /// The waiting AwaitLateJobs calls, each with the number of late jobs that its client already knows of.
        std::map<CallId, std::uint32_t> late_job_watchers;
        std::optional<CallId> admit_call;
    };

    Waiters& waiters_for(const std::string& name);
    void route(Applicant applicant);
    /// Frees the name of a running group whose members are all gone or long silent, unless the applicant can join it as
    /// a replacement.
    void drop_abandoned_group(const Applicant& applicant);
    /// If the applicant is a requeued run of a member's job, counts that member as lost. Returns false, having refused
    /// the applicant, if the member is the later run.
    bool replace_earlier_run(const Applicant& applicant);
    void route_to_running(Applicant applicant, Group& group);
    void route_to_full(Applicant applicant, const Group& group);
    void reroute_all(Waiters& waiters);
    /// Answers the calls that count or admit late jobs.
    void answer_members(Waiters& waiters, const Body& body);
    /// Whether the newest group of the submission's name, gathering or sealed, has had one of its jobs.
    [[nodiscard]] bool has_own_group(const v1::Submission& submission) const;
    void refuse(const Applicant& applicant, const Refusal& refusal);
    void withdraw(const std::string& name, CallId call, const std::string& how);
    /// Adds the wait of a job that gets no place to the cost of its group. False if that is not sealed.
    bool count_wait(const Applicant& applicant);
    [[nodiscard]] std::string progress(const std::string& name, CallId call, bool in_detail) const;

    void consider_seal(Waiters& waiters, const std::string& name);
    [[nodiscard]] Group& require_growing(std::uint64_t group_id, LeaseId lease);
    void consider_growth(Waiters& waiters, Group& group);
    void consider_replacements(Waiters& waiters, Group& group);
    /// Lets the outgoing jobs go, once they have no ranks to run.
    void hand_over(WaitingRoom& room, Group& group);
    /// Null unless a member keeps failing and a spare on another host can take its place.
    [[nodiscard]] static Member* member_to_swap(const WaitingRoom& room, const Group& group);
    [[nodiscard]] static std::size_t room_to_grow(const Group& group);
    [[nodiscard]] v1::GroupStatus gathering_status(const WaitingRoom& room) const;

    Context& context_;
    Leases& leases_;
    Calls& calls_;
    History& history_;
    Groups& groups_;
    Members& members_;
    const FailureDetector& detector_;
    Submissions& submissions_;
    Withdrawals withdrawals_;
    std::map<std::string, Waiters> waiters_;
};

} // namespace rdv::core
