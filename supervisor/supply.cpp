#include "supervisor/supply.h"

#include <algorithm>

#include <fmt/core.h>

#include "supervisor/allowance.h"
#include "supervisor/delays.h"
#include "supervisor/job_script.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

using batch::Obstacle;

std::string reason_of(const batch::ListedJob& job) {
    return job.reason.empty() ? job.state_name : job.reason;
}

} // namespace

bool Supply::observe(const View& view) {
    const auto& batches = view.submission.ledger().batches();
    const auto last_stored_ms = batches.empty() ? view.now_ms : batches.rbegin()->stored_ms();
    const auto before = std::exchange(at_server_, count_at_server(shape_, view.group, view.now_ms, queue_wait_ms_));
    if (at_server_.last_arrival_ms > last_stored_ms) {
        queue_wait_ms_ = at_server_.last_arrival_ms - last_stored_ms;
    }
    if (at_server_.healthy != before.healthy) {
        obstructed_since_ms_.reset();
    }
    return at_server_.lasting() < before.lasting() || at_server_.healthy < before.healthy ||
           at_server_.has_any != before.has_any;
}

/// A submission of format 1 does not say how many jobs it needs.
std::uint32_t Supply::least() const {
    return std::max(shape_.least_jobs(), 1U);
}

std::optional<std::string> Supply::why_hopeless(const Situation& now, const JobsAtScheduler& jobs) {
    const auto left =
        jobs.expected() + at_server_.foreign +
        std::max<std::size_t>(jobs.running.size(), at_server_.healthy + at_server_.unhealthy - at_server_.unreachable);
    const bool waits = phase_of(now.view.group) == GroupPhase::waiting;
    if (left >= least() || (!waits && (left > 0 || at_server_.has_any))) {
        short_since_ms_.reset();
        return why_obstructed(now, jobs, left);
    }
    // Where only pending jobs count against the cap, each that starts makes room.
    const bool makes_room = now.ledger.was_queue_full() && !jobs.pending.empty() && jobs.obstructed.empty();
    short_since_ms_ = makes_room ? now.view.now_ms : short_since_ms_.value_or(now.view.now_ms);
    const auto cause = why_too_few(now, jobs, left);
    if (cause.empty()) {
        return std::nullopt;
    }
    return fmt::format("it needs {}, but the scheduler has {} left{}", counted(least(), "job"),
                       left == 0 ? "none" : fmt::format("only {}", left), cause);
}

/// The rest of the sentence, or nothing if more jobs may come.
std::string Supply::why_too_few(const Situation& now, const JobsAtScheduler& jobs, std::size_t left) const {
    const auto& ledger = now.ledger;
    const auto longest = at_server_.has_any ? delay::refusals : delay::refusals_without_hosts;
    if (!ledger.refusal().empty() &&
        now.view.now_ms - std::max(ledger.refused_since_ms(), short_since_ms_.value_or(0)) >= longest.count()) {
        return ", and takes no more: " + ledger.refusal();
    }
    const auto hint = jobs.kept_by(Obstacle::failed_start) > 0
                          ? "; of one that it could not start it says: " +
                                reason_of(jobs.obstructed.at(Obstacle::failed_start).back())
                          : fmt::format("; the output of those that started should say why, by default in {}/{}.*",
                                        shape_.folder(), job_name(shape_.group()));
    if (has_set_expired(ledger, now.view.recipe)) {
        return ", and a whole set of its jobs has run out of time while they waited for the others; submit it with a "
               "longer time limit, or as fewer and larger jobs";
    }
    if (left == 0 && !now.is_wanted) {
        const auto is_cancelled = [](const auto& job) { return job.end.cause == batch::JobEnd::Cause::job_cancelled; };
        return std::ranges::any_of(now.queue.jobs, is_cancelled) ? "; its jobs were cancelled there" : hint;
    }
    return left + allowance_of(ledger, now.view.recipe) < least()
               ? fmt::format(", and --max-replacements allows only {}{}", shape_.most_replacements(), hint)
               : "";
}

std::optional<std::string> Supply::why_obstructed(const Situation& now, const JobsAtScheduler& jobs, std::size_t left) {
    const auto& group = now.view.group;
    // A cap makes way when other jobs end. Those of other people cannot be seen, but `rdv submit` may have read the
    // cap.
    const bool has_no_other_jobs =
        now.queue.users_running_jobs && now.queue.users_running_jobs <= now.jobs.running.size();
    const auto certain = jobs.kept_by(Obstacle::request) + (has_no_other_jobs ? jobs.kept_by(Obstacle::user_cap) : 0);
    const auto shared =
        jobs.kept_by(Obstacle::other_cap) + (shape_.fits_caps() ? 0 : jobs.kept_by(Obstacle::shared_cap));
    const auto doubtful = jobs.kept_by(Obstacle::closed) + (has_no_other_jobs ? shared : 0);
    if (phase_of(group) != GroupPhase::waiting || at_server_.healthy == 0 || jobs.running.size() > at_server_.healthy ||
        jobs.ending > 0 || left >= least() + certain + doubtful) {
        obstructed_since_ms_.reset();
        return std::nullopt;
    }
    obstructed_since_ms_ = obstructed_since_ms_.value_or(now.view.now_ms);
    // A scheduler may take a while to bring a reason up to date.
    const bool is_certain = left < least() + certain && (starts_of(group) == 0 || group.policy().held());
    if (now.view.now_ms - *obstructed_since_ms_ < (is_certain ? delay::obstacle : delay::doubtful_obstacle).count()) {
        return std::nullopt;
    }
    const auto& [obstacle, kept] = *std::ranges::max_element(jobs.obstructed, {}, [](const auto& entry) {
        return std::pair(entry.first != Obstacle::hold && entry.first != Obstacle::failed_start, entry.second.size());
    });
    const auto& job = kept.front();
    return fmt::format("it needs {} at once, but the scheduler starts no more than {}, and says: {}{}{}",
                       counted(least(), "job"), at_server_.healthy, reason_of(job),
                       job.meaning.empty() ? "" : " (" + job.meaning + ")",
                       obstacle > Obstacle::other_cap ? "" : "; ask for fewer jobs, or choose another queue with -o");
}

Demand Supply::demand(const Situation& now, const JobsAtScheduler& jobs) {
    const auto now_ms = now.view.now_ms;
    const bool waits = phase_of(now.view.group) == GroupPhase::waiting;
    // A job on a host that hangs, or one that the group has cast out, may count as running for long. So when the
    // scheduler and the server have disagreed for a while, the server is believed.
    if (const std::pair counts(jobs.running.size(), at_server_.healthy);
        std::exchange(running_counts_, counts) != counts) {
        counts_changed_ms_ = now_ms;
    }
    const std::chrono::milliseconds unchanged(now_ms - counts_changed_ms_);
    const auto limit = waits && starts_of(now.view.group) > 0 ? delay::absence_at_restart : delay::absence;
    const auto whole = jobs.running.size() - std::min<std::size_t>(jobs.running.size(), at_server_.incomplete);
    const auto running = std::max<std::size_t>(at_server_.healthy, unchanged >= limit ? 0 : whole);
    const auto held = waits && at_server_.has_any && unchanged >= delay::hold ? jobs.kept_by(Obstacle::hold) : 0;

    const auto at_hand = static_cast<std::uint32_t>(jobs.expected() - held + running + at_server_.foreign);
    const auto lasting = at_hand - at_server_.expiring;
    const auto wanted = shape_.jobs() + shape_.spares();
    const auto missing = wanted - std::min(wanted, lasting);
    Demand demand{.jobs = now.is_wanted ? missing : 0,
                  .successors = std::min(missing, at_server_.expiring),
                  .is_essential = lasting < shape_.jobs()};
    demand.why = at_hand >= wanted ? fmt::format("the time limit of {} is near", counted(at_server_.expiring, "job"))
                 : held > 0        ? fmt::format("the others have long waited for {} on hold", counted(held, "job"))
                                   : fmt::format("only {} of its {} jobs are left", at_hand, wanted);
    return demand;
}

} // namespace rdv::submit
