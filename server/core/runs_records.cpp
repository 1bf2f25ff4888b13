// The part of Runs that turns sealed groups into records for the store, and back.
#include <fmt/core.h>

#include "records.pb.h"
#include "server/core/runs.h"

namespace rdv::core {
namespace {

std::string group_key(std::uint64_t id) {
    return fmt::format("group/{:016x}", id);
}

std::string member_key(std::uint64_t id, int position) {
    return fmt::format("member/{:016x}/{:08x}", id, position);
}

} // namespace

void Runs::erase_records(const Run& run) {
    context_.journal.erase(group_key(run.status.id()));
    for (const auto& [lease, position] : run.positions) {
        context_.journal.erase(member_key(run.status.id(), position));
    }
}

void Runs::save(const Run& run) {
    stored::Record record;
    auto& status = *record.mutable_group()->mutable_status() = run.status;
    status.clear_members();
    context_.journal.put(group_key(status.id()), record);
}

void Runs::save(const Run& run, LeaseId lease) {
    const int position = run.positions.at(lease);
    stored::Record record;
    auto& member = *record.mutable_member();
    member.set_group_id(run.status.id());
    member.set_lease(lease);
    *member.mutable_status() = run.status.members(position);
    context_.journal.put(member_key(run.status.id(), position), record);
}

void Runs::restore(const v1::GroupStatus& group) {
    create(group);
}

void Runs::restore(const stored::Member& record) {
    auto& run = runs_.at(record.group_id());
    run.positions[record.lease()] = run.status.members_size();
    auto& member = *run.status.add_members() = record.status();
    if (run.status.state() == v1::GroupStatus::RUNNING && member.left_ms() == 0) {
        member.set_state(v1::Member::RUNNING);
        leases_.expect(record.lease());
        activate(run, record.lease());
    }
}

void Runs::finish_restoring() {
    for (auto& [name, ids] : by_name_) {
        std::ranges::stable_sort(ids, {}, [this](std::uint64_t id) {
            const auto& group = runs_.at(id).status;
            return std::pair(group.state() == v1::GroupStatus::RUNNING, group.ended_ms());
        });
    }
    std::set<std::pair<std::int64_t, std::uint64_t>> ended;
    for (auto& [id, run] : runs_) {
        run.charge = context_.budget.charge(run.status.ByteSizeLong());
        if (run.status.state() != v1::GroupStatus::RUNNING) {
            ended.emplace(run.status.ended_ms(), id);
        }
    }
    for (const auto& [when, id] : ended) {
        remember(runs_.at(id));
    }
}

} // namespace rdv::core
