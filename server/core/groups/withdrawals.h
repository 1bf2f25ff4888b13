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

    /// Before the job leaves the room of a group that gathers.
    void note(const WaitingRoom& room, const Applicant& applicant, const std::string& how);
    /// A job that was only out of contact comes back, and brings its whole wait with it.
    void take_back(const Applicant& applicant);
    /// The gathering that `first` was the first to wait for has become `group`, which takes over its cost.
    void hand_over(const Member& first, Group& group);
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
