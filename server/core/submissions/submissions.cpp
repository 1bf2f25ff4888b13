#include "server/core/submissions/submissions.h"

#include <fmt/core.h>

#include "records.pb.h"
#include "server/core/groups/group_status.h"
#include "status/submission.h"
#include "support/text.h"

namespace rdv::core {
namespace {

std::string submission_key(const std::string& id) {
    return "submission/" + id;
}

Refusal unknown_submission() {
    return {v1::Error::NOT_FOUND, "the server does not know this submission"};
}

} // namespace

void Submissions::create(const v1::Request& request) {
    const auto& given = request.create_submission().submission();
    if (given.id().empty() || entries_.contains(given.id())) {
        throw Refusal(v1::Error::INVALID, "a submission needs an id of its own");
    }
    // The ranks of a cancelled group may still be saving the files that the new one would read.
    const auto may_have_ranks = [&](const Entry* entry) {
        return entry->record.cancelled() && context_.now() < from_ms(entry->record.grace_over_ms());
    };
    if (open_for(given.group()) != nullptr || observer_.is_active(given.group()) ||
        std::ranges::any_of(entries_of(given.group()), may_have_ranks)) {
        throw Refusal(v1::Error::EXISTS, fmt::format("group {} is queued or runs already", in_quotes(given.group())));
    }
    v1::Submission record;
    record.set_id(given.id());
    record.set_group(given.group());
    record.set_scheduler(given.scheduler());
    record.set_recipe(given.recipe());
    record.set_held(given.held());
    record.set_least_jobs(given.least_jobs());
    record.set_members(given.members());
    record.set_slots_per_member(given.slots_per_member());
    record.set_submitted_ms(to_ms(context_.now()));
    auto& entry = add(record);
    set_supervisor(entry, request.lease(), true);
    changed(entry);
    calls_.answer_once(id_of(request), success_body(), Delivery::Kind::acknowledgement);
}

void Submissions::check_update(const v1::Submission& record, const v1::UpdateSubmission& update) const {
    if (update.revision() != record.revision()) {
        throw Refusal(v1::Error::MISMATCH, "the submission has changed since this client has read it");
    }
    const bool has_ended = record.ended_ms() != 0;
    if ((has_ended || !update.end().empty()) && update.ledger().jobs() > record.ledger().jobs()) {
        throw Refusal(v1::Error::INVALID, "a submission that has ended takes no more jobs");
    }
    if (!has_ended && (update.withdrawn() || update.close())) {
        throw Refusal(v1::Error::INVALID, "a submission must end before it is withdrawn or closed");
    }
    // A record that only shrinks needs no room, so that a full server can still let go of its jobs.
    if (update.ledger().ByteSizeLong() > record.ledger().ByteSizeLong()) {
        context_.budget.check_room(update.ledger().ByteSizeLong());
    }
}

void Submissions::update(const v1::Request& request) {
    const auto& update = request.update_submission();
    auto& entry = require(update.id());
    check_update(entry.record, update);
    if (update.has_ledger()) {
        set_ledger(entry, update.ledger());
    }
    if (update.withdrawn()) {
        entry.record.set_withdrawn(true);
        answer_line(entry, body_of(entry));
    }
    changed(entry);
    if (update.close()) {
        close(entry);
    } else if (!update.end().empty() && entry.record.ended_ms() == 0) {
        end_on_request(entry, request);
    }
    calls_.answer_once(id_of(request), success_body(), Delivery::Kind::acknowledgement);
}

void Submissions::set_ledger(Entry& entry, const v1::Ledger& ledger) {
    auto& record = entry.record;
    if (const auto before = record.ledger().jobs(); ledger.jobs() > before) {
        history_.record(
            v1::Event::JOBS_SUBMITTED, record.group(),
            fmt::format("{} for group {} to the scheduler",
                        counted(ledger.jobs() - before, "job") + (ledger.jobs() - before == 1 ? " goes" : " go"),
                        in_quotes(record.group())));
    }
    *record.mutable_ledger() = ledger;
    const auto now_ms = to_ms(context_.now());
    for (auto& batch : *record.mutable_ledger()->mutable_batches()) {
        batch.set_stored_ms(batch.stored_ms() == 0 ? now_ms : batch.stored_ms());
        batch.set_state_ms(batch.state_ms() == 0 ? now_ms : batch.state_ms());
    }
}

void Submissions::end_on_request(Entry& entry, const v1::Request& request) {
    const auto& update = request.update_submission();
    if (const auto* group = groups_.running(entry.record.group());
        update.keep_group() && group != nullptr && group->has_submission(update.id())) {
        end(entry, false);
        return;
    }
    // The group's end may end the submission, and even close it.
    observer_.cancel_group(v1::Submission(entry.record),
                           cancellation_by(leases_.client(request.lease()), update.end()));
    if (const auto found = entries_.find(update.id()); found != entries_.end()) {
        end(found->second, true);
    }
}

void Submissions::end(Entry& entry, bool is_cancelled) {
    auto& record = entry.record;
    const auto group = record.group();
    const bool was_open = record.ended_ms() == 0;
    if (!was_open && (record.cancelled() || !is_cancelled)) {
        return;
    }
    if (was_open) {
        record.set_ended_ms(to_ms(context_.now()));
        history_.record(v1::Event::SUBMISSION_ENDED, group,
                        fmt::format("group {} needs no more of its jobs", in_quotes(group)));
    }
    record.set_cancelled(is_cancelled);
    for (const auto* own : groups_.named(group)) {
        if (own->has_submission(record.id()) && !own->is_running() && !own->members.empty()) {
            record.set_grace_over_ms(to_ms(from_ms(own->ended_ms) + to_duration(own->terms.policy.grace_ms())));
        }
    }
    record.scheduler().empty() ? close(entry) : changed(entry);
    if (was_open) {
        observer_.ended(group);
    }
}

const v1::Submission* Submissions::open_for(const std::string& group) const {
    const auto entries = entries_of(group);
    const auto open = std::ranges::find(entries, 0, [](const Entry* entry) { return entry->record.ended_ms(); });
    return open == entries.end() ? nullptr : &(*open)->record;
}

bool Submissions::cancel_all(const std::string& group) {
    const auto entries = entries_of(group);
    for (auto* entry : entries) {
        end(*entry, true);
    }
    return !entries.empty();
}

void Submissions::group_ended(const Group& group) {
    for (auto* entry : entries_of(group.name)) {
        if (group.has_submission(entry->record.id()) && !may_form_again(status_of(group, Detail::summary))) {
            end(*entry, group.failure && group.failure->kind() == v1::Failure::CANCELLED);
        }
    }
}

std::optional<Refusal> Submissions::job_arrived(const v1::Job& job) {
    if (!job.submitted()) {
        return std::nullopt;
    }
    const auto found = entries_.find(job.submission());
    // A server without a state forgets its submissions when it restarts, and their jobs can still gather.
    if (found == entries_.end() ? context_.settings.keeps_state : found->second.record.ended_ms() != 0) {
        return Refusal(v1::Error::GROUP_ENDED, found == entries_.end()
                                                   ? "this job comes too late: its submission has ended, or was made "
                                                     "on a server that has been stopped since"
                                                   : "this job comes too late: its submission has ended");
    }
    if (found != entries_.end() && !found->second.record.has_started()) {
        found->second.record.set_has_started(true);
        store(found->second);
    }
    return std::nullopt;
}

void Submissions::check_none_is_queued() const {
    for (const auto& [id, entry] : entries_) {
        if (!entry.record.scheduler().empty() && !entry.record.withdrawn()) {
            throw Refusal(v1::Error::EXISTS,
                          fmt::format("jobs of group {} may still be queued", in_quotes(entry.record.group())));
        }
    }
}

Submissions::Entry& Submissions::require(const std::string& id) {
    const auto found = entries_.find(id);
    if (found == entries_.end()) {
        throw unknown_submission();
    }
    return found->second;
}

std::vector<Submissions::Entry*> Submissions::entries_of(const std::string& group) const {
    std::vector<Entry*> entries;
    for (auto [next, end] = by_group_.equal_range(group); next != end; ++next) {
        entries.push_back(next->second);
    }
    std::ranges::stable_sort(entries, {}, [](const Entry* entry) { return entry->record.submitted_ms(); });
    return entries;
}

Submissions::Entry& Submissions::add(const v1::Submission& record) {
    auto& entry = entries_[record.id()];
    entry.record = record;
    by_group_.emplace(record.group(), &entry);
    return entry;
}

void Submissions::changed(Entry& entry) {
    entry.record.set_revision(entry.record.revision() + 1);
    entry.record.set_changed_ms(to_ms(context_.now()));
    store(entry);
    keep(entry, context_.now());
}

void Submissions::store(Entry& entry) {
    stored::Record record;
    *record.mutable_submission() = entry.record;
    context_.journal.put(submission_key(entry.record.id()), record);
}

void Submissions::keep(Entry& entry, Time since) {
    entry.charge = context_.budget.charge(entry.record.ByteSizeLong());
    entry.expiry =
        context_.agenda.at(since + (entry.record.withdrawn() ? withdrawn_kept_for : abandoned_after), [this, &entry] {
            const bool is_in_use =
                entry.supervisor != 0 || (entry.record.ended_ms() == 0 && observer_.is_active(entry.record.group()));
            is_in_use ? keep(entry, context_.now()) : close(entry);
        });
}

void Submissions::close(Entry& entry) {
    const auto id = entry.record.id();
    answer_line(entry, unknown_submission().body());
    set_supervisor(entry, 0, false);
    const auto [first, last] = by_group_.equal_range(entry.record.group());
    by_group_.erase(std::find_if(first, last, [&](const auto& pair) { return pair.second == &entry; }));
    context_.journal.erase(submission_key(id));
    entries_.erase(id);
}

void Submissions::restore(const v1::Submission& record) {
    auto& entry = add(record);
    if (record.changed_ms() != 0) {
        keep(entry, from_ms(record.changed_ms()));
        return;
    }
    // It has just been migrated. Earlier formats did not end a submission with its group.
    changed(entry);
    if (const auto& groups = groups_.named(record.group()); !groups.empty() && !groups.back()->is_running()) {
        group_ended(*groups.back());
    }
}

v1::Submission Submissions::view_of(const Entry& entry) const {
    auto view = entry.record;
    if (entry.supervisor != 0) {
        view.set_supervisor_lease(entry.supervisor);
        *view.mutable_supervisor() = leases_.client(entry.supervisor);
    }
    return view;
}

void Submissions::report(v1::Status& status, const std::string& only_group) const {
    for (const auto* entry : entries_of(only_group)) {
        *status.add_submissions() = view_of(*entry);
    }
    for (auto next = by_group_.begin(); only_group.empty() && next != by_group_.end();
         next = by_group_.upper_bound(next->first)) {
        for (const auto* entry : entries_of(next->first)) {
            (*status.add_submissions() = view_of(*entry)).clear_recipe();
        }
    }
}

} // namespace rdv::core
