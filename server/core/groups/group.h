// What the core knows about a group, its members and its steps. These are plain values: the classes
// beside them change them, group_records.h stores them, and group_status.h shows them.
//
// Points in time are milliseconds since the epoch, and 0 until the thing happens.
#pragma once

#include <set>

#include "proto/policy.h"
#include "server/core/context.h"

namespace rdv::core {

/// What all jobs of a group must agree on.
struct Terms {
    std::uint32_t jobs = 0;
    /// 0 unless fewer than `jobs` will do.
    std::uint32_t min_jobs = 0;
    Duration last_call{};
    bool growable = false;
    /// Only a group of launchers has one. Without it `policy` has its defaults.
    bool has_policy = false;
    v1::Policy policy;
};

/// How far the ranks of a member, or of one part of a step, have come.
struct Progress {
    std::vector<v1::Client> ranks;
    std::int64_t staged_ms = 0;
    std::int64_t wired_up_ms = 0;
    std::int64_t exiting_ms = 0;
};

/// Sets `time_ms` to `now` the first time that something has happened.
void note_time(std::int64_t& time_ms, bool has_happened, Time now);

struct Step;

struct Member {
    enum class State { waiting, running, left, failed };
    enum class Contact {
        heard,
        /// It fell silent while a server listened.
        unreachable,
        /// It was heard until the server went away, and has not come back to a later one.
        vanished,
    };
    struct OpenPart {
        Step* step = nullptr;
        std::uint32_t index = 0;
    };

    [[nodiscard]] std::uint32_t slots() const { return std::max(job.ranks(), job.slots()); }
    /// It has left its place to a successor as planned.
    [[nodiscard]] bool gave_way() const { return loss && loss->kind() == v1::Failure::OUT_OF_TIME; }

    LeaseId lease = 0;
    v1::Client client;
    v1::Job job;
    State state = State::waiting;
    Contact contact = Contact::heard;
    /// Counts the group's members from 0, in the order in which they were seated.
    std::uint32_t number = 0;
    /// Nothing once its place has gone to another job, or been closed.
    std::optional<std::uint32_t> position;
    std::int64_t arrived_ms = 0;
    std::int64_t seated_ms = 0;
    std::int64_t left_ms = 0;
    std::int64_t deadline_ms = 0;
    Progress progress;
    int interrupted_by = 0;
    /// Why it has lost its place in a group that went on without it.
    std::optional<v1::Failure> loss;
    std::int64_t interrupted_ms = 0;
    /// What the scheduler has said about the interruption.
    std::string notice;

    // The rest is not stored.
    /// Its parts that are not done, by the sequence of their steps and their indexes.
    std::map<std::pair<std::uint64_t, std::uint32_t>, OpenPart> open_parts;
    /// Its running time up to this moment is already in Group::running_host_ms.
    std::int64_t counted_until_ms = 0;
    /// How much of its silence counts towards its death.
    Duration silence{};
    Charge charge;
};

/// One member's share of a step.
struct Part {
    /// The member's number.
    std::uint32_t member = 0;
    std::string host;
    std::vector<std::string> devices;
    std::uint32_t first_rank = 0;
    /// One for each rank.
    std::vector<std::uint32_t> slots;
    std::uint32_t ranks_on_machine = 0;
    Progress progress;
    std::int64_t done_ms = 0;
    bool ready = false;

    // The rest is not stored, since launchers repeat it.
    /// When it last reported that it is silent. 0: it is not.
    std::int64_t silent_until_ms = 0;
    bool ranks_gone = false;
};

struct Step {
    enum class State { queued, running, ending, finished, failed };

    [[nodiscard]] State state() const;
    [[nodiscard]] bool has_ended() const { return ended_ms != 0; }
    [[nodiscard]] bool is_spawned() const { return parent != 0; }
    [[nodiscard]] bool is_script() const { return kind == v1::SCRIPT; }
    [[nodiscard]] bool is_check() const { return kind == v1::CHECK; }
    [[nodiscard]] bool can_lose_ranks() const { return survives_losses && !failure; }
    [[nodiscard]] std::size_t ranks_left_in(const Part& part) const;
    /// How many members an attempt has started with.
    [[nodiscard]] std::size_t width() const { return is_script() ? members : parts.size(); }
    /// For a queued step: its line, in which it waits only for those with lower numbers, and its number.
    [[nodiscard]] std::pair<std::uint32_t, std::uint64_t> place_in_queue() const {
        return {kind == v1::RANKS && !plan.order().starts_at_once() ? plan.order().depth() : UINT32_MAX, number};
    }
    /// A program that is ending on every host has done its work, though its results may still be on their way.
    [[nodiscard]] bool is_exiting() const;

    std::uint64_t id = 0;
    std::uint64_t number = 0;
    std::uint64_t revision = 1;
    v1::StepKind kind = v1::RANKS;
    std::string program;
    std::uint32_t ranks = 0;
    /// For a script, how many members the group had at its start.
    std::uint32_t members = 0;
    std::uint32_t restarts = 0;
    /// Who has ordered it. 0 once that client has gone, or has been told that the step has ended or is ready.
    LeaseId caller = 0;
    std::int64_t ordered_ms = 0;
    std::int64_t started_ms = 0;
    std::int64_t ended_ms = 0;
    std::optional<v1::Failure> failure;
    /// As in ReportStep.
    std::optional<v1::Failure> late_failure;
    std::uint64_t signal_count = 0;
    std::vector<int> signals;
    bool warned = false;
    /// The warning was not for its deadline, but to start it again on other members.
    bool warned_early = false;
    /// Not 0: the server ends it then, since no scheduler will.
    std::int64_t cutoff_ms = 0;
    /// For a spawned step, the ids of the step that has ordered it and of its family's root.
    std::uint64_t parent = 0;
    std::uint64_t root = 0;
    /// The parent may connect to this spawned step, so its failure is the family's.
    bool ready = false;
    /// For a root, how many parts its spawned steps have had.
    std::uint32_t spawned_parts = 0;
    // As in ReportStep and StepStatus.
    bool fails_alone = false;
    bool survives_losses = false;
    std::set<std::uint32_t> lost_ranks;
    std::vector<v1::Failure> losses;
    std::uint32_t loss_count = 0;
    /// For a root: its family has lost ranks, and none of the others has ended well since.
    bool awaits_survivor = false;
    std::int64_t failed_ms = 0;
    v1::Evidence evidence;
    /// Only the order while the step is queued, and empty once it has ended.
    v1::Plan plan;
    std::vector<Part> parts;

    // The rest is not stored.
    std::size_t open_parts = 0;
    std::size_t ready_parts = 0;
    /// A member was told to end while its part ran. The other ranks may then stop early too, and exit with 0.
    bool interrupted = false;
    /// For a root, the numbers of its family's other steps that have not ended.
    std::set<std::uint64_t> spawned;
    /// For a root, the last sign of life that its family has reported.
    std::int64_t alive_ms = 0;
    /// How much of its caller's silence counts towards that one's death.
    Duration silence{};
    Charge charge;
};

struct Group {
    enum class State { running, finished, failed };

    [[nodiscard]] bool is_running() const { return state == State::running; }
    [[nodiscard]] bool is_held() const { return terms.policy.held(); }
    /// It has neither left nor died, and the group runs.
    [[nodiscard]] bool is_active(const Member& member) const {
        return is_running() && member.state == Member::State::running;
    }
    /// A held group gives a job that comes a free place at once, whatever its steps do.
    [[nodiscard]] bool seats_at_once() const {
        return is_held() && (!terms.policy.needs_all_hosts() || completed_ms == 0);
    }
    /// Its program runs, and may spawn onto a job that takes a lost one's place.
    [[nodiscard]] bool may_respawn() const {
        return !is_held() && terms.policy.tolerance() == v1::TOLERATE_RANKS && attempt() != nullptr &&
               attempt()->state() == Step::State::running;
    }
    [[nodiscard]] bool script_runs() const { return is_held() && attempt() != nullptr && attempt()->open_parts > 0; }
    [[nodiscard]] bool runs_script(const Member& member) const {
        return script_runs() && attempt()->parts.front().member == member.number;
    }
    /// The script has failed, and has its grace to save what it can.
    [[nodiscard]] bool script_is_ending() const { return script_runs() && attempt()->failure; }
    /// The script cannot succeed if this member is lost or told to end.
    [[nodiscard]] bool script_needs(const Member& member) const;
    [[nodiscard]] bool has_queued_steps() const { return !queued_steps.empty() || !queued_spawns.empty(); }
    /// This held group takes no further order.
    [[nodiscard]] bool is_closed() const {
        return released || (attempt() != nullptr && !script_runs() && !restart_due);
    }
    /// This held group will run no further step, except for its script.
    [[nodiscard]] bool is_drained() const { return is_closed() && unended_steps == (script_runs() ? 1 : 0); }
    /// Null if the lease is no member's, and never was as far as the group remembers.
    [[nodiscard]] Member* member_with(LeaseId lease) const;
    [[nodiscard]] bool has_submission(const std::string& submission) const;
    void add_submission(const std::string& submission);
    [[nodiscard]] std::uint64_t ranks() const;
    /// The earliest deadline of the members that have not gone, or the end of --time. 0: none is known.
    [[nodiscard]] std::int64_t deadline_ms() const;
    /// When the time of --time is over for a step that starts `now`. 0: never.
    [[nodiscard]] std::int64_t end_of_stretch(Time now) const;

    /// The step in which the members run their own programs, or the script, or the last such. Null if there is none.
    [[nodiscard]] Step* attempt() { return attempt_number == 0 ? nullptr : &steps.at(attempt_number); }
    [[nodiscard]] const Step* attempt() const { return attempt_number == 0 ? nullptr : &steps.at(attempt_number); }
    /// Only the command of Policy.until can say that this step has finished its work.
    [[nodiscard]] bool awaits_check_of(const Step& step) const {
        return &step == attempt() && !terms.policy.until().empty();
    }
    /// True if the member will get no further part, and may leave. A member with free slots stays, because other ranks
    /// may spawn onto them.
    [[nodiscard]] bool is_done_with(const Member& member) const;

    [[nodiscard]] bool has_restarts_left() const { return restarts - free_restarts < terms.policy.max_restarts(); }
    [[nodiscard]] bool restarts_after(v1::Failure::Kind kind) const;
    /// Another job may yet get a lost member's place.
    [[nodiscard]] bool takes_replacements() const { return seats_at_once() || has_restarts_left() || may_respawn(); }
    /// How many jobs it would seat now, without a member asking for them.
    [[nodiscard]] std::size_t open_places() const {
        return seats_at_once() || restart_due ? terms.jobs - active : may_respawn() ? places.size() - active : 0;
    }
    /// The time from which the group has enough members to run, provided it loses none. Nothing while it has too few.
    [[nodiscard]] std::optional<Time> complete_at() const;

    std::uint64_t id = 0;
    std::string name;
    Terms terms;
    State state = State::running;
    /// When its first job arrived.
    std::int64_t began_ms = 0;
    std::int64_t sealed_ms = 0;
    std::int64_t ended_ms = 0;
    std::optional<v1::Failure> failure;
    std::vector<std::string> submissions;
    /// By their numbers: those that have a place, and the last that have lost theirs.
    std::map<std::uint32_t, Member> members;
    /// By their numbers: those that have not ended, and the last that have.
    std::map<std::uint64_t, Step> steps;
    std::uint64_t steps_ordered = 0;
    std::uint64_t steps_started = 0;
    /// When a newcomer last brought it up to `min_jobs`. The last call counts from then.
    std::int64_t quorum_ms = 0;

    std::uint32_t restarts = 0;
    /// Those of them that have not counted against the policy's.
    std::uint32_t free_restarts = 0;
    /// How long the program has run without a restart being counted for that time.
    std::int64_t uncounted_run_ms = 0;
    /// Its step has failed, and is to start again.
    bool restart_due = false;
    /// The number of the member that reported the last failure, and how many failures in a row it was the first to
    /// report.
    std::uint32_t culprit = 0;
    std::uint32_t strikes = 0;
    /// A file that shows the work's progress has changed in this attempt.
    bool has_progressed = false;
    /// How many attempts in a row were fruitless, and how long they took with their pauses. See pauses.h.
    std::uint32_t fruitless_attempts = 0;
    std::int64_t fruitless_ms = 0;
    /// Not 0: the last attempt has been judged, and the next starts no earlier than this.
    std::int64_t restart_at_ms = 0;

    bool released = false;
    /// When a held group first had all the members that it needs, or when its script has started again.
    std::int64_t completed_ms = 0;
    /// How many jobs without a submission have come after a script that had started early was over.
    std::uint32_t turned_away = 0;
    /// Not 0: a step has ended after the warning of this deadline, and none has started with more time since.
    std::int64_t missed_deadline_ms = 0;
    std::optional<v1::Failure> release_cause;
    /// A held group without a script ends when it is idle for long, once it has been complete or has lost its first
    /// member.
    bool may_idle_out = false;
    std::int64_t idle_since_ms = 0;

    /// The running time of the parts that are done, and all the time of the jobs that are not among `members`.
    std::uint64_t running_host_ms = 0;
    std::uint64_t former_host_ms = 0;

    // The rest follows from the above.
    /// In rank order. A member that has gone stays until another takes its place.
    std::vector<Member*> places;
    std::map<LeaseId, Member*> by_lease;
    std::size_t active = 0;
    /// The steps that wait for room, by Step::place_in_queue.
    std::set<std::pair<std::uint32_t, std::uint64_t>> queued_steps;
    /// The numbers of the spawned steps that wait for a job to be seated.
    std::set<std::uint64_t> queued_spawns;
    /// The steps that may be forgotten: when each has ended, and its number.
    std::set<std::pair<std::int64_t, std::uint64_t>> prunable_steps;
    std::size_t unended_steps = 0;
    std::uint64_t attempt_number = 0;
    /// It was read from the store, so what it had only in memory is lost.
    bool restored = false;
};

/// Whether a job that asks for this policy gets its seat without waiting for the others.
[[nodiscard]] inline bool needs_no_seal(const v1::Policy& policy) {
    return policy.held() && (!policy.has_script() || policy.starts_early());
}

/// The earlier of two points in time, where 0 stands for none.
[[nodiscard]] std::int64_t earlier_of(std::int64_t left_ms, std::int64_t right_ms);

/// "job 3 (solver on node7, pid 4242)", or without the number if the job has no index.
[[nodiscard]] std::string describe(const Member& member);
/// The same, and " with ranks 6-7" where those are fixed.
[[nodiscard]] std::string describe(const Group& group, const Member& member);
/// `group "ocean"`.
[[nodiscard]] std::string title_of(const Group& group);
/// `step 3 of group "ocean"`; for a group that only ever has one attempt, the group's title.
[[nodiscard]] std::string title_of(const Group& group, const Step& step);

[[nodiscard]] v1::Failure failure_of(v1::Failure::Kind kind, const std::string& detail, const std::string& host = "");
/// `reason` may be empty.
[[nodiscard]] v1::Failure cancellation_by(const v1::Client& client, const std::string& reason);
/// What a client has reported, cut to the limits, and without what only the server may add.
[[nodiscard]] v1::Failure as_reported(v1::Failure failure);
[[nodiscard]] v1::Failure interruption_of(const Member& member);
/// For a job that has less time left than `need`.
[[nodiscard]] v1::Failure lack_of_time(const Member& member, Time now, Duration need);
/// For a step that has ended after its warning. `how` is a clause about a rank's end, or empty.
[[nodiscard]] v1::Failure end_after_warning(const Group& group, const std::string& how, bool was_early = false);
/// For a step or a script that has used up its --time.
[[nodiscard]] v1::Failure end_of_time(const Group& group);
/// How to go on with a run that has failed for this cause, or why it is not started again. Mostly empty.
[[nodiscard]] std::string advice_after(const Group& group, v1::Failure::Kind kind);
/// GROUP_FAILED: `title` failed, and why.
[[nodiscard]] Refusal refusal_for(const std::string& title, const v1::Failure& failure);

} // namespace rdv::core
