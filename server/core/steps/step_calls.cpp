// The calls about steps. The changes of a step's state are in steps.cpp.
#include <fmt/core.h>

#include "proto/steps.h"
#include "server/core/groups/group_records.h"
#include "server/core/groups/group_status.h"
#include "server/core/steps/silence.h"
#include "server/core/steps/steps.h"
#include "status/evidence.h"
#include "status/failure.h"
#include "support/text.h"

namespace rdv::core {
namespace {

constexpr int highest_signal = 64;

Refusal unknown_step() {
    return {v1::Error::NOT_FOUND, "the server does not know this step"};
}

Refusal lost_place(const Group& group, const v1::Failure& cause) {
    return {v1::Error::GROUP_FAILED,
            fmt::format("this job has lost its place in {}: {}", title_of(group), rdv::describe(cause)), cause};
}

} // namespace

Refusal Steps::end_of(const Group& group, const Step& step) {
    return step.failure ? refusal_for(title_of(group, step), *step.failure)
                        : Refusal(v1::Error::GROUP_ENDED, title_of(group, step) + " has finished");
}

Refusal Steps::departure_from(const Group& group, const Step& step, const Part& part) {
    const auto member = group.members.find(part.member);
    return {v1::Error::GROUP_FAILED,
            fmt::format("{} has left {}",
                        member == group.members.end() ? "the job on " + printable(part.host) : describe(member->second),
                        title_of(group, step))};
}

Steps::Entry& Steps::require(std::uint64_t step_id) {
    const auto found = entries_.find(step_id);
    if (found == entries_.end()) {
        throw unknown_step();
    }
    return found->second;
}

void Steps::drop(const Step& step) {
    const auto entry = entries_.extract(step.id);
    for (const auto call : entry.mapped().followers) {
        calls_.answer(call, unknown_step().body());
    }
}

void Steps::await(const v1::Request& request) {
    auto& group = groups_.require(request.await_step().group_id());
    if (!group.terms.has_policy) {
        throw Refusal(v1::Error::INVALID, title_of(group) + " has no policy, and so no steps");
    }
    const std::pair key{group.id, id_of(request)};
    const auto& await = request.await_step();
    const PartCursor after{await.after(), await.has_after_part() ? await.after_part() : UINT32_MAX};
    if (answer_await(group, key.second, after)) {
        return;
    }
    awaiting_[key] = after;
    // A held group gives no step to a member that is out of contact, so review the group when a member is back.
    const auto is_back = [this, &group] {
        if (group.has_queued_steps()) {
            groups_.changed(group);
        }
    };
    calls_.park(request, {.describe =
                              [&group](bool) {
                                  return group.restart_due
                                             ? fmt::format("{} to start again: it has {} of {}", title_of(group),
                                                           group.active, counted(group.terms.jobs, "job"))
                                             : "the next step of " + title_of(group);
                              },
                          .withdraw = [this, key](auto, const auto&) { awaiting_.erase(key); },
                          .resumed = is_back});
    is_back();
}

bool Steps::answer_await(const Group& group, CallId call, PartCursor after) {
    const auto* member = group.member_with(call.lease);
    if (member == nullptr) {
        calls_.answer(call, lost_place(group, failure_of(v1::Failure::MEMBER_LOST, "another job has taken it")).body());
    } else if (member->gave_way()) {
        calls_.answer(call, error_body(v1::Error::GROUP_ENDED,
                                       fmt::format("this job hands its place in {} over to a successor: {}",
                                                   title_of(group), rdv::describe(*member->loss))));
    } else if (member->loss) {
        calls_.answer(call, lost_place(group, *member->loss).body());
    } else if (group.failure) {
        calls_.answer(call, refusal_for(title_of(group), *group.failure).body());
    } else if (!group.is_active(*member) || group.is_done_with(*member)) {
        calls_.answer(call, success_body());
    } else if (const auto next = member->open_parts.upper_bound(after); next != member->open_parts.end()) {
        const auto& [step, index] = next->second;
        const auto& assignments = *entries_.at(step->id).assignments;
        calls_.answer(call, assignments.shared(), Delivery::Kind::after_store, assignments.suffix(*step, index));
    } else {
        return false;
    }
    return true;
}

void Steps::wake(const Group& group, LeaseId lease) {
    for (auto next = awaiting_.lower_bound({group.id, {lease, 0}});
         next != awaiting_.end() && next->first.first == group.id && next->first.second.lease == lease;) {
        next = answer_await(group, next->first.second, next->second) ? awaiting_.erase(next) : std::next(next);
    }
}

void Steps::wake_all(const Group& group) {
    for (auto next = awaiting_.lower_bound({group.id, {}}); next != awaiting_.end() && next->first.first == group.id;) {
        next = answer_await(group, next->first.second, next->second) ? awaiting_.erase(next) : std::next(next);
    }
}

void Steps::follow(const v1::Request& request) {
    auto& entry = require(request.follow_step().step_id());
    const auto call = id_of(request);
    if (request.follow_step().known_revision() != entry.step->revision) {
        answer_followers(*entry.group, *entry.step, {call});
        return;
    }
    entry.followers.insert(call);
    calls_.park(request, {.describe = [&entry](bool) { return describe_wait(*entry.group, *entry.step); },
                          .withdraw = [&entry, call](auto, const auto&) { entry.followers.erase(call); }});
}

std::string Steps::describe_wait(const Group& group, const Step& step) {
    if (step.state() != Step::State::queued) {
        return title_of(group, step) + " to end";
    }
    return fmt::format("{} in {}, which has {} of {}", step.ranks == 0 ? "all the slots" : counted(step.ranks, "slot"),
                       title_of(group), group.active, counted(group.terms.jobs, "job"));
}

void Steps::answer_followers(Group& group, Step& step, const std::set<CallId>& followers) {
    v1::Reply reply;
    *reply.mutable_step() = status_of(step);
    const auto body = to_body(reply);
    for (const auto call : followers) {
        if (call.lease == step.caller && (step.has_ended() || step.ready)) {
            // Store this answer for retries, because the step may be forgotten once its caller has been told.
            calls_.answer_once(call, body);
            release_caller(group, step);
        } else {
            calls_.answer(call, body);
        }
    }
}

void Steps::describe_step(const v1::Request& request) {
    const auto& step = *require(request.describe_step().step_id()).step;
    if (step.open_parts == 0) {
        throw Refusal(v1::Error::NOT_FOUND, step.started_ms != 0 ? "this step has ended" : "this step has not started");
    }
    v1::Reply reply;
    (*reply.mutable_assignment()->mutable_plan() = step.plan).clear_order();
    calls_.answer(id_of(request), to_body(reply));
}

void Steps::report(const v1::Request& request) {
    const auto& report = request.report_step();
    const auto& entry = require(report.step_id());
    auto& group = *entry.group;
    auto& step = *entry.step;
    const auto found =
        report.part() < step.parts.size() ? group.members.find(step.parts[report.part()].member) : group.members.end();
    if (found == group.members.end() || found->second.lease != request.lease()) {
        throw Refusal(v1::Error::INVALID,
                      fmt::format("this client does not have part {} of {}", report.part(), title_of(group, step)));
    }
    auto& member = found->second;
    auto& part = step.parts[report.part()];
    check_limit("the number of reported ranks", static_cast<std::size_t>(report.ranks_size()), part.slots.size());
    calls_.answer(id_of(request),
                  report.has_silent_ms() ? to_body(note_silence(group, step, part, report)) : success_body());
    if (report.progressed() && part.done_ms == 0 && !std::exchange(group.has_progressed, true)) {
        save(context_.journal, group);
    }
    if (part.done_ms != 0 || report.has_silent_ms()) {
        return;
    }
    if (report.ranks_size() > 0) {
        part.progress.ranks.assign(report.ranks().begin(), report.ranks().end());
    }
    note_time(part.progress.staged_ms, report.staged(), context_.now());
    note_time(part.progress.wired_up_ms, report.wired_up(), context_.now());
    note_time(part.progress.exiting_ms, report.exiting(), context_.now());
    if (report.ready() && step.is_spawned()) {
        part_is_ready(group, step, part);
    }
    save_part(context_.journal, group, step, report.part());
    if (report.has_warned_ranks() && step.is_script()) {
        note_missed_deadline(group, step);
    }
    note_failures(group, step, member, report);
    if (!report.done()) {
        return;
    }
    if (report.has_evidence()) {
        const auto now_ms = to_ms(context_.now());
        evidence::merge(step.evidence, report.evidence(), now_ms, earlier_of(step.failed_ms, now_ms),
                        step.failure && step.failure->has_rank() ? std::optional(step.failure->rank()) : std::nullopt);
        save(context_.journal, group, step);
    }
    if (member.interrupted_by != 0 && group.is_running() && !group.is_held() && step.ranks_left_in(part) > 0 &&
        group.restarts_after(v1::Failure::INTERRUPTED)) {
        restart_after(group, *group.attempt(), interruption_of(member));
    }
    close_part(group, step, report.part());
}

v1::Reply Steps::note_silence(Group& group, Step& step, Part& part, const v1::ReportStep& report) {
    v1::Reply reply;
    if (part.done_ms != 0) {
        return reply;
    }
    const auto now_ms = to_ms(context_.now());
    const auto length_ms = std::min(report.silent_ms(), static_cast<std::uint64_t>(now_ms));
    note_life(group, step, now_ms - static_cast<std::int64_t>(length_ms));
    part.silent_until_ms = length_ms == 0 ? 0 : now_ms;
    part.ranks_gone = report.ranks_gone();
    if (const auto& root = watched_root_of(group, step); is_first_with_ranks(group, root, part)) {
        reply.mutable_step()->set_silent_ms(static_cast<std::uint64_t>(confirmed_silence_ms(group, root)));
    }
    return reply;
}

void Steps::note_failures(Group& group, Step& step, Member& member, const v1::ReportStep& report) {
    const auto before = std::pair(step.fails_alone, step.survives_losses);
    step.fails_alone = report.has_fails_alone() && step.is_spawned() ? report.fails_alone() : step.fails_alone;
    step.survives_losses |= report.survives_losses();
    if (std::pair(step.fails_alone, step.survives_losses) != before) {
        save(context_.journal, group, step);
    }
    if (report.has_late_failure() &&
        report.late_failure().status() > step.late_failure.value_or(v1::Failure{}).status()) {
        step.late_failure = as_reported(report.late_failure());
        save(context_.journal, group, step);
    }
    if (report.has_loss() && step.can_lose_ranks()) {
        lose_ranks(group, step, report.part(), as_reported(report.loss()));
    } else if (report.has_loss()) {
        part_failed(group, step, member, as_reported(report.loss()));
    }
    // The step has gone on without a part whose ranks count as lost, whatever becomes of them.
    if (report.has_failure() && step.ranks_left_in(step.parts[report.part()]) > 0) {
        auto& origin = report.failure().kind() == v1::Failure::STALLED ? root_of(step) : step;
        if (!origin.failure && !report.evidence().stacks().empty()) {
            origin.evidence.set_stacks(std::string(utf8_prefix(report.evidence().stacks(), evidence::stacks_bytes)));
        }
        part_failed(group, origin, member, as_reported(report.failure()));
    }
}

void Steps::signal(const v1::Request& request) {
    const int signal = request.signal_step().signal();
    if (signal < 1 || signal > highest_signal) {
        throw Refusal(v1::Error::INVALID, fmt::format("{} is not the number of a signal", signal));
    }
    const auto& entry = require(request.signal_step().step_id());
    if (!entry.step->has_ended()) {
        send_signal(*entry.group, *entry.step, signal, "by " + describe(leases_.client(request.lease())));
    }
    calls_.answer_once(id_of(request), success_body(), Delivery::Kind::acknowledgement);
}

void Steps::enter_fence(const v1::Request& request) {
    const auto found = entries_.find(request.enter_fence().step_id());
    // The fences of a step that the server has forgotten go on working: its ranks may be well.
    if (found == entries_.end()) {
        fences_.enter(request, "");
        return;
    }
    const auto& group = *found->second.group;
    const auto& step = *found->second.step;
    if ((step.failure && !request.enter_fence().after_failure()) || step.has_ended()) {
        throw end_of(group, step);
    }
    if (request.enter_fence().without_lost_parts()) {
        std::set<std::uint32_t> lost;
        for (std::uint32_t index = 0; index < step.parts.size(); ++index) {
            if (step.parts[index].done_ms != 0 || step.ranks_left_in(step.parts[index]) == 0) {
                lost.insert(index);
            }
        }
        fences_.enter(request, group.name, lost);
        return;
    }
    if (request.enter_fence().size() == step.parts.size() && step.open_parts < step.parts.size()) {
        throw departure_from(group, step, *std::ranges::max_element(step.parts, {}, &Part::done_ms));
    }
    fences_.enter(request, group.name);
}

std::pair<Group&, Step&> Steps::require_running(std::uint64_t step_id, LeaseId lease) {
    const auto& entry = require(step_id);
    auto& step = *entry.step;
    if (step.failure || step.has_ended()) {
        throw end_of(*entry.group, step);
    }
    for (std::uint32_t index = 0; index < step.parts.size(); ++index) {
        if (lease_of_part(step.id, index) == lease) {
            return {*entry.group, step};
        }
    }
    throw Refusal(v1::Error::INVALID, "this client is no part of " + title_of(*entry.group, step));
}

void Steps::require_not_ended(std::uint64_t step_id) const {
    if (const auto found = entries_.find(step_id); found != entries_.end() && found->second.step->has_ended()) {
        throw end_of(*found->second.group, *found->second.step);
    }
}

} // namespace rdv::core
