#include "server/core/groups/admissions.h"

#include <fmt/core.h>

#include "server/core/groups/group_records.h"
#include "server/core/groups/group_status.h"
#include "server/core/groups/host_time.h"
#include "server/core/groups/roster.h"
#include "server/core/groups/stragglers.h"
#include "status/attendance.h"
#include "status/failure.h"
#include "status/submission.h"
#include "support/text.h"

namespace rdv::core {
namespace {

void check_terms(const v1::JoinGroup& join) {
    check_limit("the number of the group's jobs", join.jobs(), limits::group_jobs);
    check_limit("the number of the job's ranks", std::max(join.job().ranks(), join.job().slots()), limits::group_ranks);
    if (join.jobs() == 0 || (join.job().ranks() == 0 && (join.job().slots() == 0 || !join.has_policy()))) {
        throw Refusal(v1::Error::INVALID, "a group needs at least one job, and a job at least one rank");
    }
    if (join.min_jobs() > join.jobs()) {
        throw Refusal(v1::Error::INVALID, fmt::format("the group's least size, {}, is above its largest, {}",
                                                      join.min_jobs(), join.jobs()));
    }
}

std::string disagreement_with(const Group& group, const Applicant& applicant) {
    return disagreement(group.terms, *group.places.front(), applicant.terms, applicant.member.job);
}

/// True if the job has been started for this very group, so that another name would be no help to it.
bool was_submitted_for(const Group& group, const Applicant& applicant) {
    const auto& submission = applicant.member.job.submission();
    if (!submission.empty()) {
        return group.has_submission(submission);
    }
    const bool expects_more = group.terms.policy.spares() > 0 || group.places.size() < group.terms.jobs;
    return (expects_more && disagreement_with(group, applicant).empty()) ||
           std::ranges::any_of(group.members,
                               [&](const auto& entry) { return is_later_run(entry.second, applicant.member); });
}

} // namespace

Admissions::Waiters::Waiters(Admissions& owner, const std::string& name)
    : room(owner.context_, owner.leases_, owner.calls_, owner.history_, [&owner, name] {
          auto* group = owner.groups_.running(name);
          group != nullptr ? owner.groups_.changed(*group) : owner.review(name);
      }) {}

Admissions::Waiters& Admissions::waiters_for(const std::string& name) {
    return waiters_.try_emplace(name, *this, name).first->second;
}

void Admissions::join(const v1::Request& request) {
    const auto& join = request.join_group();
    const auto& name = join.name();
    check_terms(join);
    const auto call = id_of(request);
    if (const auto* group = groups_.running(name); std::ranges::count(members_.groups_of(call.lease), group) > 0) {
        throw Refusal(v1::Error::INVALID, fmt::format("this client is in group {} already; leave it first, or use "
                                                      "another name",
                                                      in_quotes(name)));
    }
    const auto arrived = calls_.made_at(request);
    const auto time_left = to_duration(join.job().time_left_ms());
    Applicant applicant{call,
                        name,
                        terms_of(join),
                        {.lease = call.lease,
                         .client = leases_.client(call.lease),
                         .job = join.job(),
                         .arrived_ms = to_ms(arrived),
                         .deadline_ms = time_left == Duration{} ? 0 : to_ms(arrived + time_left)}};
    calls_.park(request, {.describe = [this, name, call](bool in_detail) { return progress(name, call, in_detail); },
                          .withdraw = [this, name, call](auto, const auto& how) { withdraw(name, call, how); },
                          .first_report = std::chrono::milliseconds(100)});
    if (const auto need = to_duration(need_ms_of(join.job(), join.policy()));
        need != Duration{} && time_left != Duration{}) {
        const auto last_moment = arrived + time_left - need;
        const auto cause = lack_of_time(applicant.member, std::max(last_moment, context_.now()), need);
        if (last_moment <= context_.now()) {
            refuse(applicant, {v1::Error::TIMED_OUT, rdv::describe(cause), cause});
            return;
        }
        applicant.out_of_time = context_.agenda.at(last_moment, [this, name, call, cause] {
            const auto message =
                fmt::format("gave up waiting for {}: {}", progress(name, call, false), rdv::describe(cause));
            calls_.answer_once(call, Refusal(v1::Error::TIMED_OUT, message, cause).body());
            withdraw(name, call, "has too little time left");
        });
    }
    withdrawals_.retract(applicant);
    if (replace_earlier_run(applicant)) {
        drop_abandoned_group(applicant);
        route(std::move(applicant));
    }
}

bool Admissions::replace_earlier_run(const Applicant& applicant) {
    auto* group = groups_.running(applicant.group);
    for (std::size_t i = 0; group != nullptr && i < group->places.size(); ++i) {
        auto& member = *group->places[i];
        if (!group->is_active(member)) {
            continue;
        }
        if (is_later_run(applicant.member, member)) {
            refuse(applicant, {v1::Error::MISMATCH,
                               "the scheduler has requeued this job, and its later run is " + describe(member)});
            return false;
        }
        if (is_later_run(member, applicant.member)) {
            members_.lose(*group, member,
                          failure_of(v1::Failure::MEMBER_LOST,
                                     describe(*group, member) + " was requeued before it had finished",
                                     member.client.host()));
        }
    }
    return true;
}

void Admissions::drop_abandoned_group(const Applicant& applicant) {
    auto* group = groups_.running(applicant.group);
    if (group == nullptr) {
        return;
    }
    const auto silence = detector_.abandoned_for(*group);
    if (!silence && (group->active > 0 || standing_by(group->name) > 0)) {
        return;
    }
    // A job that comes with a script needs a new group, unless this one can start its script again.
    if (group->takes_replacements() && disagreement_with(*group, applicant).empty() &&
        (!applicant.terms.policy.has_script() || group->has_restarts_left())) {
        return;
    }
    const bool is_silent = group->active > 0 && silence;
    const auto why = is_silent ? "none of its members has been heard for " + format_duration(*silence)
                               : "none of its members is left";
    // The ranks of a forgotten group run on, in case they were only cut off. These would wait for ever if they did.
    if (is_silent && (group->is_held() || (group->attempt() != nullptr && group->attempt()->failure))) {
        groups_.fail(*group, failure_of(v1::Failure::MEMBER_LOST, why));
        return;
    }
    history_.record(v1::Event::GROUP_FAILED, group->name,
                    fmt::format("{} gives up its name: {}", title_of(*group), why));
    groups_.forget(*group);
    if (const auto found = waiters_.find(applicant.group); found != waiters_.end()) {
        answer_members(found->second, error_body(v1::Error::NOT_FOUND, "the server does not know this group"));
        reroute_all(found->second);
        review(applicant.group);
    }
}

void Admissions::route(Applicant applicant) {
    const auto name = applicant.group;
    applicant.stands_by = false;
    const auto* first_waiter = is_gathering(name) ? &waiters_.at(name).room.arrival(0).member : nullptr;
    if (const auto* missed = missed_group(groups_.named(name), applicant.member, first_waiter)) {
        const auto ago = format_duration(context_.now() - from_ms(missed->ended_ms));
        const auto text = fmt::format("this job comes too late: the group that its submission was part of {} {} ago{}",
                                      missed->failure ? "failed" : "finished", ago,
                                      missed->failure ? " (" + rdv::describe(*missed->failure) + ")" : "");
        refuse(applicant, missed->failure ? Refusal(v1::Error::GROUP_ENDED, text, *missed->failure)
                                          : Refusal(v1::Error::GROUP_ENDED, text));
    } else if (const auto& earlier = groups_.named(name);
               !earlier.empty() && is_still_expected(*earlier.back(), applicant.terms, applicant.member)) {
        ++earlier.back()->turned_away;
        save(context_.journal, *earlier.back());
        refuse(applicant,
               {v1::Error::MISMATCH,
                fmt::format("this job comes too late: the script of {} has run without it; to run the script "
                            "again, give its jobs another --group",
                            title_of(*earlier.back()))});
    } else if (const auto too_late = submissions_.job_arrived(applicant.member.job)) {
        refuse(applicant, *too_late);
    } else if (auto* group = groups_.running(name)) {
        route_to_running(std::move(applicant), *group);
    } else if (needs_no_seal(applicant.terms.policy) && !is_gathering(name)) {
        members_.seal(list_of_one(std::move(applicant)));
    } else {
        waiters_for(name).room.enter(std::move(applicant));
    }
}

void Admissions::route_to_running(Applicant applicant, Group& group) {
    if (!group.takes_replacements() && has_left(group, applicant.member)) {
        const auto call = applicant.call;
        waiters_for(group.name).for_next_group.emplace(call, std::move(applicant));
        return;
    }
    if (!group.takes_replacements() && room_to_grow(group) == 0) {
        route_to_full(std::move(applicant), group);
        return;
    }
    auto reason = disagreement_with(group, applicant);
    for (std::size_t i = 0; reason.empty() && !group.terms.has_policy && i < group.places.size(); ++i) {
        reason = clash(*group.places[i], applicant.member.job);
    }
    if (!reason.empty()) {
        refuse(applicant, {v1::Error::MISMATCH, reason});
    } else if (group.seats_at_once() && group.open_places() > 0 && standing_by(group.name) == 0) {
        members_.admit(group, list_of_one(std::move(applicant)));
    } else {
        applicant.stands_by = group.terms.has_policy;
        waiters_for(group.name).room.enter(std::move(applicant));
    }
}

void Admissions::route_to_full(Applicant applicant, const Group& group) {
    // A script that retries a killed job can be back before the server is sure that the first try has died. Wait for
    // that verdict once instead of refusing the job.
    const bool has_name = !applicant.member.job.scheduler_job().empty() || index_of(applicant.member.job);
    if (has_name && !applicant.has_waited_for_death && std::ranges::any_of(group.places, [&](const Member* member) {
            return group.is_active(*member) && leases_.stream_of(member->lease) == 0 &&
                   is_same_run(*member, applicant.member);
        })) {
        const auto call = applicant.call;
        applicant.has_waited_for_death = true;
        applicant.death_timeout =
            context_.agenda.after(context_.settings.resume_grace, [this, name = group.name, call] {
                route(std::move(waiters_.at(name).for_next_group.extract(call).mapped()));
                review(name);
            });
        waiters_for(group.name).for_next_group.emplace(call, std::move(applicant));
        return;
    }
    refuse(applicant,
           {v1::Error::GROUP_FULL,
            fmt::format("it is full: it started {} ago and runs with {}; {}",
                        format_duration(context_.now() - from_ms(group.sealed_ms)), counted(group.places.size(), "job"),
                        was_submitted_for(group, applicant) ? "this job is not needed"
                                                            : "for a new group, use another name")});
}

void Admissions::refuse(const Applicant& applicant, const Refusal& refusal) {
    count_wait(applicant);
    refuse_job(calls_, history_, applicant, refusal);
}

bool Admissions::count_wait(const Applicant& applicant) {
    const auto& namesakes = groups_.named(applicant.group);
    if (namesakes.empty() || (!namesakes.back()->is_running() && namesakes.back()->ended_ms < to_ms(context_.now()))) {
        return false;
    }
    if (const auto waited = waited_ms(applicant.member, context_.now()); waited > 0) {
        namesakes.back()->former_host_ms += waited;
        save(context_.journal, *namesakes.back());
    }
    return true;
}

void Admissions::reroute_all(Waiters& waiters) {
    auto waiting = waiters.room.take_all();
    for (auto& [call, applicant] : std::exchange(waiters.for_next_group, {})) {
        applicant.death_timeout = {};
        waiting.push_back(std::move(applicant));
    }
    waiters.last_call = {};
    waiters.last_call_over = false;
    for (auto& applicant : waiting) {
        route(std::move(applicant));
    }
}

void Admissions::withdraw(const std::string& name, CallId call, const std::string& how) {
    auto& waiters = waiters_.at(name);
    waiters.late_job_watchers.erase(call);
    waiters.for_next_group.erase(call);
    if (waiters.admit_call == call) {
        waiters.admit_call.reset();
    }
    if (const auto* applicant = waiters.room.find(call); applicant != nullptr && !count_wait(*applicant)) {
        withdrawals_.note(waiters.room, *applicant, how);
    }
    waiters.room.withdraw(call, how);
}

void Admissions::answer_members(Waiters& waiters, const Body& body) {
    for (const auto& [call, known] : std::exchange(waiters.late_job_watchers, {})) {
        calls_.answer(call, body);
    }
    if (const auto admit_call = std::exchange(waiters.admit_call, std::nullopt)) {
        calls_.answer(*admit_call, body);
    }
}

void Admissions::group_ended(const Group& group) {
    const auto found = waiters_.find(group.name);
    if (found == waiters_.end()) {
        return;
    }
    const auto refusal = [&](const std::string& title) {
        return group.failure ? refusal_for(title, *group.failure)
                             : Refusal(v1::Error::GROUP_ENDED, title + " finished");
    };
    answer_members(found->second, refusal(title_of(group)).body());
    for (const auto& applicant : found->second.room.take_all()) {
        refuse(applicant, refusal("it"));
    }
    reroute_all(found->second);
    review(group.name);
}

void Admissions::cancel(const v1::Request& request) {
    const auto& cancel = request.cancel_group();
    const auto& name = cancel.name();
    const auto* open = submissions_.open_for(name);
    const bool is_queued = open != nullptr && !has_own_group(*open);
    v1::Reply reply;
    if (is_active(name) || is_queued || !cancel.submission().empty()) {
        *reply.mutable_status()->add_groups() =
            fail_group(name, {cancel.submission(), open != nullptr ? open->id() : ""},
                       cancellation_by(leases_.client(request.lease()), cancel.reason()));
    }
    if (!submissions_.cancel_all(name) && !reply.has_status()) {
        throw Refusal(v1::Error::NOT_FOUND, fmt::format("no group {} is queued, gathers or runs", in_quotes(name)));
    }
    calls_.answer_once(id_of(request), to_body(reply), Delivery::Kind::acknowledgement);
}

void Admissions::cancel_group_of(const v1::Submission& submission, const v1::Failure& cause) {
    // If the submission's group has already ended, it keeps the cause that it ended with.
    if (is_active(submission.group()) == has_own_group(submission)) {
        fail_group(submission.group(), {submission.id()}, cause);
    }
}

bool Admissions::has_own_group(const v1::Submission& submission) const {
    const auto& name = submission.group();
    if (is_gathering(name)) {
        return std::ranges::any_of(waiters_.at(name).room.in_rank_order(),
                                   [&](const Member* member) { return member->job.submission() == submission.id(); });
    }
    return !groups_.named(name).empty() && groups_.named(name).back()->has_submission(submission.id());
}

v1::GroupStatus Admissions::fail_group(const std::string& name, const std::vector<std::string>& submissions,
                                       const v1::Failure& cause) {
    v1::GroupStatus before;
    auto* group = groups_.running(name);
    if (group != nullptr) {
        before = status_of(*group, Detail::ranks);
    } else if (is_gathering(name)) {
        const auto& room = waiters_.at(name).room;
        before = gathering_status(room);
        group = &groups_.create(name, room.arrival(0).terms);
        withdrawals_.transfer_to_group(room.arrival(0).member, *group);
        for (const auto* member : room.in_rank_order()) {
            group->add_submission(member->job.submission());
        }
    } else {
        before.set_name(name);
        group = &groups_.create(name, {});
    }
    for (const auto& submission : submissions) {
        group->add_submission(submission);
    }
    members_.cancel(*group, cause);
    return before;
}

std::string Admissions::progress(const std::string& name, CallId call, bool in_detail) const {
    const auto& waiters = waiters_.at(name);
    const auto& room = waiters.room;
    const auto title = "group " + in_quotes(name);
    if (waiters.for_next_group.contains(call)) {
        return fmt::format("the earlier {} to end", title);
    }
    if (const auto* group = groups_.running(name)) {
        return fmt::format(fmt::runtime(group->terms.has_policy
                                            ? "a place in {}, which has {} of {} jobs; this one stands by"
                                            : "{}, which runs with {} of {} jobs, to admit late jobs"),
                           title, group->terms.has_policy ? group->active : group->places.size(), group->terms.jobs);
    }
    const auto& terms = room.arrival(0).terms;
    auto text = fmt::format("{}: {} of {} {} have arrived", title, room.count_fitting(), terms.jobs,
                            terms.policy.counts_hosts() ? "hosts" : "jobs");
    if (in_detail) {
        text += describe_attendance(room.in_rank_order(), terms.jobs);
    }
    if (room.count_fitting() >= terms.jobs || waiters.last_call_over) {
        text += "; making sure that all are still there";
    } else if (terms.min_jobs != 0) {
        text += fmt::format("; {} will do", terms.min_jobs);
        if (terms.last_call != Duration{}) {
            text += ", after a last call of " + format_duration(terms.last_call);
        }
    }
    return text;
}

bool Admissions::is_gathering(const std::string& name) const {
    return standing_by(name) > 0 && groups_.running(name) == nullptr;
}

const v1::Policy* Admissions::policy_of_gathering(const std::string& name) const {
    return is_gathering(name) ? &waiters_.at(name).room.arrival(0).terms.policy : nullptr;
}

std::size_t Admissions::standing_by(const std::string& name) const {
    const auto found = waiters_.find(name);
    return found == waiters_.end() ? 0 : found->second.room.size();
}

std::vector<const Member*> Admissions::members_standing_by(const std::string& name) const {
    return standing_by(name) == 0 ? std::vector<const Member*>{} : waiters_.at(name).room.in_rank_order();
}

v1::GroupStatus Admissions::gathering_status(const WaitingRoom& room) const {
    auto status = status_of(room.arrival(0).group, room.arrival(0).terms);
    for (const auto* member : room.in_rank_order()) {
        *status.add_members() = status_of(*member);
        status.set_deadline_ms(earlier_of(status.deadline_ms(), member->deadline_ms));
        show_waiting_time(status, *member, context_.now());
    }
    if (const auto* gone = withdrawals_.find(status.name(), &room.arrival(0).member)) {
        status.set_waiting_host_ms(status.waiting_host_ms() + gone->waited_ms());
    }
    return status;
}

void Admissions::report(v1::Status& status, const std::string& only, Detail detail) const {
    const auto* first = is_gathering(only) ? &waiters_.at(only).room.arrival(0).member : nullptr;
    if (const auto* gone = withdrawals_.find(only, first)) {
        *status.mutable_withdrawals() = *gone;
    }
    for (const auto& [name, waiters] : waiters_) {
        if ((only.empty() || name == only) && is_gathering(name)) {
            *status.add_groups() = gathering_status(waiters.room);
        }
    }
    for (const auto* group : groups_.newest()) {
        if ((!only.empty() && group->name != only) || is_gathering(group->name)) {
            continue;
        }
        auto& entry = *status.add_groups() = status_of(*group, detail, context_.now());
        show_host_time(entry, *group, context_.now());
        if (const auto waiters = waiters_.find(group->name); waiters != waiters_.end()) {
            for (const auto* member : waiters->second.room.in_rank_order()) {
                *entry.add_late_jobs() = status_of(*member);
                show_waiting_time(entry, *member, context_.now());
            }
        }
    }
}

} // namespace rdv::core
