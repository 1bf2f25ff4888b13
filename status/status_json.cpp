#include "status/status_json.h"

#include <map>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "status/attendance.h"
#include "status/diagnosis.h"
#include "status/failure.h"
#include "status/submission.h"
#include "status/summary.h"
#include "status/timing.h"

namespace rdv {
namespace {

using Json = nlohmann::ordered_json;

std::string line(const Json& json) {
    return json.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n";
}

/// The schema uses 0 or the empty string for "none", which becomes null in JSON.
template <typename Value> Json or_null(const Value& value) {
    return value == Value{} ? Json() : Json(value);
}

template <typename Value> Json or_null(const std::optional<Value>& value) {
    return value ? Json(*value) : Json();
}

template <typename Items, typename Convert> Json list(const Items& items, Convert convert) {
    auto json = Json::array();
    for (const auto& item : items) {
        json.push_back(convert(item));
    }
    return json;
}

Json as_text(const std::string& text) {
    return text;
}

Json client_json(const v1::Client& client) {
    return {{"host", client.host()}, {"pid", client.pid()}, {"program", client.program()}};
}

Json id_json(std::uint64_t id) {
    return id == 0 ? Json() : Json(fmt::format("{:016x}", id));
}

Json failure_json(const v1::Failure& failure) {
    if (failure.kind() == v1::Failure::UNSPECIFIED) {
        return {};
    }
    return {{"kind", name_of(failure.kind())},        {"rank", failure.has_rank() ? Json(failure.rank()) : Json()},
            {"host", or_null(failure.host())},        {"signal", or_null(failure.signal())},
            {"exit_status", exit_status_of(failure)}, {"text", describe(failure)}};
}

Json step_json(const v1::GroupStatus& group, const v1::StepStatus& step) {
    return {{"number", step.number()},
            {"id", id_json(step.id())},
            {"title", title_of(group, step)},
            {"parent", step.parent() == 0 ? Json() : Json(id_json(step.parent()))},
            {"state", name_of(step.state())},
            {"activity", activity_of(group, step)},
            {"program", step.program()},
            {"ranks", step.ranks()},
            {"members", step.part_count()},
            {"restarts", step.restarts()},
            {"ordered_ms", or_null(step.ordered_ms())},
            {"started_ms", or_null(step.started_ms())},
            {"ended_ms", or_null(step.ended_ms())},
            {"cause", failure_json(step.failure())},
            {"silent_ms", or_null(step.silent_ms())},
            {"losses", list(step.losses(), [](const v1::Failure& loss) { return describe(loss); })},
            {"loss_count", step.loss_count()}};
}

Json member_json(const v1::GroupStatus& group, const v1::Member& member) {
    const auto& job = member.job();
    return {{"client", client_json(member.client())},
            {"job",
             {{"index", or_null(index_of(job))},
              {"ranks", job.ranks()},
              {"scheduler_job", or_null(job.scheduler_job())},
              {"submission", or_null(job.submission())},
              {"restarts", job.restarts()},
              {"mpi", or_null(job.mpi())},
              {"slots", std::max(job.ranks(), job.slots())}}},
            {"state", name_of(member.state())},
            {"arrived_ms", member.arrived_ms()},
            {"seated_ms", or_null(member.seated_ms())},
            {"wired_up_ms", or_null(member.wired_up_ms())},
            {"exiting_ms", or_null(member.exiting_ms())},
            {"left_ms", or_null(member.left_ms())},
            {"staged_ms", or_null(member.staged_ms())},
            {"deadline_ms", or_null(member.deadline_ms())},
            {"interrupted_by", or_null(member.interrupted_by())},
            {"activity", activity_of(group, member)},
            {"notice", or_null(member.notice())},
            {"output_files", list(job.output_files(), as_text)}};
}

Json group_json(const v1::GroupStatus& group, std::int64_t now_ms) {
    const auto of_member = [&](const v1::Member& member) { return member_json(group, member); };
    const auto absence = absence_in(group);
    return {{"name", group.name()},
            {"id", id_json(group.id())},
            {"state", name_of(group.state())},
            {"began_ms", or_null(group.began_ms())},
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
            {"members", list(group.members(), of_member)},
            {"late_jobs", list(group.late_jobs(), of_member)},
            {"cause", failure_json(group.cause())},
            {"held", group.policy().held()},
            {"restarts", group.restarts()},
            {"max_restarts", group.policy().max_restarts()},
            {"spares", spares_in(group)},
            {"vacancies", group.vacancies()},
            {"deadline_ms", or_null(group.deadline_ms())},
            {"steps", list(group.steps(), [&](const auto& step) { return step_json(group, step); })},
            {"summary", summary_of(group, now_ms)},
            {"trouble", troubles_of(group)},
            {"first_index", absence.indices.empty() ? Json() : Json(absence.first_index)},
            {"waiting_host_ms", group.waiting_host_ms()},
            {"running_host_ms", group.running_host_ms()},
            {"idle_share", idle_share(group.waiting_host_ms(), group.running_host_ms())},
            {"free_restarts", group.free_restarts()},
            {"restart_in_ms", group.restart_at_ms() == 0 ? Json() : Json(group.restart_at_ms() - now_ms)},
            {"scripts", list(group.scripts(), [&](const auto& step) { return step_json(group, step); })}};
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

Json port_json(const v1::PortStatus& port) {
    return {{"place", port.place()},
            {"accepting", port.accepting()},
            {"connecting", port.connecting()},
            {"first_waiter", client_json(port.first_waiter())},
            {"waiting_since_ms", port.waiting_since_ms()},
            {"connected", port.connected()},
            {"last_connected", list(port.last_connected(), client_json)}};
}

Json phase_json(const v1::GroupStatus& group, const Phase& phase) {
    return {{"name", phase.name},
            {"state", name_of(phase.state)},
            {"duration_ms", phase.has_begun() ? Json(phase.duration_ms) : Json()},
            {"slowest", phase.slowest == nullptr ? Json() : member_json(group, *phase.slowest)}};
}

Json queued_groups_json(const v1::Status& status) {
    auto json = Json::array();
    for (const auto& submission : status.submissions()) {
        if (is_queued(submission, status)) {
            json.push_back({{"name", submission.group()}, {"submitted_ms", submission.submitted_ms()}});
        }
    }
    return json;
}

Json batch_json(const v1::Batch& batch) {
    return {{"jobs", batch.jobs()},
            {"confirmed", batch.state() == v1::Batch::SUBMITTED},
            {"ids", list(batch.ids(), as_text)},
            {"submitted_ms", batch.stored_ms()},
            {"nodes", or_null(batch.nodes())},
            {"limit_ms", or_null(batch.limit_ms())}};
}

Json submission_json(const v1::Submission& submission) {
    return {{"id", submission.id()},
            {"group", submission.group()},
            {"scheduler", or_null(submission.scheduler())},
            {"state", submission.withdrawn()       ? "withdrawn"
                      : submission.ended_ms() != 0 ? "ended"
                                                   : "open"},
            {"submitted_ms", submission.submitted_ms()},
            {"ended_ms", or_null(submission.ended_ms())},
            {"batches", list(submission.ledger().batches(), batch_json)},
            {"replacements", submission.ledger().replacements()},
            {"avoided_hosts", avoided_hosts(submission.ledger())},
            {"refusal", or_null(submission.ledger().refusal())},
            {"plan", or_null(submission.ledger().sizing().plan())},
            {"expected_start_ms", or_null(submission.ledger().expected_start_ms())},
            {"supervisor", submission.has_supervisor() ? client_json(submission.supervisor()) : Json()}};
}

Json excerpt_json(const v1::Excerpt& excerpt) {
    return {{"rank", excerpt.rank()},
            {"host", excerpt.host()},
            {"time_ms", excerpt.time_ms()},
            {"ranks_alike", excerpt.ranks_alike()},
            {"lines", list(excerpt.lines(), as_text)}};
}

Json absentees_json(const Absentees& some) {
    return {{"count", some.ids.size()},
            {"ids", some.ids},
            {"state", some.job.state_name},
            {"reason", or_null(some.job.reason)},
            {"blocked", some.job.state == batch::JobState::blocked},
            {"expected_start_ms", or_null(some.start_ms)}};
}

} // namespace

std::string status_json(const v1::Status& status) {
    return line(
        {{"revision", status.revision()},
         {"now_ms", status.now_ms()},
         {"leases", status.leases()},
         {"waiting_calls", status.waiting_calls()},
         {"held_bytes", status.held_bytes()},
         {"groups", list(status.groups(), [&](const auto& group) { return group_json(group, status.now_ms()); })},
         {"names", list(status.names(), name_json)},
         {"fences", list(status.fences(), fence_json)},
         {"queued_groups", queued_groups_json(status)},
         {"submissions", list(status.submissions(), submission_json)},
         {"ports", list(status.ports(), port_json)}});
}

std::string processes_json(const v1::GroupStatus& group) {
    const auto process_json = [](const RankProcess& process) -> Json {
        return {{"rank", or_null(process.rank)},
                {"index", process.member == nullptr ? Json() : or_null(index_of(process.member->job()))},
                {"client", process.client == nullptr ? Json() : client_json(*process.client)},
                {"state", process.state},
                {"step", process.step == nullptr ? Json() : Json(process.step->number())}};
    };
    return line({{"group", group.name()}, {"processes", list(processes_of(group), process_json)}});
}

std::string timing_json(const v1::GroupStatus& group, std::int64_t now_ms) {
    // Readers count on the list having four phases, so staging stands apart.
    Json json{{"group", group.name()}, {"phases", Json::array()}, {"staging", nullptr}};
    for (const auto& phase : phases_of(group, now_ms)) {
        if (phase.name == staging_phase) {
            json["staging"] = phase_json(group, phase);
        } else {
            json["phases"].push_back(phase_json(group, phase));
        }
    }
    json["steps"] = list(group.steps(), [&](const v1::StepStatus& step) {
        const auto times = times_of(step, now_ms);
        auto entry = step_json(group, step);
        entry["durations_ms"] = {{"queued", or_null(times.queued_ms)},
                                 {"staging", or_null(times.staging_ms)},
                                 {"wire-up", or_null(times.wire_up_ms)},
                                 {"running", or_null(times.running_ms)}};
        return entry;
    });
    json["waiting_host_ms"] = group.waiting_host_ms();
    json["running_host_ms"] = group.running_host_ms();
    return line(json);
}

std::string why_json(const Diagnosis& diagnosis, const v1::Status& status) {
    const auto is_shown = diagnosis.state != "queued" && diagnosis.state != "abandoned";
    const auto& group = is_shown ? status.groups(0) : v1::GroupStatus::default_instance();
    const auto& step = diagnosis.step != nullptr ? *diagnosis.step : v1::StepStatus::default_instance();
    const auto& outlook = diagnosis.outlook;
    const auto absence = absence_in(group);
    const auto file_json = [](const FileToRead& file) -> Json { return {{"path", file.path}, {"about", file.about}}; };
    return line({{"group", diagnosis.group},
                 {"state", diagnosis.state},
                 {"kind", or_null(diagnosis.kind)},
                 {"lines", diagnosis.lines},
                 {"scheduler_says", or_null(diagnosis.scheduler_says)},
                 {"job", diagnosis.job == nullptr ? Json() : member_json(group, *diagnosis.job)},
                 {"cause", failure_json(group.cause())},
                 {"step", diagnosis.step == nullptr ? Json() : step_json(group, step)},
                 {"last_lines", list(step.evidence().last_lines(), excerpt_json)},
                 {"errors", list(step.evidence().errors(), excerpt_json)},
                 {"more_errors", step.evidence().more_errors()},
                 {"stacks", or_null(step.evidence().stacks())},
                 {"files", list(diagnosis.files, file_json)},
                 {"missing_jobs", absence.jobs},
                 {"missing", or_null(absence.indices)},
                 {"absentees", list(outlook.absentees, absentees_json)},
                 {"expected_start_ms", or_null(outlook.start_ms)},
                 {"time_will_last", or_null(outlook.time_will_last)},
                 {"waiting_host_ms", diagnosis.waiting_host_ms},
                 {"running_host_ms", diagnosis.running_host_ms},
                 {"idle_share", idle_share(diagnosis.waiting_host_ms, diagnosis.running_host_ms)}});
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
