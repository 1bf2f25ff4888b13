// Keeps a submitted group full: carries out what Upkeep decides.
//
// No process has to stay on the submit host for this. Each job runs a supervisor, and so does `rdv submit --wait`. Only
// the one that holds a name on the server acts, and another takes the name when its lease has ended.
#pragma once

#include <optional>
#include <string>

#include "cli/submit/registry.h"
#include "supervisor/planner.h"

namespace rdv::submit {

/// Its calls throw if the server fails them.
class Supervisor {
public:
    Supervisor(cli::Client& client, Recipe recipe, Submission submission);

    /// Takes the lead if nobody has it. False if another has, or if the scheduler cannot be asked from this host.
    [[nodiscard]] bool leads();
    void resign();
    [[nodiscard]] bool can_lead() const { return can_ask_scheduler_; }

    /// For the leader. `group` is the submission's, and empty while none of its jobs is there.
    /// Returns why, if the group can never run again.
    [[nodiscard]] std::optional<std::string> tend(const v1::GroupStatus& group, std::int64_t now_ms);
    /// The longest that the next call of `tend` should be put off.
    [[nodiscard]] std::uint64_t idle_ms() const;

    /// Withdraws the queued jobs of a group that has ended, unless they may be on their way to form it again.
    void clear_up_after(const v1::GroupStatus& group);

    /// With the jobs that others have added.
    [[nodiscard]] const Submission& current_submission();
    /// Needs no server.
    [[nodiscard]] const Submission& last_known_submission() const { return submission_; }

private:
    /// False if the submission's record has gone.
    bool reload();
    [[nodiscard]] std::optional<std::string> tend_shape(int shape, const v1::GroupStatus& group, std::int64_t now_ms);
    void submit_more(int shape, const Decision& decision, const Queue& queue, std::int64_t now_ms);

    Registry registry_;
    Recipe recipe_;
    Submission submission_;
    /// One for each shape.
    std::vector<Upkeep> upkeeps_;
    std::string token_;
    bool has_led_ = false;
    bool can_ask_scheduler_;
    bool scheduler_has_answered_ = false;
    int unanswered_listings_ = 0;
    std::string last_refusal_;
};

} // namespace rdv::submit
