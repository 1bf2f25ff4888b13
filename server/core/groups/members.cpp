#include "server/core/groups/members.h"

#include <fmt/core.h>

#include "proto/steps.h"
#include "server/core/groups/group_records.h"
#include "server/core/groups/group_status.h"
#include "server/core/groups/host_time.h"
#include "server/core/groups/roster.h"
#include "status/attendance.h"
#include "status/evidence.h"
#include "status/failure.h"
#include "status/submission.h"
#include "support/text.h"

namespace rdv::core {
namespace {

/// A group remembers as many members without a place as it has places, and at least these.
constexpr std::size_t fewest_former_members = 64;

/// The position for each job. A job gets the place that its index had, or else one with as many ranks,
/// so that the other members keep their rank numbers wherever that can be.
std::vector<std::size_t> choose_places(const Group& group, const std::vector<Applicant>& jobs) {
    using Likeness = std::tuple<std::uint32_t, std::uint32_t, std::optional<std::int64_t>, std::uint32_t>;
    const std::array<Likeness (*)(const v1::Job&), 3> likenesses{
        [](const v1::Job& job) {
            return Likeness{job.shape(), job.ranks(), index_of(job), job.node()};
        },
        [](const v1::Job& job) {
            return Likeness{job.shape(), job.ranks(), std::nullopt, 0};
        },
        [](const v1::Job& job) {
            return Likeness{job.shape(), 0, std::nullopt, 0};
        }};
    std::set<std::size_t> vacant;
    for (std::size_t i = 0; group.terms.has_policy && group.active < group.places.size() && i < group.places.size();
         ++i) {
        if (!group.is_active(*group.places[i])) {
            vacant.insert(i);
        }
    }
    constexpr auto none = SIZE_MAX;
    std::vector<std::size_t> positions(jobs.size(), none);
    for (const auto likeness_of : likenesses) {
        std::set<std::pair<Likeness, std::size_t>> alike;
        for (const auto position : vacant) {
            alike.emplace(likeness_of(group.places[position]->job), position);
        }
        for (std::size_t i = 0; i < jobs.size(); ++i) {
            const auto likeness = likeness_of(jobs[i].member.job);
            const auto found = alike.lower_bound({likeness, 0});
            if (positions[i] == none && found != alike.end() && found->first == likeness) {
                positions[i] = alike.extract(found).value().second;
                vacant.erase(positions[i]);
            }
        }
    }
    auto next = group.places.size();
    for (auto& position : positions) {
        position = position == none ? next++ : position;
    }
    return positions;
}

} // namespace

void Members::seal(std::vector<Applicant> jobs) {
    // Jobs that only offer their hosts may be among those that have gathered for a script.
    const auto first = std::ranges::min_element(jobs, {}, [](const auto& job) { return !job.member.job.has_script(); });
    auto& group = groups_.create(first->group, first->terms);
    if (needs_no_seal(group.terms.policy)) {
        admit(group, std::move(jobs));
    } else {
        seat(group, std::move(jobs));
        history_.record(v1::Event::GROUP_SEALED, group.name,
                        fmt::format("{} is sealed with {} and {}", title_of(group), counted(group.active, "job"),
                                    counted(group.ranks(), group.is_held() ? "slot" : "rank")));
    }
    if (group.terms.has_policy && (!group.is_held() || group.terms.policy.has_script())) {
        steps_.start_attempt(group);
    }
}

void Members::admit(Group& group, std::vector<Applicant> jobs) {
    const auto count = jobs.size();
    if (group.active < group.terms.min_jobs && group.active + count >= group.terms.min_jobs) {
        group.quorum_ms = to_ms(context_.now());
    }
    if (group.terms.has_policy) {
        for (std::size_t i = 0; i < count; ++i) {
            history_.record(v1::Event::MEMBER_SEATED, group.name,
                            fmt::format("{}: {} has a place, {} of {}", title_of(group), describe(jobs[i].member),
                                        group.active + i + 1, group.terms.jobs));
        }
    }
    seat(group, std::move(jobs));
    if (!group.terms.has_policy) {
        history_.record(
            v1::Event::GROUP_GREW, group.name,
            fmt::format("{} grew by {} to {}", title_of(group), counted(count, "job"), group.places.size()));
    }
}

void Members::seat(Group& group, std::vector<Applicant> jobs) {
    const auto places_before = group.places.size();
    const auto positions = choose_places(group, jobs);
    std::vector<Calls::Addressee> seated;
    for (std::size_t i = 0; i < jobs.size(); ++i) {
        const std::uint32_t number = group.members.empty() ? 0 : group.members.rbegin()->first + 1;
        const auto position = static_cast<std::uint32_t>(positions[i]);
        auto& member = group.members[number] = std::move(jobs[i].member);
        member.number = number;
        member.position = position;
        member.job.set_ranks(
            slots_at(position, group.terms.jobs, member.job.ranks(), group.terms.policy.total_slots()));
        member.state = Member::State::running;
        member.seated_ms = to_ms(context_.now());
        group.began_ms = earlier_of(group.began_ms, member.arrived_ms);
        if (position == group.places.size()) {
            group.places.push_back(&member);
        } else {
            auto& former = *std::exchange(group.places[position], &member);
            former.position.reset();
            save(context_.journal, group, former);
        }
        group.by_lease[member.lease] = &member;
        ++group.active;
        group.add_submission(member.job.submission());
        hold_lease(group, member);
        save(context_.journal, group, member);

        v1::Reply own;
        own.mutable_seat()->set_position(group.is_held() ? number : position);
        seated.push_back({jobs[i].call, own.SerializeAsString()});
    }
    forget_oldest_former_members(group);
    save(context_.journal, group);

    v1::Reply shared;
    *shared.mutable_seat() = seat_in(group);
    shared.mutable_seat()->set_first_admitted(group.terms.has_policy ? 0 : static_cast<std::uint32_t>(places_before));
    calls_.answer_each_once(seated, to_body(shared));
    groups_.changed(group);
}

void Members::forget_oldest_former_members(Group& group) {
    const auto most = group.places.size() + std::max(group.places.size(), fewest_former_members);
    for (auto next = group.members.begin(); group.members.size() > most && next != group.members.end();) {
        const auto& member = next->second;
        // The newest stays, since the next number follows from it.
        if (member.position || !member.open_parts.empty() || std::next(next) == group.members.end()) {
            ++next;
            continue;
        }
        if (group.member_with(member.lease) == &member) {
            group.by_lease.erase(member.lease);
        }
        count_former_member(group, member, context_.now());
        save(context_.journal, group);
        erase(context_.journal, group, member);
        next = group.members.erase(next);
    }
}

void Members::close_places(Group& group, const std::function<bool(const Member&)>& goes) {
    for (auto* member : std::exchange(group.places, {})) {
        std::optional<std::uint32_t> position;
        if (!goes(*member)) {
            position = static_cast<std::uint32_t>(group.places.size());
            group.places.push_back(member);
        }
        if (std::exchange(member->position, position) != position) {
            save(context_.journal, group, *member);
        }
    }
    forget_oldest_former_members(group);
}

void Members::hold_lease(Group& group, Member& member) {
    memberships_.emplace(member.lease, group.id);
    leases_.pin(member.lease);
    member.charge = context_.budget.charge(member.client.ByteSizeLong() + member.job.ByteSizeLong());
}

void Members::vacate(Group& group, Member& member, Member::State state) {
    memberships_.erase({member.lease, group.id});
    leases_.unpin(member.lease);
    member.charge = {};
    member.state = state;
    member.left_ms = to_ms(context_.now());
    --group.active;
    save(context_.journal, group, member);
    groups_.changed(group);
}

void Members::note_loss(Group& group, Member& member, const v1::Failure& cause) {
    member.loss = cause;
    save(context_.journal, group, member);
    history_.record(v1::Event::MEMBER_LOST, group.name,
                    fmt::format("{} goes on without {}: {}", title_of(group), describe(member), rdv::describe(cause)));
    steps_.wake(group, member.lease);
}

void Members::lose(Group& group, Member& member, const v1::Failure& cause) {
    vacate(group, member, Member::State::failed);
    auto* run = group.attempt();
    // A member that has finished its part of a healthy attempt is needed again only after a restart, so its loss fails
    // nothing.
    const bool has_done_its_part = run != nullptr && members_stay(group.terms.policy) &&
                                   (member.open_parts.empty() || run->has_ended()) && !run->failure;
    // A script that a state of format 2 has under way is no step.
    const bool loses_script = run == nullptr ? group.terms.policy.has_script() : group.runs_script(member);
    if (group.script_needs(member) && (!loses_script || group.restarts_after(cause.kind()))) {
        note_loss(group, member, cause);
        steps_.fail_script(group, cause);
        steps_.fail_steps_on(group, member, cause);
    } else if ((group.is_held() && !loses_script) || has_done_its_part || steps_.can_do_without(group, member)) {
        note_loss(group, member, cause);
        steps_.fail_steps_on(group, member, cause);
    } else if (run != nullptr && group.restarts_after(cause.kind())) {
        note_loss(group, member, cause);
        steps_.restart_after(group, *run, cause);
    } else if (run != nullptr && !group.terms.policy.until().empty()) {
        // The work may be done all the same.
        note_loss(group, member, cause);
        steps_.fail(group, *run, cause);
    } else if (run != nullptr && run->failure && !group.restart_due) {
        groups_.fail(group, *run->failure);
    } else {
        groups_.fail(group, groups_.with_lost_contact(cause, group, group.places));
    }
    // If the member is still connected, wait until it reports its parts as done, so that its ranks never run beside
    // those of the next attempt.
    if (leases_.stream_of(member.lease) == 0) {
        steps_.close_parts(group, member);
    }
}

void Members::cancel(Group& group, const v1::Failure& cause) {
    if (group.script_runs() && !group.script_is_ending()) {
        steps_.fail_script(group, cause);
    } else {
        groups_.fail(group, cause);
    }
}

void Members::dismiss(Group& group, Member& member, const v1::Failure& cause) {
    vacate(group, member, Member::State::failed);
    note_loss(group, member, cause);
}

void Members::dismiss_those_out_of_time(Group& group) {
    const auto& policy = group.terms.policy;
    for (auto* member : group.places) {
        // A job whose warning is due already would run the program into its deadline unwarned.
        const auto warning_ms = group.is_held() && !group.restart_due ? 0 : policy.warn_ms();
        const auto need =
            to_duration(group.script_runs() ? policy.need_ms() : std::max(need_ms_of(member->job, policy), warning_ms));
        if (need == Duration{} || !group.is_active(*member) || member->deadline_ms == 0 ||
            !member->open_parts.empty() || group.script_needs(*member)) {
            continue;
        }
        if (const auto last_moment = from_ms(member->deadline_ms) - need; context_.now() < last_moment) {
            groups_.review_at(group, last_moment);
        } else {
            dismiss(group, *member, lack_of_time(*member, context_.now(), need));
        }
    }
}

void Members::leave(const v1::Request& request) {
    const auto& leave = request.leave_group();
    auto& group = groups_.require(leave.group_id());
    auto& member = Groups::require_member(group, request.lease());
    calls_.answer(id_of(request), success_body());
    if (group.is_active(member)) {
        if (leave.has_cause()) {
            lose(group, member, as_reported(leave.cause()));
        } else if (!leave.failure().empty()) {
            lose(group, member, as_reported(failure_of(v1::Failure::REPORTED, leave.failure(), member.client.host())));
        } else if (!member.open_parts.empty() && (group.is_held() || members_stay(group.terms.policy) ||
                                                  member.open_parts.rbegin()->second.step->is_spawned())) {
            // The member may never have heard of the step that it leaves undone, so its leaving must not count as a
            // success.
            lose(group, member,
                 member.interrupted_by != 0
                     ? interruption_of(member)
                     : failure_of(v1::Failure::MEMBER_LOST, describe(group, member) + " left before it had finished",
                                  member.client.host()));
        } else {
            leave_cleanly(group, member);
        }
    }
    steps_.close_parts(group, member);
}

void Members::leave_cleanly(Group& group, Member& member) {
    vacate(group, member, Member::State::left);
    const auto text = fmt::format("{} has left {}", describe(member), title_of(group));
    history_.record(v1::Event::MEMBER_LEFT, group.name, text);
    steps_.close_parts(group, member);
    steps_.wake(group, member.lease);
    const bool has_failed = group.attempt() != nullptr && group.attempt()->failure;
    if (group.active == 0 && !group.is_held() && !members_stay(group.terms.policy) && !has_failed) {
        groups_.finish(group);
    } else {
        fences_.fail_private(group.id, {v1::Error::GROUP_FAILED, text}, group.places.size());
    }
}

void Members::report(const v1::Request& request) {
    const auto& report = request.report_member();
    auto& group = groups_.require(report.group_id());
    auto& member = Groups::require_member(group, request.lease());
    check_limit("the number of reported ranks", static_cast<std::size_t>(report.ranks_size()), member.job.ranks());
    if (report.ranks_size() > 0) {
        member.progress.ranks.assign(report.ranks().begin(), report.ranks().end());
    }
    note_time(member.progress.wired_up_ms, report.wired_up(), context_.now());
    note_time(member.progress.exiting_ms, report.exiting(), context_.now());
    if (report.interrupted_by() != 0 && member.interrupted_by == 0) {
        member.interrupted_by = report.interrupted_by();
        member.interrupted_ms = to_ms(context_.now());
        for (const auto& [key, open] : member.open_parts) {
            open.step->interrupted = true;
        }
        member.notice = utf8_prefix(report.notice(), evidence::line_bytes);
        history_.record(v1::Event::MEMBER_INTERRUPTED, group.name,
                        fmt::format("{}: {} was told to end by {}", title_of(group), describe(member),
                                    signal_name(member.interrupted_by)));
        if (group.is_active(member) && group.is_held()) {
            interrupt_script(group, member, report.has_cause() ? as_reported(report.cause()) : interruption_of(member));
        }
        groups_.changed(group);
    }
    save(context_.journal, group, member);
    calls_.answer(id_of(request), success_body());
}

void Members::interrupt_script(Group& group, const Member& member, const v1::Failure& cause) {
    // A scheduler ends all nodes of a job together, and the script's own may be the last to say so.
    const auto& job = member.job.scheduler_job();
    if (group.script_needs(member) ||
        (group.script_runs() && !job.empty() &&
         group.members.at(group.attempt()->parts.front().member).job.scheduler_job() == job)) {
        steps_.fail_script(group, cause);
    }
}

void Members::shrink(const v1::Request& request) {
    auto& group = groups_.require_running(request.shrink_group().group_id(), request.lease());
    if (group.terms.has_policy) {
        throw Refusal(v1::Error::INVALID, title_of(group) + " is run by launchers, and cannot let jobs go");
    }
    const std::set<std::optional<std::uint32_t>> positions(request.shrink_group().positions().begin(),
                                                           request.shrink_group().positions().end());
    if (!positions.empty() && (*positions.rbegin() >= group.places.size() || positions.size() == group.places.size())) {
        throw Refusal(v1::Error::INVALID, fmt::format("{} has the jobs 0 to {}, of which at least one must stay",
                                                      title_of(group), group.places.size() - 1));
    }
    const auto goes = [&](const Member& member) { return positions.contains(member.position); };
    for (auto* member : group.places) {
        if (goes(*member) && group.is_active(*member)) {
            vacate(group, *member, Member::State::left);
        }
    }
    close_places(group, goes);
    if (!positions.empty()) {
        history_.record(v1::Event::GROUP_SHRANK, group.name,
                        fmt::format("{} shrank by {} to {}", title_of(group), counted(positions.size(), "job"),
                                    group.places.size()));
    }
    v1::Reply reply;
    *reply.mutable_seat() = seat_in(group);
    if (const auto* caller = group.member_with(request.lease())) {
        reply.mutable_seat()->set_position(caller->position.value_or(0));
    }
    calls_.answer_once(id_of(request), to_body(reply));
    if (group.active == 0) {
        groups_.finish(group);
    }
}

std::vector<Group*> Members::groups_of(LeaseId lease) const {
    std::vector<Group*> groups;
    for (auto next = memberships_.lower_bound({lease, 0}); next != memberships_.end() && next->first == lease; ++next) {
        groups.push_back(&groups_.require(next->second));
    }
    return groups;
}

void Members::lease_ended(LeaseId lease, const std::string& how) {
    for (auto* group : groups_of(lease)) {
        auto& member = Groups::require_member(*group, lease);
        lose(*group, member,
             failure_of(v1::Failure::MEMBER_LOST,
                        fmt::format("{} {} before it had finished", describe(*group, member), how),
                        member.client.host()));
    }
}

void Members::restore(Group& group) {
    for (auto* member : group.places) {
        if (group.is_active(*member)) {
            leases_.expect(member->lease);
            hold_lease(group, *member);
        }
    }
}

void Members::stop_tracking(Group& group) {
    for (auto* member : group.places) {
        if (group.member_with(member->lease) != member || memberships_.erase({member->lease, group.id}) == 0) {
            continue;
        }
        leases_.unpin(member->lease);
        member->charge = {};
        if (group.state == Group::State::finished) {
            member->state = Member::State::left;
            member->left_ms = group.ended_ms;
            save(context_.journal, group, *member);
        }
    }
}

} // namespace rdv::core
