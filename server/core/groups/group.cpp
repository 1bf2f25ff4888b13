#include "server/core/groups/group.h"

#include <fmt/core.h>

#include "server/core/groups/pauses.h"
#include "status/attendance.h"
#include "status/failure.h"
#include "support/text.h"

namespace rdv::core {

void note_time(std::int64_t& time_ms, bool has_happened, Time now) {
    if (has_happened && time_ms == 0) {
        time_ms = to_ms(now);
    }
}

Step::State Step::state() const {
    if (has_ended()) {
        return failure ? State::failed : State::finished;
    }
    if (failure) {
        return State::ending;
    }
    return started_ms == 0 ? State::queued : State::running;
}

std::size_t Step::ranks_left_in(const Part& part) const {
    const auto end = part.first_rank + static_cast<std::uint32_t>(part.slots.size());
    return part.slots.size() - static_cast<std::size_t>(
                                   std::distance(lost_ranks.lower_bound(part.first_rank), lost_ranks.lower_bound(end)));
}

bool Step::is_exiting() const {
    return spawned.empty() &&
           std::ranges::all_of(parts, [](const Part& part) { return part.progress.exiting_ms != 0; });
}

Member* Group::member_with(LeaseId lease) const {
    const auto found = by_lease.find(lease);
    return found == by_lease.end() ? nullptr : found->second;
}

bool Group::has_submission(const std::string& submission) const {
    return std::ranges::count(submissions, submission) > 0;
}

void Group::add_submission(const std::string& submission) {
    if (!submission.empty() && !has_submission(submission)) {
        submissions.push_back(submission);
    }
}

std::uint64_t Group::ranks() const {
    std::uint64_t sum = 0;
    for (const auto* member : places) {
        sum += member->job.ranks();
    }
    return sum;
}

std::int64_t Group::deadline_ms() const {
    const auto* run = attempt();
    std::int64_t earliest = run != nullptr && !run->has_ended() ? run->cutoff_ms : 0;
    for (const auto* member : places) {
        earliest = earlier_of(earliest, member->state == Member::State::running ? member->deadline_ms : 0);
    }
    return earliest;
}

std::int64_t Group::end_of_stretch(Time now) const {
    const auto began = terms.policy.has_script() && completed_ms != 0 ? from_ms(completed_ms) : now;
    return terms.policy.stretch_ms() == 0 ? 0 : to_ms(began + to_duration(terms.policy.stretch_ms()));
}

bool Group::script_needs(const Member& member) const {
    if (!is_held() || attempt() == nullptr || attempt()->has_ended()) {
        return false;
    }
    // A script that has exited with 0 may have passed over the end of ranks whose host had just been lost.
    return terms.policy.needs_all_hosts() ? script_runs() || !member.open_parts.empty() : runs_script(member);
}

bool Group::is_done_with(const Member& member) const {
    if (is_held()) {
        const bool is_leaving = member.job.has_script() && member.interrupted_by != 0 && !script_is_ending();
        return !runs_script(member) && member.open_parts.empty() && (is_leaving || (is_drained() && script_runs()));
    }
    const auto* run = attempt();
    return run != nullptr && !members_stay(terms.policy) && !run->failure && !run->warned &&
           member.open_parts.empty() &&
           ((member.slots() == member.job.ranks() && !run->interrupted) || run->has_ended());
}

bool Group::restarts_after(v1::Failure::Kind kind) const {
    if (attempt() == nullptr || released || !has_restarts_left() || kind == v1::Failure::CANCELLED) {
        return false;
    }
    const auto& chosen = terms.policy.restart_on();
    if (chosen.empty() || kind == v1::Failure::NOT_DONE) {
        // CANNOT_START is retried only after a restart: the program has then started before, so it can be missing only
        // on a new member's host.
        return kind != v1::Failure::RAN_TOO_LONG && (kind != v1::Failure::CANNOT_START || restarts > 0);
    }
    return std::ranges::any_of(chosen, [kind](int one) {
        return one == kind || (one == v1::Failure::INTERRUPTED && kind == v1::Failure::OUT_OF_TIME);
    });
}

std::optional<Time> Group::complete_at() const {
    if (active == terms.jobs) {
        return Time{};
    }
    if (terms.min_jobs == 0 || active < terms.min_jobs) {
        return std::nullopt;
    }
    return quorum_ms == 0 ? Time{} : from_ms(quorum_ms) + terms.last_call;
}

std::int64_t earlier_of(std::int64_t left_ms, std::int64_t right_ms) {
    return left_ms == 0 || right_ms == 0 ? left_ms + right_ms : std::min(left_ms, right_ms);
}

std::string describe(const Member& member) {
    const auto index = index_of(member.job);
    return fmt::format("{} ({} on {}, pid {})", index ? fmt::format("job {}", *index) : "a job",
                       printable(member.client.program()), printable(member.client.host()), member.client.pid());
}

std::string describe(const Group& group, const Member& member) {
    if (group.is_held() || !member.position || member.job.ranks() == 0) {
        return describe(member);
    }
    std::uint64_t first = 0;
    for (std::uint32_t i = 0; i < *member.position; ++i) {
        first += group.places[i]->job.ranks();
    }
    const auto count = member.job.ranks();
    return fmt::format("{} with {}", describe(member),
                       count == 1 ? fmt::format("rank {}", first)
                                  : fmt::format("ranks {}-{}", first, first + count - 1));
}

std::string title_of(const Group& group) {
    return "group " + in_quotes(group.name);
}

std::string title_of(const Group& group, const Step& step) {
    if (step.is_script() || step.is_check()) {
        return (step.is_script() ? "the script of " : "the --until command of ") + title_of(group);
    }
    if (group.is_held() || step.is_spawned()) {
        return fmt::format("{}step {} of {}", step.is_spawned() ? "spawned " : "", step.number, title_of(group));
    }
    return group.terms.policy.max_restarts() == 0 ? title_of(group)
                                                  : fmt::format("attempt {} of {}", step.restarts + 1, title_of(group));
}

v1::Failure failure_of(v1::Failure::Kind kind, const std::string& detail, const std::string& host) {
    v1::Failure failure;
    failure.set_kind(kind);
    failure.set_detail(detail);
    failure.set_host(host);
    return failure;
}

v1::Failure cancellation_by(const v1::Client& client, const std::string& reason) {
    return failure_of(v1::Failure::CANCELLED,
                      fmt::format("it was cancelled by {}{}{}", describe(client), reason.empty() ? "" : ": ",
                                  utf8_prefix(reason, limits::label_bytes)));
}

v1::Failure as_reported(v1::Failure failure) {
    for (auto* text : {failure.mutable_host(), failure.mutable_program(), failure.mutable_detail()}) {
        text->resize(utf8_prefix(*text, limits::label_bytes).size());
    }
    failure.clear_spawned();
    failure.clear_advice();
    failure.clear_out_of_contact();
    failure.clear_first_out_of_contact();
    failure.DiscardUnknownFields();
    return failure;
}

v1::Failure interruption_of(const Member& member) {
    auto failure = failure_of(v1::Failure::INTERRUPTED, "", member.client.host());
    failure.set_signal(member.interrupted_by);
    return failure;
}

v1::Failure lack_of_time(const Member& member, Time now, Duration need) {
    const auto left = std::max(from_ms(member.deadline_ms) - now, Duration{});
    return failure_of(v1::Failure::OUT_OF_TIME,
                      fmt::format("the job on {} has only {} left, and the group needs more than {}",
                                  member.client.host(), format_duration(left), format_duration(need)),
                      member.client.host());
}

v1::Failure end_after_warning(const Group& group, const std::string& how, bool was_early) {
    return failure_of(v1::Failure::OUT_OF_TIME,
                      fmt::format("the program ended after the {} that {}{}",
                                  signal_name(group.terms.policy.warn_signal()),
                                  was_early ? "made way for the hosts that stood by" : "warned of its deadline",
                                  how.empty() ? "" : ", when " + how));
}

v1::Failure end_of_time(const Group& group) {
    return failure_of(v1::Failure::OUT_OF_TIME,
                      fmt::format("the {} has run for the {} that --time allows",
                                  group.terms.policy.has_script() ? "script" : "program",
                                  format_duration(to_duration(group.terms.policy.stretch_ms()))));
}

std::string advice_after(const Group& group, v1::Failure::Kind kind) {
    const bool may_restart = group.terms.policy.max_restarts() > 0;
    const bool is_used_up = may_restart && !group.has_restarts_left();
    if (is_hopeless(group)) {
        return why_hopeless(group);
    }
    if (group.attempt() == nullptr || !(kind == v1::Failure::OUT_OF_TIME || kind == v1::Failure::NOT_DONE ||
                                        (kind == v1::Failure::INTERRUPTED && is_used_up))) {
        return "";
    }
    return fmt::format("the work is not done, and {}: start it again to go on from its checkpoint",
                       is_used_up    ? "its restarts are used up"
                       : may_restart ? "--restart-on leaves out `interrupt`"
                                     : "it has no --max-restarts");
}

Refusal refusal_for(const std::string& title, const v1::Failure& failure) {
    return {v1::Error::GROUP_FAILED, fmt::format("{} failed: {}", title, rdv::describe(failure)), failure};
}

} // namespace rdv::core
