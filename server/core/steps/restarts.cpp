#include "server/core/steps/restarts.h"

#include <csignal>

#include <fmt/core.h>

#include "server/core/groups/group_records.h"
#include "server/core/groups/pauses.h"
#include "server/core/groups/succession.h"
#include "status/failure.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv::core {
namespace {

std::string name_of_check(const std::string& command) {
    constexpr std::size_t most_bytes = 100;
    return "--until " + in_quotes(utf8_prefix(command, most_bytes));
}

/// What the failed check has done, as the end of a sentence. Nothing if it was kept from answering.
std::optional<std::string> verdict_of(const v1::Failure& failure) {
    switch (failure.kind()) {
    case v1::Failure::MEMBER_LOST:
    case v1::Failure::INTERRUPTED:
        return std::nullopt;
    case v1::Failure::RAN_TOO_LONG:
        return "gave no answer in time";
    default:
        return fmt::format("exited with status {}", exit_status_of(failure));
    }
}

/// No further attempt could change its answer.
bool cannot_run(const v1::Failure& failure) {
    return failure.status() == status_if_missing || failure.status() == status_if_unusable;
}

} // namespace

void Restarts::review(Group& group) {
    roll_calls_.erase(group.id);
    const auto& step = *group.attempt();
    if (!step.has_ended()) {
        consider_regrouping(group);
        return;
    }
    if (!is_checked(group)) {
        return;
    }
    if (!step.failure) {
        // Where the members do not wait for each other, the last to leave ends the group.
        if (members_stay(group.terms.policy)) {
            groups_.finish(group);
        }
        return;
    }
    if (group.restart_due && group.restart_at_ms == 0) {
        judge_attempt(group);
        save(context_.journal, group);
    }
    if (!group.restart_due || is_hopeless(group)) {
        if (const auto culprit = group.members.find(group.culprit);
            culprit != group.members.end() && group.strikes > 0 && step.failure->kind() != v1::Failure::OUT_OF_TIME) {
            steps_.blame(group, culprit->second);
        }
        groups_.fail(group, *step.failure);
    } else if (group.active == 0 && admissions_.standing_by(group.name) == 0 &&
               std::ranges::count(group.places, SIGINT, &Member::interrupted_by) > 0) {
        // A launcher reports any scheduler's signal as SIGTERM, so a SIGINT came from somebody at a terminal. No
        // requeued job will come to fill the places.
        groups_.fail(group, *step.failure);
    } else if (is_ready(group)) {
        call_roll(group, false);
    }
}

bool Restarts::is_checked(Group& group) {
    const auto& until = group.terms.policy.until();
    const auto failure = group.attempt()->failure;
    // A check would not bring back results or output that a launcher has lost.
    const auto kind = failure.value_or(v1::Failure{}).kind();
    if (until.empty() || kind == v1::Failure::CANCELLED || kind == v1::Failure::LAUNCHER_FAILED) {
        return true;
    }
    const auto* check = Steps::last_check(group);
    if (check != nullptr && !check->has_ended()) {
        return false;
    }
    if (check != nullptr && !check->failure) {
        groups_.finish(group);
        return false;
    }
    const auto verdict = check != nullptr ? verdict_of(*check->failure) : std::nullopt;
    if (check != nullptr && cannot_run(*check->failure)) {
        groups_.fail(group,
                     failure_of(v1::Failure::CANCELLED,
                                fmt::format("{} could not run on {}, where it {}; the job's output says why",
                                            name_of_check(until), check->failure->host(), verdict.value_or(""))));
        return false;
    }
    if (!verdict) {
        const auto member = std::ranges::find_if(
            group.places, [&](const Member* one) { return group.is_active(*one) && one->interrupted_by == 0; });
        if (member != group.places.end()) {
            steps_.start_check(group, **member);
            return false;
        }
    }
    if (!failure) {
        steps_.fail_finished_attempt(
            group, failure_of(v1::Failure::NOT_DONE,
                              fmt::format("the {} exited with 0, but {} {}", group.is_held() ? "script" : "program",
                                          name_of_check(until), verdict.value_or("had no job left to run in"))));
    }
    return true;
}

void Restarts::consider_regrouping(Group& group) {
    if (admissions_.standing_by(group.name) == 0 || !may_regroup(group)) {
        return;
    }
    const auto standing_by = admissions_.members_standing_by(group.name);
    if (const auto due = time_to_regroup(group, standing_by, context_.now()); due && *due > context_.now()) {
        groups_.review_at(group, *due);
    } else if (due) {
        steps_.warn_early(group, *group.attempt(),
                          fmt::format("to make way for {} on standby", counted(standing_by.size(), "host")));
    }
}

bool Restarts::is_ready(Group& group) {
    members_.dismiss_those_out_of_time(group);
    const auto complete_at = group.complete_at();
    if (!complete_at || admissions_.is_seating(group)) {
        return false;
    }
    // Just after a restart of the server, the jobs that stood by are still on their way back.
    const bool lacks_jobs = group.restored && group.active < group.terms.jobs;
    auto due = std::max({*complete_at, from_ms(group.restart_at_ms),
                         lacks_jobs ? context_.started + context_.settings.resume_grace : Time{}});
    // The successor of a job that has reached its limit often gets that job's hosts, and then needs no further restart.
    if (const auto& last = *group.attempt();
        group.terms.policy.counts_hosts() && last.warned && !last.warned_early && group.active < last.width()) {
        due = std::max(due, from_ms(last.ended_ms) + group.terms.last_call);
    }
    if (context_.now() < due) {
        groups_.review_at(group, due);
        return false;
    }
    return std::ranges::none_of(
        group.places, [&](const Member* member) { return group.is_active(*member) && member->interrupted_by != 0; });
}

void Restarts::call_roll(Group& group, bool is_repeat) {
    auto& roll = roll_calls_[group.id] = {.called = context_.now(), .is_repeat = is_repeat};
    for (const auto* member : group.places) {
        if (group.is_active(*member)) {
            roll.questions.push_back(leases_.ask(member->lease, [this, &group, &roll] {
                if (++roll.answers == roll.questions.size()) {
                    all_have_answered(group);
                }
            }));
        }
    }
}

void Restarts::all_have_answered(Group& group) {
    const auto roll = std::move(roll_calls_.extract(group.id).mapped());
    if (!is_ready(group)) {
        return;
    }
    // A slow roll call is repeated only once, so that a server under load still goes on.
    const bool is_stale = !roll.is_repeat && context_.now() - roll.called > context_.settings.heartbeat();
    if (is_stale || std::ranges::any_of(group.places, [&](const Member* member) {
            return group.is_active(*member) && leases_.stream_of(member->lease) == 0;
        })) {
        call_roll(group, is_stale);
        return;
    }
    if (const auto vacant = group.places.size() - group.active; vacant > 0) {
        members_.close_places(group, [&](const Member& member) { return !group.is_active(member); });
        history_.record(v1::Event::GROUP_SHRANK, group.name,
                        fmt::format("{} shrank by {} to {}", title_of(group), counted(vacant, "job"), group.active));
    }
    count_restart(group);
    group.restart_due = false;
    group.quorum_ms = 0;
    group.restart_at_ms = 0;
    group.has_progressed = false;
    if (const auto before = group.attempt()->width(); group.attempt()->warned_early && group.active > before) {
        history_.record(
            v1::Event::GROUP_GREW, group.name,
            fmt::format("{} grew by {} to {}", title_of(group), counted(group.active - before, "job"), group.active));
    }
    steps_.start_attempt(group);
    groups_.changed(group);
}

} // namespace rdv::core
