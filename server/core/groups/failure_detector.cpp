#include "server/core/groups/failure_detector.h"

#include <fmt/core.h>

#include "server/core/groups/group_records.h"
#include "support/text.h"

namespace rdv::core {

void FailureDetector::reachability_changed(LeaseId lease, bool reachable) {
    for (auto* group : members_.groups_of(lease)) {
        auto& member = Groups::require_member(*group, lease);
        member.silence = {};
        reachable ? watches_[group->id].all_silent_since.reset() : watch(*group);
        if (reachable == (member.contact == Member::Contact::heard)) {
            continue;
        }
        const auto silent = leases_.is_expected(lease) ? Member::Contact::vanished : Member::Contact::unreachable;
        member.contact = reachable ? Member::Contact::heard : silent;
        save(context_.journal, *group, member);
        history_.record(
            reachable ? v1::Event::MEMBER_RETURNED : v1::Event::MEMBER_UNREACHABLE, group->name,
            fmt::format("{}: {} is {}", title_of(*group), describe(member), reachable ? "back" : "unreachable"));
        if (group->has_queued_steps()) {
            groups_.changed(*group);
        }
    }
    for (auto* group : steps_.groups_called_by(lease)) {
        watch(*group);
    }
}

void FailureDetector::watch(Group& group) {
    if (auto& alarm = watches_[group.id].next_check; !alarm.pending()) {
        alarm = context_.agenda.after(context_.settings.heartbeat(), [this, &group] { check(group); });
    }
}

bool FailureDetector::is_heard(LeaseId lease) const {
    return !leases_.is_expected(lease) && !leases_.is_unreachable(lease);
}

Duration FailureDetector::death_after(const Group& group) const {
    const auto own = group.terms.policy.death_after_ms();
    return own == 0 ? context_.settings.death_after : to_duration(own);
}

std::optional<Duration> FailureDetector::abandoned_for(const Group& group) const {
    const auto found = watches_.find(group.id);
    const auto since = found == watches_.end() ? std::nullopt : found->second.all_silent_since;
    return since && context_.now() - *since >= death_after(group) ? std::optional(context_.now() - *since)
                                                                  : std::nullopt;
}

void FailureDetector::check(Group& group) {
    const auto spares = group.takes_replacements() ? count_spares_(group.name) : 0;
    PeerCount peers{spares, spares};
    std::vector<Member*> missing;
    std::size_t unreachable = 0;
    for (auto* member : group.places) {
        if (group.is_active(*member)) {
            peers.all += member->contact == Member::Contact::vanished ? 0 : 1;
            unreachable += leases_.is_unreachable(member->lease) ? 1U : 0U;
            if (is_heard(member->lease)) {
                ++peers.heard;
            } else {
                missing.push_back(member);
            }
        }
    }
    auto& since = watches_.at(group.id).all_silent_since;
    if (unreachable < group.active) {
        since.reset();
    } else if (!since) {
        since = context_.now();
    } else if (context_.now() - *since >= Groups::remembered_for && spares == 0) {
        groups_.forget(group);
        return;
    }
    if (check_callers(group, peers) || !missing.empty() || group.active == 0) {
        watch(group);
    }
    release_waiters(group, missing);
    for (auto* member : missing) {
        if (group.is_active(*member)) {
            check_member(group, *member, peers);
        }
    }
}

void FailureDetector::release_waiters(const Group& group, const std::vector<Member*>& silent) {
    const auto silence = abandoned_for(group);
    if (!silence) {
        return;
    }
    const auto how = "was silent for " + format_duration(*silence + context_.lease_period());
    for (const auto* member : silent) {
        calls_.lease_stays_silent(member->lease, how);
        for (const auto child : leases_.children_of(member->lease)) {
            calls_.lease_stays_silent(child, how);
        }
    }
}

void FailureDetector::check_member(Group& group, Member& member, const PeerCount& peers) {
    const auto& settings = context_.settings;
    const auto interval = settings.heartbeat();
    // This member was in the job that the last server was killed with. Its host was up when that server was found dead,
    // so the member would have reconnected by now if it were alive.
    if (leases_.is_expected(member.lease) && member.contact != Member::Contact::unreachable &&
        !settings.killed_host.empty() && member.client.host() == settings.killed_host &&
        member.job.scheduler_job() == settings.killed_job) {
        member.silence = peers.heard > 0 ? member.silence + interval : Duration{};
        if (member.silence >= 2 * std::max(settings.resume_grace, interval)) {
            leases_.end(member.lease, "was killed together with the server");
        }
        return;
    }
    const auto others = peers.all - (member.contact == Member::Contact::vanished ? 0 : 1);
    // Normally a majority must be heard, so that a partition does not end a healthy program. Once the attempt has
    // failed, one peer is enough.
    const bool has_failed = group.attempt() != nullptr && group.attempt()->failure;
    const bool counts = leases_.is_unreachable(member.lease) && 2 * peers.heard > (has_failed ? 0 : others);
    member.silence = counts ? member.silence + interval : Duration{};
    // When the server is cut off, its members fall silent up to a heartbeat apart. So a silence is
    // counted only from the end of the lease, however short `death_after` is.
    if (member.silence >= std::max(death_after(group), 2 * interval + context_.longest_extension)) {
        members_.lose(
            group, member,
            failure_of(v1::Failure::MEMBER_LOST,
                       fmt::format("{} was silent for {}, as when its host crashes or is cut off",
                                   describe(group, member), format_duration(member.silence + context_.lease_period())),
                       member.client.host()));
    }
}

bool FailureDetector::check_callers(Group& group, const PeerCount& peers) {
    const auto interval = context_.settings.heartbeat();
    bool is_one_missing = false;
    for (auto& [number, step] : group.steps) {
        const bool is_silent = step.caller != 0 && leases_.is_unreachable(step.caller);
        is_one_missing |= is_silent;
        // A group without members has no peers to hear, but no running program to protect either, so the silence
        // counts.
        const bool counts = is_silent && (2 * peers.heard > peers.all || group.active == 0);
        step.silence = counts ? step.silence + interval : Duration{};
        if (step.silence >= std::max(death_after(group), 2 * interval + context_.longest_extension)) {
            leases_.end_unless_open(step.caller,
                                    "was silent for " + format_duration(step.silence + context_.lease_period()));
        }
    }
    return is_one_missing;
}

} // namespace rdv::core
