// What becomes of a run, which is a group of launchers with one step, once that step has ended: the
// group finishes or fails, or the step starts again when the places are filled. The step may be ended early for that.
// A held group's script starts again in the same way.
#pragma once

#include "server/core/groups/admissions.h"

namespace rdv::core {

class Restarts {
public:
    Restarts(Context& context, Leases& leases, History& history, Groups& groups, Members& members, Steps& steps,
             const Admissions& admissions)
        : context_(context), leases_(leases), history_(history), groups_(groups), members_(members), steps_(steps),
          admissions_(admissions) {}

    void review(Group& group);
    /// For a group that has ended, or is being forgotten.
    void stop_tracking(const Group& group) { roll_calls_.erase(group.id); }

private:
    struct OpenRollCall {
        std::vector<Leases::Question> questions;
        std::size_t answers = 0;
        Time called;
        bool is_repeat = false;
    };

    /// For an attempt that has ended. False while the command of Policy.until has yet to answer, and if its answer has
    /// ended the group.
    [[nodiscard]] bool is_checked(Group& group);
    /// Ends the attempt early if the jobs that stand by are worth a restart.
    void consider_regrouping(Group& group);
    [[nodiscard]] bool is_ready(Group& group);
    void call_roll(Group& group, bool is_repeat);
    void all_have_answered(Group& group);

    Context& context_;
    Leases& leases_;
    History& history_;
    Groups& groups_;
    Members& members_;
    Steps& steps_;
    const Admissions& admissions_;
    std::map<std::uint64_t, OpenRollCall> roll_calls_;
};

} // namespace rdv::core
