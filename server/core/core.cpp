#include "server/core/core.h"

#include "records.pb.h"
#include "server/core/calls/request_checks.h"
#include "server/core/groups/group_records.h"
#include "server/core/groups/group_status.h"
#include "server/core/names/names.h"
#include "server/core/names/pairings.h"
#include "server/core/steps/captured_output.h"
#include "server/core/steps/chunks.h"
#include "server/core/steps/held_groups.h"
#include "server/core/steps/restarts.h"
#include "server/core/steps/spawns.h"
#include "support/text.h"

namespace rdv::core {
struct Core::Parts {
    Parts(const Settings& settings, Time now, std::uint64_t revision)
        : context(settings, now), heartbeats(context),
          leases(context, heartbeats,
                 {.ended = [this](LeaseId lease, const std::string& how) { lease_ended(lease, how); },
                  .reachability_changed = [this](LeaseId lease,
                                                 bool reachable) { detector.reachability_changed(lease, reachable); }}),
          calls(context, leases), history(context, calls, revision), names(context, leases, calls, history),
          fences(context, leases, calls, history), pairings(context, leases, calls), chunks(calls),
          groups(context, leases, calls, history, fences,
                 {.review = [this](Group& group) { review(group); },
                  .ended = [this](Group& group) { group_ended(group); },
                  .forgotten = [this](Group& group) { group_forgotten(group); }}),
          steps(context, leases, calls, history, fences, chunks, groups),
          members(context, leases, calls, history, fences, groups, steps),
          detector(context, leases, calls, history, groups, members, steps,
                   [this](const std::string& name) { return admissions.standing_by(name); }),
          submissions(
              context, leases, calls, history, groups,
              {.is_active = [this](const std::string& name) { return admissions.is_active(name); },
               .cancel_group = [this](const v1::Submission& submission,
                                      const v1::Failure& cause) { admissions.cancel_group_of(submission, cause); },
               .ended = [this](const std::string& name) { held_groups.submission_ended(name); }}),
          admissions(context, leases, calls, history, groups, members, detector, submissions),
          restarts(context, leases, history, groups, members, steps, admissions),
          spawns(leases, calls, steps, admissions, submissions),
          held_groups(context, leases, calls, groups, members, steps, admissions, submissions),
          output(calls, groups, admissions) {}

    void lease_ended(LeaseId lease, const std::string& how) {
        // Groups first, so that a member's fences end with the group's failure, which says who died.
        members.lease_ended(lease, how);
        steps.lease_ended(lease, how);
        calls.lease_ended(lease, how);
        names.lease_ended(lease, how);
        submissions.lease_ended(lease);
    }

    /// Takes the next actions that the state of a running group calls for. It is safe to call at any time, so a
    /// restarted server recovers simply by calling it.
    void review(Group& group) {
        held_groups.take_early_orders(group);
        admissions.review(group.name);
        spawns.review(group);
        steps.prune_ended_steps(group);
        if (group.active == 0) {
            detector.watch(group);
        }
        if (group.is_held()) {
            held_groups.review(group);
        }
        if (group.is_running() && group.attempt() != nullptr) {
            restarts.review(group);
        }
    }

    void stop_tracking(Group& group) {
        members.stop_tracking(group);
        detector.stop_tracking(group);
        restarts.stop_tracking(group);
    }

    void group_ended(Group& group) {
        steps.group_ended(group);
        stop_tracking(group);
        output.wake_readers(group.name);
        held_groups.group_ended(group);
        submissions.group_ended(group);
        admissions.group_ended(group);
    }

    void group_forgotten(Group& group) {
        steps.group_forgotten(group);
        held_groups.group_forgotten(group);
        stop_tracking(group);
        output.forget(group.id);
    }

    void restore(const store::Records& records) {
        heartbeats.restore(records);
        std::map<std::uint64_t, Group> stored_groups;
        std::vector<v1::Submission> stored_submissions;
        for (const auto& [key, bytes] : records) {
            stored::Record record;
            const bool is_readable = record.ParseFromString(bytes);
            if (is_readable && record.has_name()) {
                names.restore(record.name());
            } else if (is_readable && record.has_answer()) {
                calls.restore(record.answer());
            } else if (is_readable && record.has_withdrawals()) {
                admissions.restore(record.withdrawals());
            } else if (is_readable && record.has_submission()) {
                stored_submissions.push_back(record.submission());
            } else if (!is_readable ||
                       (!record.has_server() && !record.has_extension_ms() && !load(stored_groups, record))) {
                throw std::runtime_error("its record " + in_quotes(key) + " is damaged");
            }
        }
        groups.restore(std::move(stored_groups), [this](Group& group) {
            members.restore(group);
            steps.restore(group);
            if (group.is_running()) {
                detector.watch(group);
            }
        });
        for (const auto& submission : stored_submissions) {
            submissions.restore(submission);
        }
    }

    void open_lease(StreamId stream, const v1::Request& request) {
        const auto& open = request.open_lease();
        check_request(request, context.budget);
        check_limit("the number of clients", leases.count() + (leases.exists(request.lease()) ? 0 : 1), limits::leases);
        if (const auto parent = open.parent();
            parent != 0 &&
            (parent == request.lease() || leases.stream_of(parent) != stream || leases.parent_of(parent) != 0)) {
            throw Refusal(v1::Error::INVALID,
                          "a lease's parent must be open on the same stream, and have no parent itself");
        }
        leases.open(request.lease(), stream, open);
        calls.keep_only(request.lease(), {open.open_calls().begin(), open.open_calls().end()});
        names.lease_opened(request.lease(), open);
    }

    void handle(StreamId stream, const v1::Request& request) {
        const auto call = id_of(request);
        const auto reply = [&](const Body& body, Delivery::Kind kind) {
            if (call.id != 0) {
                context.effects.deliveries.push_back({stream, call, body, kind});
            }
        };
        try {
            if (request.has_open_lease() && call.lease != 0) {
                open_lease(stream, request);
            } else if (leases.stream_of(call.lease) != stream) {
                check_limit("the number of clients", leases.count() + 1, limits::leases);
                throw Refusal(v1::Error::INVALID, "this call's lease is not open on this stream");
            } else if (request.has_close_lease()) {
                leases.end(call.lease, "exited");
            } else if (request.has_cancel()) {
                calls.cancel({call.lease, request.cancel().id()});
            } else {
                if (call.id != 0 && !calls.replay_if_known(call)) {
                    calls.check_room(request);
                    check_request(request, context.budget);
                    dispatch(request);
                }
                return;
            }
            reply(success_body(), Delivery::Kind::after_store);
        } catch (const Refusal& refusal) {
            const bool rests_on_state = refusal.code() != v1::Error::INVALID && refusal.code() != v1::Error::LIMIT;
            reply(refusal.body(), rests_on_state ? Delivery::Kind::after_store : Delivery::Kind::immediate);
        }
    }

    void dispatch(const v1::Request& request) {
        switch (request.operation_case()) {
        case v1::Request::kPublish:
            return names.publish(request);
        case v1::Request::kLookup:
            return names.lookup(request);
        case v1::Request::kUnpublish:
            return names.unpublish(request);
        case v1::Request::kEnterFence:
            // Its peers have gone on without it, with or without its entry, and will not come to this round again.
            if (!request.depends_on().empty() && calls.made_at(request) < leases.last_lapse(request.lease())) {
                throw Refusal(v1::Error::PEER_GONE, "this process was out of contact with the server for too long");
            }
            return request.enter_fence().step_id() != 0 ? steps.enter_fence(request) : groups.enter_fence(request);
        case v1::Request::kPair:
            return pairings.pair(request);
        case v1::Request::kWriteChunk:
            steps.require_not_ended(request.write_chunk().step_id());
            return chunks.write(request);
        case v1::Request::kReadChunk:
            steps.require_not_ended(request.read_chunk().step_id());
            return chunks.read(request);
        case v1::Request::kJoinGroup:
            return admissions.join(request);
        case v1::Request::kLeaveGroup:
            return members.leave(request);
        case v1::Request::kAwaitGroupEnd:
            return groups.await_end(request);
        case v1::Request::kCancelGroup:
            return admissions.cancel(request);
        case v1::Request::kReportMember:
            return members.report(request);
        case v1::Request::kShrinkGroup:
            return members.shrink(request);
        case v1::Request::kAwaitStep:
            return steps.await(request);
        case v1::Request::kFollowStep:
            return steps.follow(request);
        case v1::Request::kReportStep:
            return steps.report(request);
        case v1::Request::kDescribeStep:
            return steps.describe_step(request);
        case v1::Request::kSignalStep:
            return steps.signal(request);
        case v1::Request::kStartStep:
            return request.start_step().order().parent() != 0 ? spawns.spawn(request) : held_groups.start_step(request);
        case v1::Request::kAwaitHosts:
            return held_groups.await_hosts(request);
        case v1::Request::kReleaseGroup:
            return held_groups.release(request);
        case v1::Request::kCreateSubmission:
            return submissions.create(request);
        case v1::Request::kUpdateSubmission:
            return submissions.update(request);
        case v1::Request::kSupervise:
            return submissions.supervise(request);
        case v1::Request::kAwaitLateJobs:
            return admissions.await_late_jobs(request);
        case v1::Request::kAdmitLateJobs:
            return admissions.admit_late_jobs(request);
        case v1::Request::kAppendOutput:
            return output.append(request);
        case v1::Request::kReadOutput:
            return output.read(request);
        case v1::Request::kWatch:
            return history.watch(request);
        case v1::Request::kGetStatus: {
            v1::Reply reply;
            const auto& name = request.get_status().group();
            *reply.mutable_status() = status(name, request.get_status().without_ranks() ? Detail::jobs : Detail::ranks);
            // The status shows the newest sealed group, so the predecessor is the one before it. If a new group
            // gathers, the status shows that, and the predecessor is the newest sealed one.
            const auto& namesakes = groups.named(name);
            if (const std::size_t back = admissions.is_gathering(name) ? 1 : 2;
                request.get_status().with_predecessor() && namesakes.size() >= back) {
                *reply.mutable_status()->mutable_predecessor() =
                    status_of(*namesakes[namesakes.size() - back], Detail::ranks);
            }
            return calls.answer(id_of(request), to_body(reply), Delivery::Kind::immediate);
        }
        case v1::Request::kStop:
            if (!request.stop().force()) {
                submissions.check_none_is_queued();
            }
            context.effects.stop_requested = true;
            return calls.answer(id_of(request), success_body(), Delivery::Kind::after_stop);
        default:
            throw Refusal(v1::Error::UNSUPPORTED,
                          "this rdv-server, version " RDV_VERSION ", does not know the request; start a newer one");
        }
    }

    [[nodiscard]] v1::Status status(const std::string& only_group, Detail detail) const {
        v1::Status status;
        status.set_revision(history.revision());
        status.set_now_ms(to_ms(context.now()));
        status.set_started_ms(to_ms(context.started));
        status.set_leases(static_cast<std::uint32_t>(leases.clients()));
        status.set_waiting_calls(static_cast<std::uint32_t>(calls.waiting()));
        status.set_held_bytes(context.budget.held());
        status.set_autostarted(context.settings.autostarted);
        admissions.report(status, only_group, only_group.empty() ? Detail::summary : detail);
        submissions.report(status, only_group);
        if (only_group.empty()) {
            names.report(status);
            fences.report(status);
            pairings.report(status);
        }
        return status;
    }

    /// Runs what has become due without time passing.
    void settle() { context.agenda.advance_to(context.now()); }

    Context context;
    Heartbeats heartbeats;
    Leases leases;
    Calls calls;
    History history;
    Names names;
    Fences fences;
    Pairings pairings;
    Chunks chunks;
    Groups groups;
    Steps steps;
    Members members;
    FailureDetector detector;
    Submissions submissions;
    Admissions admissions;
    Restarts restarts;
    Spawns spawns;
    HeldGroups held_groups;
    CapturedOutput output;
};

Core::Core(const Settings& settings, Time now, std::uint64_t revision, const store::Records& records)
    : parts_(std::make_unique<Parts>(settings, now, revision)) {
    parts_->restore(records);
}

Core::~Core() = default;

void Core::advance_to(Time now) {
    parts_->context.agenda.advance_to(now);
}

void Core::wake_at(Time now) {
    parts_->leases.restart_clocks(now);
    advance_to(now);
}

std::optional<Time> Core::next_alarm() const {
    return parts_->context.agenda.next();
}

void Core::receive(StreamId stream, const v1::Upstream& message) {
    if (!parts_->leases.heard_from(stream)) {
        return;
    }
    for (const auto& request : message.requests()) {
        parts_->handle(stream, request);
    }
    for (const auto& call : message.settled()) {
        if (parts_->leases.stream_of(call.lease()) == stream) {
            parts_->calls.settle({call.lease(), call.id()});
        }
    }
    if (message.present() != 0) {
        parts_->leases.answer_roll_call(stream, message.present());
    }
    parts_->settle();
}

void Core::stream_broke(StreamId stream) {
    parts_->leases.stream_broke(stream);
    parts_->settle();
}

void Core::stop(const std::string& why) {
    parts_->calls.answer_all_waiting(error_body(v1::Error::STOPPED, why));
}

Effects Core::take_effects() {
    return std::exchange(parts_->context.effects, {});
}

bool Core::has_changes() const {
    return parts_->context.journal.has_changes();
}

store::Changes Core::take_changes() {
    return parts_->context.journal.take_batch();
}

void Core::changes_stored() {
    parts_->context.journal.taken_batches_are_stored();
}

v1::Status Core::status(const std::string& only_group) const {
    return parts_->status(only_group, Detail::ranks);
}

bool Core::hears_member_on_other_host(const std::string& host) const {
    return std::ranges::any_of(parts_->groups.newest(), [&](const Group* group) {
        return group->is_running() && std::ranges::any_of(group->places, [&](const Member* member) {
                   return group->is_active(*member) && member->client.host() != host &&
                          parts_->leases.stream_of(member->lease) != 0;
               });
    });
}

Duration Core::lease_period() const {
    return parts_->context.lease_period();
}

bool Core::has_waiting_calls() const {
    return parts_->calls.waiting() > 0;
}

std::uint64_t Core::revision() const {
    return parts_->history.revision();
}

} // namespace rdv::core
