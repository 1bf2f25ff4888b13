#include "status/status_json.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "status/attendance.h"

namespace rdv {
namespace {

using Json = nlohmann::ordered_json;

std::string line(const Json& json) {
    return json.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n";
}

/// The schema's "none" is 0 or the empty text.
template <typename Value> Json or_null(const Value& value) {
    return value == Value{} ? Json() : Json(value);
}

template <typename Items, typename Convert> Json list(const Items& items, Convert convert) {
    auto json = Json::array();
    for (const auto& item : items) {
        json.push_back(convert(item));
    }
    return json;
}

Json client_json(const v1::Client& client) {
    return {{"host", client.host()}, {"pid", client.pid()}, {"program", client.program()}};
}

Json index_json(const v1::Job& job) {
    const auto index = index_of(job);
    return index ? Json(*index) : Json();
}

Json member_json(const v1::Member& member) {
    const auto& job = member.job();
    return {{"client", client_json(member.client())},
            {"job",
             {{"index", index_json(job)},
              {"ranks", job.ranks()},
              {"scheduler_job", or_null(job.scheduler_job())},
              {"submission", or_null(job.submission())},
              {"restarts", job.restarts()},
              {"mpi", or_null(job.mpi())}}},
            {"state", name_of(member.state())},
            {"arrived_ms", member.arrived_ms()},
            {"seated_ms", or_null(member.seated_ms())},
            {"wired_up_ms", or_null(member.wired_up_ms())},
            {"exiting_ms", or_null(member.exiting_ms())},
            {"left_ms", or_null(member.left_ms())}};
}

Json group_json(const v1::GroupStatus& group) {
    const auto absence = absence_in(group);
    return {{"name", group.name()},
            {"id", group.id() == 0 ? Json() : Json(fmt::format("{:016x}", group.id()))},
            {"state", name_of(group.state())},
            {"jobs", group.jobs()},
            {"min_jobs", or_null(group.min_jobs())},
            {"last_call_ms", group.min_jobs() == 0 ? Json() : Json(group.last_call_ms())},
            {"growable", group.growable()},
            {"ranks", ranks_in(group)},
            {"missing_jobs", absence.jobs},
            {"missing", or_null(absence.indices)},
            {"missing_assumes_zero", absence.assumes_zero},
            {"sealed_ms", or_null(group.sealed_ms())},
            {"ended_ms", or_null(group.ended_ms())},
            {"failure", or_null(group.failure())},
            {"members", list(group.members(), member_json)},
            {"late_jobs", list(group.late_jobs(), member_json)}};
}

Json name_json(const v1::NameStatus& name) {
    return {{"name", name.name()},
            {"value_bytes", name.value_bytes()},
            {"persistent", name.persistent()},
            {"publisher", client_json(name.publisher())},
            {"published_ms", name.published_ms()}};
}

Json fence_json(const v1::FenceStatus& fence) {
    return {{"name", fence.name()},          {"round", fence.round()},     {"group", or_null(fence.group())},
            {"size", fence.size()},          {"arrived", fence.arrived()}, {"missing", or_null(fence.missing())},
            {"opened_ms", fence.opened_ms()}};
}

Json phase_json(const Phase& phase) {
    return {{"name", phase.name},
            {"state", name_of(phase.state)},
            {"duration_ms", phase.has_begun() ? Json(phase.duration_ms) : Json()},
            {"slowest", phase.slowest == nullptr ? Json() : member_json(*phase.slowest)}};
}

} // namespace

std::string status_json(const v1::Status& status) {
    return line({{"revision", status.revision()},
                 {"now_ms", status.now_ms()},
                 {"leases", status.leases()},
                 {"waiting_calls", status.waiting_calls()},
                 {"held_bytes", status.held_bytes()},
                 {"groups", list(status.groups(), group_json)},
                 {"names", list(status.names(), name_json)},
                 {"fences", list(status.fences(), fence_json)}});
}

std::string processes_json(const v1::GroupStatus& group) {
    const auto process_json = [](const RankProcess& process) -> Json {
        return {{"rank", process.rank ? Json(*process.rank) : Json()},
                {"index", index_json(process.member->job())},
                {"client", process.client == nullptr ? Json() : client_json(*process.client)},
                {"state", process.state}};
    };
    return line({{"group", group.name()}, {"processes", list(processes_of(group), process_json)}});
}

std::string timing_json(const v1::GroupStatus& group, std::int64_t now_ms) {
    return line({{"group", group.name()}, {"phases", list(phases_of(group, now_ms), phase_json)}});
}

std::string event_json(const v1::Event& event) {
    return line({{"revision", event.revision()},
                 {"time_ms", event.time_ms()},
                 {"kind", name_of(event.kind())},
                 {"subject", event.subject()},
                 {"text", event.text()}});
}

std::string gap_json(const std::string& text) {
    return line({{"revision", nullptr},
                 {"time_ms", nullptr},
                 {"kind", "history_dropped"},
                 {"subject", nullptr},
                 {"text", text}});
}

} // namespace rdv
