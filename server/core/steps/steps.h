// The life of a step: it starts, perhaps fails, and ends when all its parts are done. Members hear of
// their parts here, and anybody can follow a step. When a step starts is decided in restarts.h,
// held_groups.h and spawns.h.
#pragma once

#include "server/core/groups/groups.h"
#include "server/core/steps/chunks.h"
#include "server/core/steps/plan.h"

namespace rdv::core {

class Steps {
public:
    /// How many ended steps a group keeps, besides those whose callers have yet to hear of the end.
    static constexpr std::size_t kept_steps = 32;
    /// How many of those that failed keep their evidence.
    static constexpr std::size_t steps_with_evidence = 4;

    Steps(Context& context, Leases& leases, Calls& calls, History& history, Fences& fences, Chunks& chunks,
          Groups& groups)
        : context_(context), leases_(leases), calls_(calls), history_(history), fences_(fences), chunks_(chunks),
          groups_(groups) {}

    /// The step is cancelled if the caller's lease ends first, or for a spawned one, before it is ready.
    Step& enqueue(Group& group, const v1::Order& order, LeaseId caller);
    void start(Group& group, Step& step, const std::vector<Share>& shares);
    /// A new step in which every member runs its own program, or one of them the script.
    void start_attempt(Group& group);
    /// For a script that has started early, once its group is complete.
    void start_clock(Group& group, Step& script);
    /// Has the member run the command of Policy.until.
    void start_check(Group& group, Member& member);
    /// The newest check of the last attempt, or null.
    [[nodiscard]] static const Step* last_check(const Group& group);
    /// Fails the step, and the spawned ones that need it. Only a step's first failure counts. For an attempt, the code
    /// that calls this decides whether the group restarts or fails.
    void fail(Group& group, Step& step, const v1::Failure& cause);
    /// For an attempt that has ended without a failure, and whose work is not done.
    void fail_finished_attempt(Group& group, const v1::Failure& cause);
    /// Those steps that can survive it only lose their ranks there.
    void fail_steps_on(Group& group, const Member& member, const v1::Failure& cause);
    /// Whether the attempt of a run goes on if this member is lost.
    [[nodiscard]] bool can_do_without(const Group& group, const Member& member) const;
    /// Fails the step of a run, which is to start again.
    void restart_after(Group& group, Step& step, const v1::Failure& cause);
    /// Fails the script of a held group, which starts again if it may.
    void fail_script(Group& group, const v1::Failure& cause);
    /// Sends the policy's warning ahead of the deadline. The step then has the warning's time to end.
    void warn_early(Group& group, Step& step, const std::string& why);
    /// Marks the member whose failure is about to end its group.
    void blame(Group& group, Member& member);
    /// A script that has exited ends through this, once the last other step has.
    void end_if_over(Group& group, Step& step);
    void prune_ended_steps(Group& group);
    /// Counts the member's parts as done.
    void close_parts(Group& group, Member& member);
    /// Answers the lease's AwaitStep calls, if there is now something to say.
    void wake(const Group& group, LeaseId lease);
    void wake_all(const Group& group);

    void await(const v1::Request& request);
    void follow(const v1::Request& request);
    void describe_step(const v1::Request& request);
    void report(const v1::Request& request);
    void signal(const v1::Request& request);
    void enter_fence(const v1::Request& request);
    /// Returns the step and its group. Throws a Refusal unless `lease` belongs to one of the step's parts and the step
    /// has neither failed nor ended.
    [[nodiscard]] std::pair<Group&, Step&> require_running(std::uint64_t step_id, LeaseId lease);
    /// Throws a Refusal if the step is known to have ended.
    void require_not_ended(std::uint64_t step_id) const;
    void lease_ended(LeaseId lease, const std::string& how);

    /// The groups of the steps that the lease has ordered.
    [[nodiscard]] std::set<Group*> groups_called_by(LeaseId lease) const;
    void restore(Group& group);
    void group_ended(Group& group);
    void group_forgotten(Group& group);

private:
    struct Entry {
        Group* group = nullptr;
        Step* step = nullptr;
        /// While it is under way.
        std::unique_ptr<Assignments> assignments;
        std::set<CallId> followers;
        /// For its warning, and then for its cutoff.
        Alarm deadline;
    };

    /// The sequence of a step and the index of a part: how far a member has heard of its parts.
    using PartCursor = std::pair<std::uint64_t, std::uint32_t>;

    Step& create(Group& group, std::uint64_t number);
    void start_script(Group& group);
    [[nodiscard]] Step& root_of(Step& step) const;
    /// The root, if the parent has ended.
    [[nodiscard]] Step& parent_of(Step& step) const;
    /// The step that a failure in `origin` counts against. That of a spawned step is its parent's, once it is ready.
    [[nodiscard]] Step& step_to_fail(Step& origin) const;
    void fail_or_restart(Group& group, Step& step, const v1::Failure& cause);
    /// The step goes on without the cause's rank, or without all of the part's if it names none.
    void lose_ranks(Group& group, Step& step, std::uint32_t index, const v1::Failure& cause);
    void note_loss(Group& group, Step& root, const v1::Failure& cause);
    /// The step for which the signs of life in `step` count; see silence.h.
    [[nodiscard]] Step& watched_root_of(Group& group, Step& step) const;
    void note_life(Group& group, Step& step, std::int64_t time_ms);
    [[nodiscard]] v1::Reply note_silence(Group& group, Step& step, Part& part, const v1::ReportStep& report);
    void note_failures(Group& group, Step& step, Member& member, const v1::ReportStep& report);
    void fail_alone(Group& group, Step& step, const v1::Failure& cause);
    void part_is_ready(Group& group, Step& step, Part& part);
    /// It has no part that is open, and waits for no other step.
    [[nodiscard]] static bool is_over(const Group& group, const Step& step);
    /// Whether a warning has kept it from finishing its work.
    [[nodiscard]] static bool was_cut_short(const Group& group, const Step& step);
    [[nodiscard]] Entry& require(std::uint64_t step_id);
    void hold_caller(Step& step);
    void release_caller(Group& group, Step& step);
    /// For a step that has just started, or been restored.
    void activate(Group& group, Step& step);
    void send_signal(Group& group, Step& step, int signal, const std::string& why);
    void part_failed(Group& group, Step& origin, Member& member, const v1::Failure& reported);
    void limit_to_stretch(const Group& group, Step& step) const;
    void watch_deadline(Group& group, Step& step);
    void await_cutoff(Group& group, Step& step);
    void warn(Group& group, Step& step, const std::string& why);
    void note_missed_deadline(Group& group, const Step& step);
    void fail_after_warning(Group& group, Step& step, const std::string& how);
    void fail_for_time(Group& group, Step& step, const v1::Failure& cause);
    /// For a part whose member has gone.
    void abandon_part(Group& group, Step& step, std::uint32_t index);
    void close_part(Group& group, Step& step, std::uint32_t index);
    void end(Group& group, Step& step);
    void drop_old_evidence(Group& group);
    /// Stores the step's new revision and tells its followers.
    void publish(Group& group, Step& step);
    void answer_followers(Group& group, Step& step, const std::set<CallId>& followers);
    void drop(const Step& step);
    /// For a call that needs a step which has failed or ended.
    [[nodiscard]] static Refusal end_of(const Group& group, const Step& step);
    /// For a fence that needs a part which is done.
    [[nodiscard]] static Refusal departure_from(const Group& group, const Step& step, const Part& part);
    [[nodiscard]] static std::string describe_wait(const Group& group, const Step& step);
    /// False if the call has to wait.
    bool answer_await(const Group& group, CallId call, PartCursor after);

    Context& context_;
    Leases& leases_;
    Calls& calls_;
    History& history_;
    Fences& fences_;
    Chunks& chunks_;
    Groups& groups_;
    std::map<std::uint64_t, Entry> entries_;
    /// For a group's id and an AwaitStep call, the last part that the call has seen.
    std::map<std::pair<std::uint64_t, CallId>, PartCursor> awaiting_;
    /// A lease, and the id of a step that it has ordered.
    std::set<std::pair<LeaseId, std::uint64_t>> callers_;
    /// A member's lease, a step's id, and the index of the member's part that is not done.
    std::set<std::tuple<LeaseId, std::uint64_t, std::uint32_t>> open_parts_;
};

} // namespace rdv::core
