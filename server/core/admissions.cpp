#include "server/core/admissions.h"

#include <fmt/core.h>

#include "server/core/roster.h"
#include "support/text.h"

namespace rdv::core {
namespace {

void check_terms(const v1::JoinGroup& join) {
    check_limit("the number of the group's jobs", join.jobs(), limits::group_jobs);
    check_limit("the number of the job's ranks", join.job().ranks(), limits::group_ranks);
    if (join.jobs() == 0 || join.job().ranks() == 0) {
        throw Refusal(v1::Error::INVALID, "a group needs at least one job, and a job at least one rank");
    }
    if (join.min_jobs() > join.jobs()) {
        throw Refusal(v1::Error::INVALID, fmt::format("the group's least size, {}, is above its largest, {}",
                                                      join.min_jobs(), join.jobs()));
    }
}

/// True if the applicant's batch job had a seat in the group and left it cleanly: a script's next step.
bool has_left(const v1::GroupStatus& group, const v1::Member& applicant) {
    const auto& job = applicant.job();
    return std::ranges::any_of(group.members(), [&](const v1::Member& member) {
        return member.state() == v1::Member::LEFT && member.client().host() == applicant.client().host() &&
               member.job().scheduler_job() == job.scheduler_job() && member.job().restarts() == job.restarts() &&
               index_of(member.job()) == index_of(job);
    });
}

/// The ended group that the applicant was submitted for, if it comes too late for it.
const v1::GroupStatus* missed_group(const std::vector<const v1::GroupStatus*>& groups, const v1::Member& applicant) {
    for (const auto* group : groups) {
        if (std::ranges::count(group->submissions(), applicant.job().submission()) > 0) {
            const bool is_running = group->state() == v1::GroupStatus::RUNNING;
            const bool is_next_step = group->state() == v1::GroupStatus::FINISHED && has_left(*group, applicant);
            return is_running || is_next_step ? nullptr : group;
        }
    }
    return nullptr;
}

std::size_t free_seats(const v1::GroupStatus& group) {
    return group.growable() ? group.jobs() - static_cast<std::size_t>(group.members_size()) : 0;
}

Body late_jobs_body(std::size_t count) {
    v1::Reply reply;
    reply.set_late_jobs(static_cast<std::uint32_t>(count));
    return to_body(reply);
}

} // namespace

Admissions::Door::Door(Admissions& owner, const std::string& name)
    : room(owner.context_, owner.leases_, owner.calls_, owner.history_, [&owner, name] { owner.reconsider(name); }) {}

Admissions::Door& Admissions::door(const std::string& name) {
    return doors_.try_emplace(name, *this, name).first->second;
}

void Admissions::join(const v1::Request& request) {
    const auto& join = request.join_group();
    const auto& name = join.name();
    check_terms(join);
    const auto call = id_of(request);
    Applicant applicant{call, join, {}};
    *applicant.member.mutable_client() = leases_.client(call.lease);
    *applicant.member.mutable_job() = join.job();
    applicant.member.set_arrived_ms(to_ms(calls_.made_at(request)));
    if (const auto* group = runs_.running(name); group != nullptr && runs_.is_active(group->id(), call.lease)) {
        throw Refusal(v1::Error::INVALID, fmt::format("this client is in group {} already; leave it first, or use "
                                                      "another name",
                                                      in_quotes(name)));
    }
    calls_.park(request, {.describe = [this, name, call](bool in_detail) { return progress(name, call, in_detail); },
                          .withdraw = [this, name, call](auto, const auto& how) { withdraw(name, call, how); },
                          .first_report = std::chrono::milliseconds(100)});
    runs_.forget_if_abandoned(name);
    route(std::move(applicant));
}

void Admissions::route(Applicant applicant) {
    const auto name = applicant.join.name();
    if (const auto* missed = missed_group(runs_.named(name), applicant.member)) {
        const auto ago = format_duration(context_.now() - Time(Duration(missed->ended_ms())));
        refuse(applicant, v1::Error::GROUP_ENDED,
               fmt::format("this job comes too late: the group that its submission was part of {} {} ago{}",
                           missed->failure().empty() ? "finished" : "failed", ago,
                           missed->failure().empty() ? "" : " (" + missed->failure() + ")"));
    } else if (const auto* group = runs_.running(name)) {
        route_to_running(std::move(applicant), *group);
    } else {
        door(name).room.enter(std::move(applicant));
    }
}

void Admissions::route_to_running(Applicant applicant, const v1::GroupStatus& group) {
    if (has_left(group, applicant.member)) {
        const auto call = applicant.call;
        door(group.name()).returners.emplace(call, std::move(applicant));
        return;
    }
    if (free_seats(group) == 0) {
        const auto ago = format_duration(context_.now() - Time(Duration(group.sealed_ms())));
        refuse(applicant, v1::Error::GROUP_FULL,
               fmt::format("it is full: it started {} ago and runs with {}; for a new group, use another name", ago,
                           counted(static_cast<std::size_t>(group.members_size()), "job")));
        return;
    }
    auto reason = disagreement(group, group.members(0), applicant.join);
    for (int i = 0; reason.empty() && i < group.members_size(); ++i) {
        reason = clash(group.members(i), applicant.join.job());
    }
    if (reason.empty()) {
        door(group.name()).room.enter(std::move(applicant));
    } else {
        refuse(applicant, v1::Error::MISMATCH, reason);
    }
}

void Admissions::refuse(const Applicant& applicant, v1::Error::Code code, const std::string& reason) {
    refuse_job(calls_, history_, applicant, code, reason);
}

void Admissions::reroute_all(Door& door) {
    auto waiting = door.room.take_all();
    for (auto& [call, applicant] : std::exchange(door.returners, {})) {
        waiting.push_back(std::move(applicant));
    }
    door.last_call = {};
    door.last_call_over = false;
    for (auto& applicant : waiting) {
        route(std::move(applicant));
    }
}

void Admissions::withdraw(const std::string& name, CallId call, const std::string& how) {
    auto& door = doors_.at(name);
    door.counters.erase(call);
    door.returners.erase(call);
    if (door.admitter == call) {
        door.admitter.reset();
    }
    door.room.withdraw(call, how);
}

std::string Admissions::progress(const std::string& name, CallId call, bool in_detail) const {
    const auto& door = doors_.at(name);
    const auto title = "group " + in_quotes(name);
    if (door.returners.contains(call)) {
        return fmt::format("the earlier {} to end", title);
    }
    if (const auto* group = runs_.running(name)) {
        return fmt::format("{}, which runs with {} of {} jobs, to admit late jobs", title, group->members_size(),
                           group->jobs());
    }
    const auto terms = terms_of(door.room.arrival(0).join);
    auto text = fmt::format("{}: {} of {} jobs have arrived", title, door.room.size(), terms.jobs());
    if (in_detail) {
        text += describe_attendance(door.room.in_rank_order(), terms.jobs());
    }
    if (door.room.size() >= terms.jobs() || door.last_call_over) {
        text += "; making sure that all are still there";
    } else if (terms.min_jobs() != 0) {
        text += fmt::format("; {} will do", terms.min_jobs());
        if (terms.last_call_ms() != 0) {
            text += ", after a last call of " + format_duration(to_duration(terms.last_call_ms()));
        }
    }
    return text;
}

void Admissions::reconsider(const std::string& name) {
    auto& door = doors_.at(name);
    if (const auto* group = runs_.running(name)) {
        consider_growth(door, *group);
    } else if (door.room.size() > 0) {
        consider_seal(door, name);
    }
    if (door.room.size() == 0 && door.returners.empty() && door.counters.empty() && !door.admitter) {
        doors_.erase(name);
    }
}

void Admissions::consider_seal(Door& door, const std::string& name) {
    auto& room = door.room;
    const auto terms = terms_of(room.arrival(0).join);
    if (terms.min_jobs() == 0 || room.size() < terms.min_jobs()) {
        door.last_call = {};
        door.last_call_over = false;
    } else if (!door.last_call_over && !door.last_call.pending()) {
        const Time reached(Duration(room.arrival(terms.min_jobs() - 1).member.arrived_ms()));
        // Just after a restart, jobs that were waiting before it are still on their way back.
        const auto earliest =
            context_.started + (reached < context_.started ? context_.settings.resume_grace : Duration{});
        door.last_call =
            context_.agenda.at(std::max(reached + to_duration(terms.last_call_ms()), earliest), [this, &door, name] {
                door.last_call_over = true;
                reconsider(name);
            });
    }
    if (room.size() < terms.jobs() && !door.last_call_over) {
        room.end_roll_call();
        return;
    }
    room.call_roll();
    const auto wanted = std::min<std::size_t>(room.size(), terms.jobs());
    if (room.confirmed() < wanted) {
        return;
    }
    if (const auto jobs = room.take_confirmed(wanted); !jobs.empty()) {
        runs_.seal(terms, jobs);
        reroute_all(door);
    }
}

void Admissions::consider_growth(Door& door, const v1::GroupStatus& group) {
    auto& room = door.room;
    const auto wanted = std::min(room.size(), free_seats(group));
    if (!door.admitter) {
        room.end_roll_call();
    } else if (room.call_roll(); room.confirmed() >= wanted) {
        const auto jobs = room.take_confirmed(wanted);
        if (jobs.size() == wanted) {
            const auto before = static_cast<std::uint32_t>(group.members_size());
            if (!jobs.empty()) {
                runs_.grow(group.id(), jobs);
                reroute_all(door);
            }
            v1::Reply reply;
            *reply.mutable_seat() = layout_of(group);
            reply.mutable_seat()->set_first_admitted(before);
            calls_.answer_once(*door.admitter, to_body(reply));
            door.admitter.reset();
        }
    }
    const auto late = std::min(room.size(), free_seats(group));
    std::erase_if(door.counters, [&](const auto& counter) {
        if (counter.second != late) {
            calls_.answer(counter.first, late_jobs_body(late), Delivery::Kind::immediate);
        }
        return counter.second != late;
    });
}

void Admissions::await_late_jobs(const v1::Request& request) {
    const auto& name = runs_.require_running(request.await_late_jobs().group_id(), request.lease()).name();
    const auto call = id_of(request);
    door(name).counters.emplace(call, request.await_late_jobs().known());
    calls_.park(request, {.describe = [name](bool) { return "late jobs for group " + in_quotes(name); },
                          .withdraw = [this, name, call](auto, const auto& how) { withdraw(name, call, how); }});
    reconsider(name);
}

void Admissions::admit_late_jobs(const v1::Request& request) {
    const auto& name = runs_.require_running(request.admit_late_jobs().group_id(), request.lease()).name();
    const auto call = id_of(request);
    if (door(name).admitter) {
        throw Refusal(v1::Error::INVALID, "another member is admitting late jobs to group " + in_quotes(name));
    }
    door(name).admitter = call;
    calls_.park(request,
                {.describe = [name](bool) { return "the late jobs of group " + in_quotes(name) + " to confirm"; },
                 .withdraw = [this, name, call](auto, const auto& how) { withdraw(name, call, how); }});
    reconsider(name);
}

void Admissions::group_ended(const v1::GroupStatus& group) {
    const auto found = doors_.find(group.name());
    if (found == doors_.end()) {
        return;
    }
    auto& door = found->second;
    const bool failed = !group.failure().empty();
    const auto what = failed ? "failed: " + group.failure() : "finished";
    const auto body = error_body(failed ? v1::Error::GROUP_FAILED : v1::Error::GROUP_ENDED,
                                 fmt::format("group {} {}", in_quotes(group.name()), what));
    for (const auto& [call, known] : std::exchange(door.counters, {})) {
        calls_.answer(call, body);
    }
    if (const auto admitter = std::exchange(door.admitter, std::nullopt)) {
        calls_.answer(*admitter, body);
    }
    for (const auto& applicant : door.room.take_all()) {
        refuse(applicant, failed ? v1::Error::GROUP_FAILED : v1::Error::GROUP_ENDED, "it " + what);
    }
    reroute_all(door);
    reconsider(group.name());
}

void Admissions::cancel(const v1::Request& request) {
    const auto& [name, submission] = std::tie(request.cancel_group().name(), request.cancel_group().submission());
    const auto why = "it was cancelled by " + describe(leases_.client(request.lease()));
    v1::Reply reply;
    auto& status = *reply.mutable_status();
    if (const auto* group = runs_.running(name)) {
        *status.add_groups() = *group;
        runs_.fail(group->id(), why);
    } else if (is_gathering(name) || !submission.empty()) {
        auto terms = is_gathering(name) ? gathering_status(doors_.at(name)) : v1::GroupStatus{};
        terms.set_name(name);
        *status.add_groups() = terms;
        if (!submission.empty()) {
            terms.add_submissions(submission);
        }
        runs_.record_failure(std::move(terms), why);
    } else {
        throw Refusal(v1::Error::NOT_FOUND, fmt::format("no group {} gathers or runs", in_quotes(name)));
    }
    calls_.answer_once(id_of(request), to_body(reply), Delivery::Kind::acknowledgement);
}

bool Admissions::is_gathering(const std::string& name) const {
    const auto found = doors_.find(name);
    return found != doors_.end() && found->second.room.size() > 0 && runs_.running(name) == nullptr;
}

v1::GroupStatus Admissions::gathering_status(const Door& door) {
    auto status = terms_of(door.room.arrival(0).join);
    for (const auto* member : door.room.in_rank_order()) {
        *status.add_members() = *member;
    }
    return status;
}

void Admissions::report(v1::Status& status, const std::string& only) const {
    for (const auto& [name, door] : doors_) {
        if ((only.empty() || name == only) && is_gathering(name)) {
            *status.add_groups() = gathering_status(door);
        }
    }
    for (const auto* group : runs_.newest()) {
        if ((!only.empty() && group->name() != only) || is_gathering(group->name())) {
            continue;
        }
        auto& entry = *status.add_groups() = *group;
        if (only.empty()) {
            std::ranges::for_each(*entry.mutable_members(), &v1::Member::clear_ranks);
        }
        if (const auto door = doors_.find(group->name()); door != doors_.end()) {
            for (const auto* member : door->second.room.in_rank_order()) {
                *entry.add_late_jobs() = *member;
            }
        }
    }
}

} // namespace rdv::core
