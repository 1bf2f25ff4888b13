// What `rdv submit` has asked of a scheduler, from before the first job is submitted until the last has gone.
// Clients run the scheduler's commands. This keeps their record whole, and lets one of them at a time supervise.
#pragma once

#include "server/core/groups/groups.h"

namespace rdv::core {

class Submissions {
public:
    /// A record that nobody has closed is dropped when it has not changed for this long. The second holds once
    /// none of its jobs is queued.
    static constexpr Duration abandoned_after = std::chrono::days(90);
    static constexpr Duration withdrawn_kept_for = Groups::remembered_for;

    struct Observer {
        /// Whether a group of this name gathers or runs.
        std::function<bool(const std::string& group)> is_active;
        /// Fails the submission's group, or leaves a record of a failed one if no job has come.
        std::function<void(const v1::Submission&, const v1::Failure&)> cancel_group;
        std::function<void(const std::string& group)> ended;
    };

    Submissions(Context& context, Leases& leases, Calls& calls, History& history, const Groups& groups,
                Observer observer)
        : context_(context), leases_(leases), calls_(calls), history_(history), groups_(groups),
          observer_(std::move(observer)) {}

    void create(const v1::Request& request);
    void update(const v1::Request& request);
    void supervise(const v1::Request& request);

    /// Null if the group has none that is open.
    [[nodiscard]] const v1::Submission* open_for(const std::string& group) const;
    /// Ends the open one too. Returns whether the group has any.
    bool cancel_all(const std::string& group);
    void group_ended(const Group& group);
    /// Takes note of a job that comes. Returns why it is too late, if it is.
    [[nodiscard]] std::optional<Refusal> job_arrived(const v1::Job& job);
    void lease_ended(LeaseId lease);
    /// Throws a Refusal if jobs may still be queued, which would find no server.
    void check_none_is_queued() const;

    /// After the groups have been restored.
    void restore(const v1::Submission& record);
    void report(v1::Status& status, const std::string& only_group) const;

private:
    struct Entry {
        v1::Submission record;
        LeaseId supervisor = 0;
        bool supervisor_is_preferred = false;
        /// The Supervise calls that wait: first the preferred, and then by their order of arrival.
        std::map<std::pair<bool, std::uint64_t>, CallId> line;
        Alarm expiry;
        Charge charge;
    };

    [[nodiscard]] Entry& require(const std::string& id);
    /// Oldest first.
    [[nodiscard]] std::vector<Entry*> entries_of(const std::string& group) const;
    [[nodiscard]] v1::Submission view_of(const Entry& entry) const;
    Entry& add(const v1::Submission& record);
    void check_update(const v1::Submission& record, const v1::UpdateSubmission& update) const;
    void set_ledger(Entry& entry, const v1::Ledger& ledger);
    /// These two may close the submission.
    void end(Entry& entry, bool is_cancelled);
    void end_on_request(Entry& entry, const v1::Request& request);
    /// Makes a new revision, and stores it.
    void changed(Entry& entry);
    void store(Entry& entry);
    void keep(Entry& entry, Time since);
    void close(Entry& entry);

    void set_supervisor(Entry& entry, LeaseId lease, bool is_preferred);
    void appoint_next(Entry& entry);
    void answer_line(Entry& entry, const Body& body);
    [[nodiscard]] Body body_of(const Entry& entry) const;

    Context& context_;
    Leases& leases_;
    Calls& calls_;
    History& history_;
    const Groups& groups_;
    Observer observer_;
    std::map<std::string, Entry> entries_;
    std::multimap<std::string, Entry*> by_group_;
    /// A supervisor, and the id of what it supervises.
    std::set<std::pair<LeaseId, std::string>> supervised_;
    std::uint64_t arrivals_ = 0;
};

} // namespace rdv::core
