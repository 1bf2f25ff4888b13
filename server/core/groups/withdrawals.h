// The jobs that gave up on a gathering. A gathering is not stored, and vanishes with its last waiter, so this is all
// that can tell afterwards why a group never started and what the wait has cost.
#pragma once

#include "server/core/groups/waiting_room.h"

namespace rdv::stored {
class Withdrawals;
} // namespace rdv::stored

namespace rdv::core {

class Withdrawals {
public:
    explicit Withdrawals(Context& context) : context_(context) {}

    /// Records a job that gives up. Call it before the job is removed from the room of a gathering group.
    void note(const WaitingRoom& room, const Applicant& applicant, const std::string& how);
    /// Undoes `note` for a job that was only out of contact and is back. Its repeated call carries the whole wait,
    /// which must not count twice.
    void retract(const Applicant& applicant);
    /// Adds the waits of the jobs that gave up to the cost of `group`, which has come of their gathering. `first` is
    /// that gathering's earliest waiter.
    void transfer_to_group(const Member& first, Group& group);
    /// Null if there are none. With `first`, only those of the gathering that it is the first to wait for.
    [[nodiscard]] const v1::Withdrawals* find(const std::string& name, const Member* first) const;
    void restore(const stored::Withdrawals& record);

private:
    struct Entry {
        v1::Withdrawals jobs;
        Alarm expiry;
        /// The wait that was counted for each call. Not stored.
        std::map<CallId, std::uint64_t> waits;
    };

    void store(const std::string& name, const v1::Withdrawals& jobs);
    void keep(const std::string& name, v1::Withdrawals jobs);
    void forget(const std::string& name);

    Context& context_;
    std::map<std::string, Entry> entries_;
};

} // namespace rdv::core
