// Decides what a submitted group needs from its scheduler: more jobs, fewer, or an end. Does no I/O.
//
// Each shape of job has one of its own, and the recipe is that shape's. The caller shows it each status of the group,
// and the scheduler's list of jobs whenever it asks for one. The two are never taken at the same moment, so it acts
// only on what two lists in a row have shown.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/submit/schedulers.h"
#include "rdv/v1/rdv.pb.h"
#include "recipe.pb.h"

namespace rdv::submit {

[[nodiscard]] bool has_ended(const v1::GroupStatus& group);

/// Whether the group may have ended because the scheduler requeued its jobs, which then come to form it again.
[[nodiscard]] bool may_form_again(const v1::GroupStatus& group);

/// The jobs that wait, run or stand by, including those that are out of contact.
[[nodiscard]] std::uint32_t jobs_present(const v1::GroupStatus& group);

struct Decision {
    enum class Kind { nothing, submit, withdraw_queued, give_up };
    Kind kind = Kind::nothing;
    /// How many to submit.
    std::uint32_t jobs = 0;
    /// A clause for the user.
    std::string why;
};

/// Times are by the server's clock.
class Upkeep {
public:
    /// `group` is empty while none of the submission's jobs is there.
    void observe(const Recipe& recipe, const v1::GroupStatus& group, std::int64_t now_ms);
    /// Whether it is time for `decide`. Schedulers are shared, so that gets rarer while nothing happens.
    [[nodiscard]] bool wants_listing() const { return now_ms_ >= next_listing_ms_; }
    /// How long the caller may sleep if the group does not change.
    [[nodiscard]] std::int64_t idle_ms() const;

    /// `queue` is nothing if the scheduler gave no answer.
    [[nodiscard]] Decision decide(const Recipe& recipe, const std::optional<Queue>& queue);
    /// Enters the jobs of a Decision in the recipe's count.
    void count_replacements(Recipe& recipe, std::uint32_t jobs);
    /// The scheduler has not taken them.
    void note_refusal(const std::string& why);

private:
    enum class Phase {
        /// Nothing runs, and nothing can before more jobs have come.
        waiting,
        /// It runs, and a further job could still get a place.
        open,
        /// It runs for the last time.
        closed,
        /// Its jobs are leaving, or it has ended in a way that may have them come back.
        ending,
        over,
    };

    /// It counts jobs. Members on as many nodes as one job has count as one, whichever jobs they belong to.
    struct Census {
        Phase phase = Phase::waiting;
        /// How often the program has been started.
        std::uint32_t starts = 0;
        /// The submission's jobs that are in contact and have not been told to end.
        std::uint32_t sound = 0;
        /// Its other jobs that the server still counts on.
        std::uint32_t doubtful = 0;
        /// Jobs that were started in another way.
        std::uint32_t foreign = 0;
        /// Sound and foreign jobs whose time limit is so near that a successor is due.
        std::uint32_t expiring = 0;
        /// Jobs that go on although they have lost one of their nodes.
        std::uint32_t maimed = 0;
        /// A member of the submission is sound, of whatever shape.
        bool has_any = false;
    };

    [[nodiscard]] static Phase phase_of(const v1::GroupStatus& group);
    [[nodiscard]] bool is_expiring(const v1::Member& job, std::int64_t margin_ms) const;
    [[nodiscard]] std::uint32_t replacements_left(const Recipe& recipe) const;
    [[nodiscard]] bool absentees_are_overdue(const Queue& queue);
    [[nodiscard]] Decision propose(const Recipe& recipe, const Queue& queue);
    [[nodiscard]] std::optional<std::string> why_hopeless(const Recipe& recipe, const Queue& queue) const;

    std::int64_t now_ms_ = 0;
    Census census_;
    /// How long the latest jobs were queued.
    std::int64_t queue_wait_ms_ = 0;
    std::int64_t next_listing_ms_ = 0;
    std::int64_t listing_pause_ms_ = 0;
    Decision::Kind proposed_ = Decision::Kind::nothing;
    /// The running jobs by the scheduler's count and by the server's, and since when.
    std::pair<std::size_t, std::uint32_t> running_counts_;
    std::int64_t counts_changed_ms_ = 0;
    std::optional<std::int64_t> refused_since_ms_;
    std::string refusal_;
};

} // namespace rdv::submit
