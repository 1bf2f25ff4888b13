#include "server/core/groups/withdrawals.h"

#include "records.pb.h"
#include "server/core/groups/group_records.h"
#include "server/core/groups/group_status.h"
#include "server/core/groups/groups.h"
#include "server/core/groups/host_time.h"
#include "status/attendance.h"
#include "status/submission.h"

namespace rdv::core {
namespace {

constexpr int withdrawals_in_detail = 4;
constexpr std::size_t most_gatherings = 1024;
constexpr std::size_t most_remembered_waits = 4096;

std::string withdrawals_key(const std::string& name) {
    return "withdrawals/" + name;
}

const v1::Member& latest_of(const v1::Withdrawals& jobs) {
    return jobs.last().rbegin()->job();
}

std::string missing_from(const WaitingRoom& room) {
    auto status = status_of(room.arrival(0).group, room.arrival(0).terms);
    for (const auto* member : room.in_rank_order()) {
        *status.add_members() = status_of(*member);
    }
    return absence_in(status).text();
}

} // namespace

void Withdrawals::note(const WaitingRoom& room, const Applicant& applicant, const std::string& how) {
    const auto* earlier = find(applicant.group, &room.arrival(0).member);
    auto jobs = earlier != nullptr ? *earlier : v1::Withdrawals{};
    auto& waits = entries_[applicant.group].waits;
    if (earlier == nullptr || waits.size() == most_remembered_waits) {
        waits.clear();
    }
    waits[applicant.call] = waited_ms(applicant.member, context_.now());
    jobs.set_count(jobs.count() + 1);
    jobs.set_waited_ms(jobs.waited_ms() + waits[applicant.call]);
    jobs.set_jobs(applicant.terms.jobs);
    if (room.size() > jobs.most_present()) {
        jobs.set_most_present(static_cast<std::uint32_t>(room.size()));
        jobs.set_missing(missing_from(room));
    }
    if (jobs.last_size() == withdrawals_in_detail) {
        jobs.mutable_last()->DeleteSubrange(0, 1);
    }
    auto& last = *jobs.add_last();
    last.set_how(how);
    auto& job = *last.mutable_job() = status_of(applicant.member);
    job.set_state(v1::Member::LEFT);
    job.set_left_ms(to_ms(context_.now()));
    const auto need_ms = static_cast<std::int64_t>(need_ms_of(job.job(), applicant.terms.policy));
    job.set_gave_way(need_ms != 0 && job.deadline_ms() != 0 && job.left_ms() >= job.deadline_ms() - need_ms);
    job.mutable_job()->clear_addresses();
    job.mutable_job()->clear_devices();
    store(applicant.group, jobs);
    if (entries_.size() > most_gatherings) {
        const auto left_ms = [](const auto& entry) { return latest_of(entry.second.jobs).left_ms(); };
        forget(std::string(std::ranges::min_element(entries_, {}, left_ms)->first));
    }
}

void Withdrawals::retract(const Applicant& applicant) {
    const auto found = entries_.find(applicant.group);
    if (found == entries_.end() || !found->second.waits.contains(applicant.call)) {
        return;
    }
    auto jobs = found->second.jobs;
    jobs.set_count(jobs.count() - 1);
    jobs.set_waited_ms(jobs.waited_ms() - found->second.waits.extract(applicant.call).mapped());
    jobs.count() == 0 ? forget(applicant.group) : store(applicant.group, jobs);
}

void Withdrawals::transfer_to_group(const Member& first, Group& group) {
    if (const auto* jobs = find(group.name, &first)) {
        group.former_host_ms += jobs->waited_ms();
        save(context_.journal, group);
    }
    forget(group.name);
}

const v1::Withdrawals* Withdrawals::find(const std::string& name, const Member* first) const {
    const auto found = entries_.find(name);
    if (found == entries_.end()) {
        return nullptr;
    }
    const auto& latest = latest_of(found->second.jobs);
    const auto& submission = latest.job().submission();
    const bool is_same_gathering = first == nullptr || first->arrived_ms <= latest.left_ms() ||
                                   (!submission.empty() && first->job.submission() == submission);
    return is_same_gathering ? &found->second.jobs : nullptr;
}

void Withdrawals::restore(const stored::Withdrawals& record) {
    if (!record.jobs().last().empty()) {
        keep(record.group(), record.jobs());
    }
}

void Withdrawals::store(const std::string& name, const v1::Withdrawals& jobs) {
    stored::Record record;
    record.mutable_withdrawals()->set_group(name);
    *record.mutable_withdrawals()->mutable_jobs() = jobs;
    context_.journal.put(withdrawals_key(name), record);
    keep(name, jobs);
}

void Withdrawals::keep(const std::string& name, v1::Withdrawals jobs) {
    auto& entry = entries_[name];
    entry.expiry =
        context_.agenda.at(from_ms(latest_of(jobs).left_ms()) + Groups::remembered_for, [this, name] { forget(name); });
    entry.jobs = std::move(jobs);
}

void Withdrawals::forget(const std::string& name) {
    if (const auto entry = entries_.extract(name)) {
        context_.journal.erase(withdrawals_key(name));
    }
}

} // namespace rdv::core
