#include "supervisor/planner.h"

#include <algorithm>
#include <csignal>
#include <set>
#include <utility>

#include <fmt/core.h>

#include "cli/submit/script.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

constexpr std::int64_t shortest_listing_pause_ms = 1'000;
constexpr std::int64_t longest_listing_pause_ms = 60'000;
/// Time limits draw near without an event.
constexpr std::int64_t longest_idle_ms = 5'000;
/// How long a job that the scheduler counts as running may stay away from the server before it is replaced.
constexpr std::int64_t patience_with_absentee_ms = 120'000;
constexpr std::int64_t patience_with_absentee_at_restart_ms = 20'000;
constexpr std::int64_t patience_with_refusals_ms = 60'000;
constexpr std::int64_t usual_start_of_job_ms = 120'000;

bool is_present(const v1::Member& job) {
    return job.state() != v1::Member::LEFT && job.state() != v1::Member::FAILED;
}

bool has_step(const v1::GroupStatus& group, v1::StepStatus::State state) {
    return std::ranges::count(group.steps(), state, &v1::StepStatus::state) > 0;
}

} // namespace

bool has_ended(const v1::GroupStatus& group) {
    return group.state() == v1::GroupStatus::FINISHED || group.state() == v1::GroupStatus::FAILED;
}

bool may_form_again(const v1::GroupStatus& group) {
    if (group.state() == v1::GroupStatus::FINISHED) {
        return std::ranges::count(group.members(), 0, &v1::Member::interrupted_by) == 0;
    }
    // The scheduler's signal may reach a rank before it reaches the launcher.
    const auto& cause = group.cause();
    return group.state() == v1::GroupStatus::FAILED &&
           (cause.kind() == v1::Failure::INTERRUPTED || cause.kind() == v1::Failure::MEMBER_LOST ||
            cause.signal() == SIGTERM || cause.signal() == SIGKILL);
}

std::uint32_t jobs_present(const v1::GroupStatus& group) {
    return static_cast<std::uint32_t>(std::ranges::count_if(group.members(), is_present) + group.late_jobs_size());
}

Upkeep::Phase Upkeep::phase_of(const v1::GroupStatus& group) {
    if (has_ended(group)) {
        return may_form_again(group) ? Phase::ending : Phase::over;
    }
    if (group.state() == v1::GroupStatus::GATHERING) {
        return Phase::waiting;
    }
    const auto is_done = [](const v1::Member& job) {
        return job.state() == v1::Member::LEFT && job.interrupted_by() == 0;
    };
    if (std::ranges::any_of(group.members(), is_done)) {
        return Phase::ending;
    }
    const bool runs = has_step(group, v1::StepStatus::RUNNING);
    if (group.policy().held()) {
        // Between two steps its script may be at work, and may never need the missing hosts.
        const bool needs_hosts = group.steps().empty() || has_step(group, v1::StepStatus::QUEUED);
        return !runs && needs_hosts && group.vacancies() > 0 ? Phase::waiting : Phase::open;
    }
    if (group.policy().max_restarts() == 0 || (runs && group.restarts() >= group.policy().max_restarts())) {
        return Phase::closed;
    }
    return !runs && group.vacancies() > 0 ? Phase::waiting : Phase::open;
}

/// A successor should start when its predecessor stops being of use. One that comes early spends its own time
/// standing by, so the lead is the wait that the queue has last shown, and at most half a job's life.
bool Upkeep::is_expiring(const v1::Member& job, std::int64_t margin_ms) const {
    const auto end_of_use = job.deadline_ms() - margin_ms;
    const auto life = std::max<std::int64_t>(end_of_use - job.arrived_ms(), 0);
    const auto lead = std::clamp(queue_wait_ms_, std::min(usual_start_of_job_ms, life / 4), life / 2);
    return job.deadline_ms() != 0 && now_ms_ >= end_of_use - lead;
}

void Upkeep::observe(const Recipe& recipe, const v1::GroupStatus& group, std::int64_t now_ms) {
    now_ms_ = now_ms;
    Census census{.phase = phase_of(group), .starts = group.id() == 0 ? 0 : group.restarts() + 1};
    const auto& policy = group.policy();
    const auto idle_margin = std::max(static_cast<std::int64_t>(policy.need_ms()), recipe.early_end_ms());
    const auto busy_margin = std::max(static_cast<std::int64_t>(policy.warn_ms()), recipe.early_end_ms());
    std::int64_t last_arrival_ms = 0;
    std::set<std::string_view> with_sound_node;
    std::set<std::string_view> with_lost_node;
    const auto count = [&](const v1::Member& job, bool is_busy) {
        const bool is_ours = job.job().submission() == recipe.submission();
        const bool is_sound = is_present(job) && job.state() != v1::Member::UNREACHABLE && job.interrupted_by() == 0;
        census.has_any |= is_ours && is_sound;
        if (job.job().shape() != recipe.shape()) {
            return;
        }
        if (is_ours && job.job().nodes() > 1 && (is_sound || !is_present(job))) {
            (is_sound ? with_sound_node : with_lost_node).insert(job.job().scheduler_job());
        }
        if (!is_sound) {
            (is_ours ? census.doubtful : census.foreign) += is_present(job) ? 1 : 0;
            return;
        }
        ++(is_ours ? census.sound : census.foreign);
        census.expiring +=
            census.phase != Phase::closed && is_expiring(job, is_busy ? busy_margin : idle_margin) ? 1 : 0;
        last_arrival_ms = std::max(last_arrival_ms, is_ours ? job.arrived_ms() : 0);
    };
    for (const auto& job : group.members()) {
        count(job, census.phase != Phase::waiting);
    }
    for (const auto& job : group.late_jobs()) {
        count(job, false);
    }
    const auto nodes = nodes_of(recipe);
    census.doubtful = (census.sound % nodes + census.doubtful + nodes - 1) / nodes;
    census.sound /= nodes;
    census.foreign /= nodes;
    census.expiring = std::min((census.expiring + nodes - 1) / nodes, census.sound + census.foreign);
    census.maimed = static_cast<std::uint32_t>(
        std::ranges::count_if(with_lost_node, [&](auto job) { return with_sound_node.contains(job); }));
    if (last_arrival_ms > recipe.last_submitted_ms()) {
        queue_wait_ms_ = last_arrival_ms - recipe.last_submitted_ms();
    }
    const auto lasting = [](const Census& counts) { return counts.sound + counts.foreign - counts.expiring; };
    const bool is_first_arrival = !census_.has_any && census.has_any;
    if (census.phase != census_.phase || lasting(census) < lasting(census_) || is_first_arrival) {
        next_listing_ms_ = now_ms;
        listing_pause_ms_ = 0;
    }
    census_ = census;
}

std::int64_t Upkeep::idle_ms() const {
    return std::clamp(next_listing_ms_ - now_ms_, shortest_listing_pause_ms, longest_idle_ms);
}

std::uint32_t Upkeep::replacements_left(const Recipe& recipe) const {
    const auto used = census_.starts > recipe.starts() ? 0 : recipe.replacements();
    return recipe.most_replacements() - std::min(used, recipe.most_replacements());
}

void Upkeep::count_replacements(Recipe& recipe, std::uint32_t jobs) {
    recipe.set_replacements(recipe.most_replacements() - replacements_left(recipe) + jobs);
    recipe.set_starts(std::max(recipe.starts(), census_.starts));
    refused_since_ms_.reset();
}

void Upkeep::note_refusal(const std::string& why) {
    refused_since_ms_ = refused_since_ms_.value_or(now_ms_);
    refusal_ = why;
    next_listing_ms_ =
        now_ms_ + std::clamp(now_ms_ - *refused_since_ms_, shortest_listing_pause_ms, longest_listing_pause_ms);
}

/// A job on a host that hangs, or that the group has cast out, may count as running for long.
bool Upkeep::absentees_are_overdue(const Queue& queue) {
    if (const std::pair counts(queue.running, census_.sound); std::exchange(running_counts_, counts) != counts) {
        counts_changed_ms_ = now_ms_;
    }
    const bool restarts = census_.phase == Phase::waiting && census_.starts > 0;
    return now_ms_ - counts_changed_ms_ >=
           (restarts ? patience_with_absentee_at_restart_ms : patience_with_absentee_ms);
}

std::optional<std::string> Upkeep::why_hopeless(const Recipe& recipe, const Queue& queue) const {
    const auto left = queue.queued.size() + queue.in_transit + census_.foreign +
                      std::max<std::size_t>(queue.running, census_.sound + census_.doubtful);
    if (left >= recipe.least_jobs() || (census_.phase != Phase::waiting && (left > 0 || census_.has_any))) {
        return std::nullopt;
    }
    const auto shortage =
        fmt::format("it needs {}, but the scheduler has only {} left", counted(recipe.least_jobs(), "job"), left);
    if (refused_since_ms_ && now_ms_ - *refused_since_ms_ >= patience_with_refusals_ms) {
        return fmt::format("{}, and takes no more: {}", shortage, refusal_);
    }
    if (left == 0 && !census_.has_any) {
        return shortage + "; their output should say why";
    }
    if (left + replacements_left(recipe) < recipe.least_jobs()) {
        return fmt::format("{}, and --max-replacements allows only {}; their output should say why", shortage,
                           recipe.most_replacements());
    }
    return std::nullopt;
}

Decision Upkeep::propose(const Recipe& recipe, const Queue& queue) {
    using Kind = Decision::Kind;
    if (census_.phase == Phase::ending) {
        return {};
    }
    if (census_.phase == Phase::over || census_.phase == Phase::closed) {
        // The scheduler may have requeued a member that the server has not yet missed.
        const bool is_whole = census_.phase == Phase::over || queue.running >= census_.sound + census_.doubtful;
        return {.kind = is_whole && !queue.queued.empty() ? Kind::withdraw_queued : Kind::nothing};
    }
    if (const auto why = why_hopeless(recipe, queue)) {
        return {.kind = Kind::give_up, .why = *why};
    }
    const auto whole = queue.running - std::min<std::size_t>(queue.running, census_.maimed);
    const auto running = std::max<std::size_t>(census_.sound, absentees_are_overdue(queue) ? 0 : whole);
    const auto at_hand = queue.queued.size() + queue.in_transit + running + census_.foreign;
    const std::size_t wanted = recipe.jobs() + recipe.spares();
    const auto missing = wanted - std::min(wanted, at_hand - census_.expiring);
    const auto jobs = static_cast<std::uint32_t>(std::min<std::size_t>(missing, replacements_left(recipe)));
    // With no job at the server, either all were cancelled on purpose or new ones would fail as the first did.
    if (jobs == 0 || !census_.has_any) {
        refused_since_ms_.reset();
        return {};
    }
    return {.kind = Kind::submit,
            .jobs = jobs,
            .why = at_hand < wanted ? fmt::format("only {} of its {} jobs are left", at_hand, wanted)
                                    : fmt::format("the time limit of {} is near", counted(census_.expiring, "job"))};
}

Decision Upkeep::decide(const Recipe& recipe, const std::optional<Queue>& queue) {
    using Kind = Decision::Kind;
    auto decision = queue ? propose(recipe, *queue) : Decision{};
    const bool is_confirmed = decision.kind == Kind::withdraw_queued || decision.kind == proposed_;
    proposed_ = is_confirmed ? Kind::nothing : decision.kind;
    listing_pause_ms_ = std::clamp(decision.kind != Kind::nothing ? 0 : listing_pause_ms_ * 3 / 2,
                                   shortest_listing_pause_ms, longest_listing_pause_ms);
    const bool is_settled =
        queue && queue->queued.empty() && (census_.phase == Phase::closed || census_.phase == Phase::over);
    next_listing_ms_ = is_settled ? INT64_MAX : now_ms_ + listing_pause_ms_;
    return is_confirmed ? decision : Decision{};
}

} // namespace rdv::submit
