#include "server/core/runs.h"

#include <fmt/core.h>

#include "server/core/roster.h"
#include "support/text.h"

namespace rdv::core {
namespace {

constexpr std::size_t most_ended_groups = 1024;
constexpr std::size_t most_ended_ranks = 1U << 18;

std::size_t ranks_before_position(const v1::GroupStatus& group, int position) {
    std::size_t ranks = 0;
    for (int i = 0; i < position; ++i) {
        ranks += group.members(i).job().ranks();
    }
    return ranks;
}

std::size_t total_ranks(const v1::GroupStatus& group) {
    return ranks_before_position(group, group.members_size());
}

std::string describe_member(const v1::GroupStatus& group, int position) {
    const auto& member = group.members(position);
    const auto first = ranks_before_position(group, position);
    const auto count = member.job().ranks();
    return fmt::format("{} with {}", describe(member),
                       count == 1 ? fmt::format("rank {}", first)
                                  : fmt::format("ranks {}-{}", first, first + count - 1));
}

std::string failure_message(const v1::GroupStatus& group) {
    return fmt::format("group {} failed: {}", in_quotes(group.name()), group.failure());
}

Body outcome(const v1::GroupStatus& group) {
    return group.state() == v1::GroupStatus::FAILED ? error_body(v1::Error::GROUP_FAILED, failure_message(group))
                                                    : success_body();
}

Refusal unknown_group() {
    return {v1::Error::NOT_FOUND, "the server does not know this group"};
}

void add_submission(v1::GroupStatus& group, const std::string& submission) {
    if (!submission.empty() && std::ranges::count(group.submissions(), submission) == 0) {
        group.add_submissions(submission);
    }
}

} // namespace

Runs::Run& Runs::create(v1::GroupStatus status) {
    if (status.id() == 0) {
        // The revision makes it unique on this server, the time among servers that kept no state.
        status.set_id((static_cast<std::uint64_t>(to_ms(context_.started)) << 22U) + history_.revision() + 1);
        while (runs_.contains(status.id())) {
            status.set_id(status.id() + 1);
        }
        status.set_sealed_ms(to_ms(context_.now()));
    }
    by_name_[status.name()].push_back(status.id());
    auto& run = runs_[status.id()];
    run.status = std::move(status);
    return run;
}

void Runs::seal(v1::GroupStatus terms, const std::vector<Applicant>& jobs) {
    terms.set_state(v1::GroupStatus::RUNNING);
    auto& run = create(std::move(terms));
    seat(run, jobs);
    history_.record(v1::Event::GROUP_SEALED, run.status.name(),
                    fmt::format("group {} is sealed with {} and {}", in_quotes(run.status.name()),
                                counted(jobs.size(), "job"), counted(total_ranks(run.status), "rank")));
}

void Runs::grow(std::uint64_t group_id, const std::vector<Applicant>& jobs) {
    auto& run = runs_.at(group_id);
    seat(run, jobs);
    history_.record(v1::Event::GROUP_GREW, run.status.name(),
                    fmt::format("group {} grew by {} to {}", in_quotes(run.status.name()), counted(jobs.size(), "job"),
                                run.status.members_size()));
}

void Runs::seat(Run& run, const std::vector<Applicant>& jobs) {
    const int first = run.status.members_size();
    for (const auto& job : jobs) {
        run.positions[job.call.lease] = run.status.members_size();
        auto& member = *run.status.add_members() = job.member;
        member.set_state(v1::Member::RUNNING);
        member.set_seated_ms(to_ms(context_.now()));
        add_submission(run.status, member.job().submission());
        activate(run, job.call.lease);
        save(run, job.call.lease);
    }
    run.charge = context_.budget.charge(run.status.ByteSizeLong());
    save(run);

    v1::Reply reply;
    auto& seat = *reply.mutable_seat() = layout_of(run.status);
    seat.set_first_admitted(static_cast<std::uint32_t>(first));
    for (const auto& job : jobs) {
        seat.set_position(static_cast<std::uint32_t>(run.positions.at(job.call.lease)));
        calls_.answer_once(job.call, to_body(reply));
    }
}

void Runs::activate(Run& run, LeaseId lease) {
    memberships_.emplace(lease, run.status.id());
    leases_.pin(lease);
    ++run.active;
}

void Runs::deactivate(Run& run, LeaseId lease) {
    if (memberships_.erase({lease, run.status.id()}) > 0) {
        leases_.unpin(lease);
        run.silent.erase(run.positions.at(lease));
        --run.active;
    }
}

void Runs::depart(Run& run, LeaseId lease, v1::Member::State state) {
    deactivate(run, lease);
    auto& member = *run.status.mutable_members(run.positions.at(lease));
    member.set_state(state);
    member.set_left_ms(to_ms(context_.now()));
    save(run, lease);
}

void Runs::member_failed(Run& run, LeaseId lease, const std::string& why) {
    depart(run, lease, v1::Member::FAILED);
    end(run, describe_lost_contact(run) + why);
}

/// A peer's MPI can notice a dead host, and abort, long before the server is sure of that death.
std::string Runs::describe_lost_contact(const Run& run) const {
    std::set<int> lost;
    for (const auto& [lease, position] : run.positions) {
        if (is_active(run.status.id(), lease) && leases_.is_out_of_contact(lease)) {
            lost.insert(position);
        }
    }
    if (lost.empty()) {
        return "";
    }
    return fmt::format("while {} {} out of contact, ", describe_member(run.status, *lost.begin()),
                       lost.size() == 1 ? "was" : fmt::format("and {} were", counted(lost.size() - 1, "other job")));
}

void Runs::record_failure(v1::GroupStatus terms, const std::string& why) {
    for (const auto& member : terms.members()) {
        add_submission(terms, member.job().submission());
    }
    terms.clear_members();
    end(create(std::move(terms)), why);
}

void Runs::fail(std::uint64_t group_id, const std::string& why) {
    end(runs_.at(group_id), why);
}

void Runs::end(Run& run, const std::string& failure) {
    auto& group = run.status;
    group.set_state(failure.empty() ? v1::GroupStatus::FINISHED : v1::GroupStatus::FAILED);
    group.set_failure(failure);
    group.set_ended_ms(to_ms(context_.now()));
    save(run);
    for (const auto& [lease, position] : run.positions) {
        deactivate(run, lease);
    }
    const auto text =
        failure.empty() ? fmt::format("group {} finished", in_quotes(group.name())) : failure_message(group);
    history_.record(failure.empty() ? v1::Event::GROUP_FINISHED : v1::Event::GROUP_FAILED, group.name(), text);
    const auto body = outcome(group);
    for (const auto call : std::exchange(run.end_waiters, {})) {
        calls_.answer(call, body);
    }
    fences_.fail_for_group(group.id(), text, std::nullopt);
    observer_.ended(group);
    remember(run);
}

void Runs::remember(Run& run) {
    run.charge = {};
    run.alarm =
        context_.agenda.at(Time(Duration(run.status.ended_ms())) + remembered_for, [this, &run] { forget(run); });
    ended_.emplace(run.status.ended_ms(), run.status.id());
    ended_ranks_ += total_ranks(run.status);
    while (ended_.begin()->second != run.status.id() &&
           (ended_.size() > most_ended_groups || ended_ranks_ > most_ended_ranks)) {
        forget(runs_.at(ended_.begin()->second));
    }
}

void Runs::forget(Run& run) {
    const auto id = run.status.id();
    if (ended_.erase({run.status.ended_ms(), id}) > 0) {
        ended_ranks_ -= total_ranks(run.status);
    }
    erase_records(run);
    for (const auto& [lease, position] : run.positions) {
        deactivate(run, lease);
    }
    for (const auto call : run.end_waiters) {
        calls_.answer(call, error_body(v1::Error::NOT_FOUND, unknown_group().what()));
    }
    auto& ids = by_name_.at(run.status.name());
    std::erase(ids, id);
    if (ids.empty()) {
        by_name_.erase(run.status.name());
    }
    runs_.erase(id);
    observer_.forgotten(id);
}

void Runs::forget_if_abandoned(const std::string& name) {
    if (const auto* group = running(name)) {
        auto& run = runs_.at(group->id());
        if (run.all_silent_since && context_.now() - *run.all_silent_since >= context_.settings.death_after) {
            history_.record(v1::Event::GROUP_FAILED, name,
                            fmt::format("group {} gives up its name: none of its members has been heard for {}",
                                        in_quotes(name), format_duration(context_.now() - *run.all_silent_since)));
            forget(run);
        }
    }
}

const Runs::Run& Runs::find(std::uint64_t group_id) const {
    const auto found = runs_.find(group_id);
    if (found == runs_.end()) {
        throw unknown_group();
    }
    return found->second;
}

int Runs::position_of(const Run& run, LeaseId lease) {
    const auto found = run.positions.find(lease);
    if (found == run.positions.end()) {
        throw Refusal(v1::Error::INVALID,
                      fmt::format("this client is no member of group {}", in_quotes(run.status.name())));
    }
    return found->second;
}

const v1::GroupStatus& Runs::require_member(std::uint64_t group_id, LeaseId lease) const {
    const auto& run = find(group_id);
    static_cast<void>(position_of(run, lease));
    return run.status;
}

const v1::GroupStatus& Runs::require_running(std::uint64_t group_id, LeaseId lease) const {
    const auto& group = require_member(group_id, lease);
    if (group.state() == v1::GroupStatus::FAILED) {
        throw Refusal(v1::Error::GROUP_FAILED, failure_message(group));
    }
    if (group.state() == v1::GroupStatus::FINISHED) {
        throw Refusal(v1::Error::GROUP_ENDED, fmt::format("group {} has finished", in_quotes(group.name())));
    }
    return group;
}

void Runs::leave(const v1::Request& request) {
    const auto& leave = request.leave_group();
    const auto lease = request.lease();
    const int position = position_of(find(leave.group_id()), lease);
    auto& run = runs_.at(leave.group_id());
    calls_.answer(id_of(request), success_body());
    if (!is_active(leave.group_id(), lease)) {
        return;
    }
    if (!leave.failure().empty()) {
        member_failed(run, lease, printable(utf8_prefix(leave.failure(), limits::label_bytes)));
        return;
    }
    depart(run, lease, v1::Member::LEFT);
    const auto& group = run.status;
    const auto text = fmt::format("{} has left group {}", describe(group.members(position)), in_quotes(group.name()));
    history_.record(v1::Event::MEMBER_LEFT, group.name(), text);
    if (run.active == 0) {
        end(run, "");
    } else {
        fences_.fail_for_group(group.id(), text, group.members_size());
    }
}

void Runs::await_end(const v1::Request& request) {
    const auto id = request.await_group_end().group_id();
    const auto call = id_of(request);
    if (const auto& group = find(id).status; group.state() != v1::GroupStatus::RUNNING) {
        calls_.answer(call, outcome(group));
        return;
    }
    auto& run = runs_.at(id);
    run.end_waiters.insert(call);
    calls_.park(request,
                {.describe = [&run](bool) { return fmt::format("group {} to end", in_quotes(run.status.name())); },
                 .withdraw = [&run, call](auto, const auto&) { run.end_waiters.erase(call); }});
}

void Runs::report_member(const v1::Request& request) {
    const auto& report = request.report_member();
    const int position = position_of(find(report.group_id()), request.lease());
    auto& run = runs_.at(report.group_id());
    auto& member = *run.status.mutable_members(position);
    check_limit("the number of reported ranks", static_cast<std::size_t>(report.ranks_size()), member.job().ranks());
    if (report.ranks_size() > 0) {
        *member.mutable_ranks() = report.ranks();
    }
    if (report.wired_up() && member.wired_up_ms() == 0) {
        member.set_wired_up_ms(to_ms(context_.now()));
    }
    if (report.exiting() && member.exiting_ms() == 0) {
        member.set_exiting_ms(to_ms(context_.now()));
    }
    save(run, request.lease());
    calls_.answer(id_of(request), success_body());
}

void Runs::enter_fence(const v1::Request& request) {
    const auto found = runs_.find(request.enter_fence().group_id());
    // The fences of a group that the server has forgotten go on working: its members may be well.
    if (found == runs_.end()) {
        fences_.enter(request, "");
        return;
    }
    const auto& [id, run] = *found;
    const auto& group = run.status;
    if (group.state() == v1::GroupStatus::FAILED) {
        throw Refusal(v1::Error::GROUP_FAILED, failure_message(group));
    }
    if (request.enter_fence().size() == run.positions.size() && run.active < run.positions.size()) {
        const auto gone = std::ranges::find(group.members(), v1::Member::LEFT, &v1::Member::state);
        throw Refusal(v1::Error::GROUP_FAILED,
                      fmt::format("{} has left group {}", describe(*gone), in_quotes(group.name())));
    }
    fences_.enter(request, group.name());
}

std::vector<std::uint64_t> Runs::groups_of(LeaseId lease) const {
    std::vector<std::uint64_t> ids;
    for (auto next = memberships_.lower_bound({lease, 0}); next != memberships_.end() && next->first == lease; ++next) {
        ids.push_back(next->second);
    }
    return ids;
}

void Runs::lease_ended(LeaseId lease, const std::string& how) {
    for (const auto id : groups_of(lease)) {
        auto& run = runs_.at(id);
        member_failed(
            run, lease,
            fmt::format("{} {} before it had finished", describe_member(run.status, run.positions.at(lease)), how));
    }
}

void Runs::reachability_changed(LeaseId lease, bool reachable) {
    for (const auto id : groups_of(lease)) {
        auto& run = runs_.at(id);
        const int position = run.positions.at(lease);
        auto& member = *run.status.mutable_members(position);
        member.set_state(reachable ? v1::Member::RUNNING : v1::Member::UNREACHABLE);
        history_.record(reachable ? v1::Event::MEMBER_RETURNED : v1::Event::MEMBER_UNREACHABLE, run.status.name(),
                        fmt::format("group {}: {} is {}", in_quotes(run.status.name()), describe(member),
                                    reachable ? "back" : "unreachable"));
        if (reachable) {
            run.silent.erase(position);
            run.all_silent_since.reset();
        } else {
            run.silent.emplace(position, Duration{});
            if (!run.alarm.pending()) {
                run.alarm = context_.agenda.after(context_.settings.heartbeat(), [this, &run] { check_silence(run); });
            }
        }
    }
}

void Runs::check_silence(Run& run) {
    const auto interval = context_.settings.heartbeat();
    const auto heard = run.active - run.silent.size();
    if (heard == 0 && !run.all_silent_since) {
        run.all_silent_since = context_.now();
    } else if (heard == 0 && context_.now() - *run.all_silent_since >= remembered_for) {
        forget(run);
        return;
    }
    // When the server is cut off, its members fall silent up to a heartbeat apart. So a silence is
    // counted only from the end of the lease, however short `death_after` is.
    const bool most_others_heard = 2 * heard > run.active - 1;
    for (auto& [position, silence] : run.silent) {
        silence = most_others_heard ? silence + interval : Duration{};
        if (silence >= std::max(context_.settings.death_after, 2 * interval)) {
            const auto dead = std::ranges::find(run.positions, position, [](const auto& seat) { return seat.second; });
            member_failed(run, dead->first,
                          fmt::format("{} was silent for {}", describe_member(run.status, position),
                                      format_duration(silence + context_.settings.lease)));
            return;
        }
    }
    if (!run.silent.empty()) {
        run.alarm = context_.agenda.after(interval, [this, &run] { check_silence(run); });
    }
}

const v1::GroupStatus* Runs::running(const std::string& name) const {
    const auto found = by_name_.find(name);
    const auto* group = found == by_name_.end() ? nullptr : &runs_.at(found->second.back()).status;
    return group != nullptr && group->state() == v1::GroupStatus::RUNNING ? group : nullptr;
}

std::vector<const v1::GroupStatus*> Runs::named(const std::string& name) const {
    std::vector<const v1::GroupStatus*> groups;
    if (const auto found = by_name_.find(name); found != by_name_.end()) {
        for (auto id = found->second.rbegin(); id != found->second.rend(); ++id) {
            groups.push_back(&runs_.at(*id).status);
        }
    }
    return groups;
}

std::vector<const v1::GroupStatus*> Runs::newest() const {
    std::vector<const v1::GroupStatus*> groups;
    for (const auto& [name, ids] : by_name_) {
        groups.push_back(&runs_.at(ids.back()).status);
    }
    return groups;
}

} // namespace rdv::core
