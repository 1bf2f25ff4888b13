// The jobs that wait for a place in one group.
//
// The room never holds two jobs that clash. A newcomer that clashes is not refused until its rival
// has shown that it still lives, so a dead job never keeps its replacement out.
#pragma once

#include "server/core/calls/history.h"
#include "server/core/groups/group.h"

namespace rdv::core {

struct Applicant {
    CallId call;
    std::string group;
    Terms terms;
    Member member;
    /// It waits to replace a member, whose index it may well have.
    bool stands_by = false;
    Alarm out_of_time;
    /// Set while the job waits for the server to decide whether an earlier try of the same job, which is still a
    /// member, has died.
    Alarm death_timeout;
    bool has_waited_for_death = false;
};

[[nodiscard]] std::vector<Applicant> list_of_one(Applicant applicant);

/// The refusal's message is the reason.
void refuse_job(Calls& calls, History& history, const Applicant& applicant, const Refusal& refusal);

/// How many places of each shape a group has filled.
using FilledShapes = std::map<std::uint32_t, std::size_t>;

class WaitingRoom {
public:
    /// `on_change` runs at the next turn of the clock after a job has come, gone or confirmed.
    WaitingRoom(Context& context, Leases& leases, Calls& calls, History& history, std::function<void()> on_change)
        : context_(context), leases_(leases), calls_(calls), history_(history), on_change_(std::move(on_change)) {}
    WaitingRoom(const WaitingRoom&) = delete;
    WaitingRoom& operator=(const WaitingRoom&) = delete;

    /// The applicant's call must be parked.
    void enter(Applicant applicant);
    /// The call need not be in the room.
    void withdraw(CallId call, const std::string& how);

    /// Calls the roll, and returns none until `count` jobs have confirmed that they are still there. Then
    /// removes those that came first and returns them in rank order. If one may have gone since it
    /// confirmed, calls the roll again instead. It passes over a job whose shape has no place left.
    [[nodiscard]] std::vector<Applicant> take_confirmed(std::size_t count, FilledShapes filled = {});
    /// The jobs for whose shape there is a place, which is all of them where there are no shapes.
    [[nodiscard]] std::size_t count_fitting(FilledShapes filled = {}) const;
    void end_roll_call();
    /// Removes the job that waits on this lease.
    [[nodiscard]] Applicant take(LeaseId lease) { return remove(places_.lower_bound({lease, 0})->first); }
    /// Removes everybody, in order of arrival.
    [[nodiscard]] std::vector<Applicant> take_all();

    [[nodiscard]] std::size_t size() const { return by_arrival_.size(); }
    /// The job that came after `earlier` others.
    [[nodiscard]] const Applicant& arrival(std::size_t earlier) const;
    [[nodiscard]] std::vector<const Member*> in_rank_order() const;
    /// Null if the call is not in the room.
    [[nodiscard]] const Applicant* find(CallId call) const {
        return places_.contains(call) ? &places_.at(call).applicant : nullptr;
    }

private:
    struct Place {
        Applicant applicant;
        std::uint64_t sequence = 0;
        bool confirmed = false;
        Leases::Question question;
    };
    struct Conflict {
        CallId rival;
        std::string reason;
    };

    [[nodiscard]] std::optional<Conflict> find_conflict(const Applicant& newcomer) const;
    [[nodiscard]] std::optional<CallId> find_other_run(const v1::Job& job) const;
    void place(Applicant applicant);
    void seat(Applicant applicant);
    void contend(Applicant applicant, const Conflict& conflict);
    void refuse(const Applicant& applicant, const std::string& reason);
    Applicant remove(CallId call);
    void reconsider_contenders();
    /// Sends the roll call to every waiting job, and to each that comes later. Does nothing if one is under way.
    void call_roll();
    void ask(Place& place);
    void changed();

    Context& context_;
    Leases& leases_;
    Calls& calls_;
    History& history_;
    std::function<void()> on_change_;
    Alarm change_alarm_;

    std::map<CallId, Place> places_;
    std::map<CallId, Place> contenders_;
    std::map<std::pair<std::int64_t, std::uint64_t>, CallId> by_arrival_;
    /// By the index and the node within the job.
    std::map<std::pair<std::int64_t, std::uint32_t>, CallId> by_index_;
    std::map<std::string, CallId> by_mpi_job_;
    /// The scheduler's job, its restarts, the call.
    std::set<std::tuple<std::string, std::uint32_t, CallId>> by_run_;
    /// How many jobs wait, by their shape and its number of places.
    std::map<std::pair<std::uint32_t, std::size_t>, std::size_t> by_shape_;
    std::uint64_t arrivals_ = 0;
    std::uint64_t ranks_ = 0;

    std::optional<Time> roll_called_;
    std::uint64_t arrivals_before_roll_ = 0;
    bool roll_repeated_ = false;
    std::size_t confirmed_ = 0;
};

} // namespace rdv::core
