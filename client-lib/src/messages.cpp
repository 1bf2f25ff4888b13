#include "client-lib/src/messages.h"

#include <nlohmann/json.hpp>
#include <unistd.h>

#include "batch/job.h"
#include "host/interfaces.h"
#include "proto/limits.h"
#include "proto/version.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::client {
namespace {

using Json = nlohmann::json;

Operation make(const std::string& name, const Json& fields) {
    return {'"' + name + "\":" + fields.dump()};
}

/// JSON numbers cannot hold 64 bits, so the mapping uses strings.
std::string wide(auto number) {
    return std::to_string(number);
}

Json wide_list(const std::vector<std::uint64_t>& numbers) {
    auto list = Json::array();
    for (const auto number : numbers) {
        list.push_back(wide(number));
    }
    return list;
}

std::string label(std::string_view text) {
    return std::string(utf8_prefix(printable(text), limits::label_bytes));
}

std::string checked_name(std::string_view name) {
    check_name(name);
    return std::string(name);
}

std::string checked_value(std::string_view value) {
    if (value.size() > limits::value_bytes) {
        throw Error(RDV_LIMIT, "the value has " + counted(value.size(), "byte") + ", and the limit is " +
                                   std::to_string(limits::value_bytes));
    }
    return to_base64(value);
}

Json describe(const Process& process) {
    return {{"host", label(process.host)}, {"pid", process.pid}, {"program", label(process.program)}};
}

Json describe_job(const JoinRequest& request) {
    // The request has the index already, from the options or else from the variable.
    const auto identity = identify_job_without_index();
    Json job{{"ranks", request.ranks},
             {"scheduler", identity.scheduler},
             {"schedulerJob", label(identity.scheduler_job)},
             {"submission", label(identity.submission)},
             {"restarts", identity.restarts},
             {"mpi", label(request.mpi)},
             {"mpiJob", label(request.mpi_job)}};
    if (request.index) {
        job["index"] = wide(*request.index);
    }
    if (identity.array_index) {
        job["arrayIndex"] = wide(*identity.array_index);
    }
    if (identity.first_index) {
        job["firstIndex"] = wide(*identity.first_index);
    }
    if (request.time_left) {
        job["timeLeftMs"] = wide(request.time_left->count());
    }
    for (const auto& interface : network_interfaces()) {
        job["addresses"].push_back(interface.address);
    }
    return job;
}

// ---- Reading

const Json& list_in(const Json& object, const char* field) {
    static const auto* const empty = new Json(Json::array());
    const auto list = object.find(field);
    return list != object.end() ? *list : *empty;
}

std::uint64_t wide_in(const Json& object, const char* field) {
    return std::stoull(object.value(field, "0"));
}

std::string bytes_of(const Json& text) {
    return from_base64(text.get_ref<const std::string&>()).value();
}

/// A code that has no rdv_status counts as RDV_SYSTEM; its message still says what happened.
Error error_of(const Json& error) {
    const auto code = error.value("code", Json());
    int status = RDV_INVALID;
    while (status < RDV_SYSTEM && code != rdv_status_name(status)) {
        ++status;
    }
    return {static_cast<rdv_status>(status), error.value("message", "")};
}

Seat seat_of(const Json& fields) {
    Seat seat{wide_in(fields, "groupId"), fields.value("position", 0U), fields.value("firstAdmitted", 0U)};
    for (const auto& run : list_in(fields, "layout")) {
        const auto ranks = run.value("ranks", 0U);
        for (auto jobs = run.value("jobs", 0U); jobs > 0; --jobs) {
            seat.first_ranks.push_back(seat.first_ranks.back() + ranks);
        }
    }
    seat.deadline_ms = wide_in(fields, "deadlineMs");
    seat.ambiguous_addresses = list_in(fields, "ambiguousAddresses").get<std::vector<std::string>>();
    return seat;
}

Reply reply_of(const Json& fields) {
    Reply reply{.id = wide_in(fields.at("calls").at(0), "id"), .late_jobs = fields.value("lateJobs", 0U)};
    if (fields.contains("progress")) {
        reply.progress = fields["progress"].get<std::string>();
    } else if (fields.contains("error")) {
        reply.error = error_of(fields["error"]);
    } else if (fields.contains("value")) {
        reply.value = bytes_of(fields["value"]);
        reply.publisher = wide_in(fields, "publisher");
    } else if (fields.contains("seat")) {
        reply.seat = seat_of(fields["seat"]);
    } else if (fields.contains("partner")) {
        reply.partner = {wide_in(fields["partner"], "lease"), bytes_of(fields["partner"].value("offer", Json("")))};
    } else if (fields.contains("fence")) {
        for (const auto& entry : list_in(fields["fence"], "data")) {
            reply.entries.push_back(bytes_of(entry));
        }
    }
    return reply;
}

} // namespace

Process Process::self() {
    return {host_name(), static_cast<std::uint32_t>(::getpid()), program_name()};
}

void check_name(std::string_view name, std::size_t spare_bytes) {
    if (name.empty()) {
        throw Error(RDV_INVALID, "the name is empty");
    }
    if (!is_utf8(name)) {
        throw Error(RDV_INVALID, "the name " + in_quotes(name) + " is not UTF-8");
    }
    if (name.size() > limits::name_bytes - spare_bytes) {
        throw Error(RDV_LIMIT, "the name has " + counted(name.size(), "byte") + ", and the limit is " +
                                   std::to_string(limits::name_bytes - spare_bytes));
    }
}

namespace operation {

Operation open_lease(const std::vector<CallId>& open_calls) {
    return make("openLease", {{"client", describe(Process::self())}, {"openCalls", wide_list(open_calls)}});
}

Operation cancel(CallId call) {
    return make("cancel", {{"id", wide(call)}});
}

Operation publish(std::string_view name, std::string_view value, bool persistent, bool replace) {
    return make("publish", {{"name", checked_name(name)},
                            {"value", checked_value(value)},
                            {"persistent", persistent},
                            {"replace", replace}});
}

Operation lookup(std::string_view name, bool wait, bool take) {
    return make("lookup", {{"name", checked_name(name)}, {"wait", wait}, {"take", take}});
}

Operation unpublish(std::string_view name) {
    return make("unpublish", {{"name", checked_name(name)}});
}

Operation enter_fence(const FenceEntry& entry) {
    Json own{{"data", checked_value(entry.data)}};
    if (entry.rank) {
        own["rank"] = *entry.rank;
    }
    return make("enterFence", {{"name", checked_name(entry.name)},
                               {"size", entry.size},
                               {"entries", Json::array({own})},
                               {"groupId", wide(entry.group)}});
}

Operation pair(const PairRequest& request) {
    return make("pair", {{"place", checked_name(request.place)},
                         {"accepts", request.accepts},
                         {"offer", checked_value(request.offer)},
                         {"route", label(request.route)}});
}

Operation join_group(const JoinRequest& request) {
    return make("joinGroup", {{"name", checked_name(request.group)},
                              {"jobs", request.jobs},
                              {"job", describe_job(request)},
                              {"minJobs", request.min_jobs},
                              {"lastCallMs", wide(request.last_call.count())},
                              {"growable", request.growable}});
}

Operation leave_group(GroupId group, std::string_view failure) {
    return make("leaveGroup", {{"groupId", wide(group)}, {"failure", label(failure)}});
}

Operation await_group_end(GroupId group) {
    return make("awaitGroupEnd", {{"groupId", wide(group)}});
}

Operation report_ranks(GroupId group, const std::vector<Process>& ranks) {
    auto list = Json::array();
    for (const auto& rank : ranks) {
        list.push_back(describe(rank));
    }
    return make("reportMember", {{"groupId", wide(group)}, {"ranks", list}});
}

Operation report_wired_up(GroupId group) {
    return make("reportMember", {{"groupId", wide(group)}, {"wiredUp", true}});
}

Operation report_exiting(GroupId group) {
    return make("reportMember", {{"groupId", wide(group)}, {"exiting", true}});
}

Operation await_late_jobs(GroupId group, std::uint32_t known) {
    return make("awaitLateJobs", {{"groupId", wide(group)}, {"known", known}});
}

Operation admit_late_jobs(GroupId group) {
    return make("admitLateJobs", {{"groupId", wide(group)}});
}

Operation shrink_group(GroupId group, const std::vector<std::uint32_t>& positions) {
    return make("shrinkGroup", {{"groupId", wide(group)}, {"positions", positions}});
}

} // namespace operation

std::string hello_line() {
    return Json{{"hello", {{"protocol", protocol_version}}}}.dump() + "\n";
}

std::string to_line(const Request& request, LeaseId lease, CallId id, Milliseconds waited) {
    Json header{{"lease", wide(lease)}, {"id", wide(id)}};
    if (request.timeout) {
        header["timeoutMs"] = wide(std::max(*request.timeout, Milliseconds(1)).count());
    }
    if (waited.count() > 0) {
        header["waitedMs"] = wide(waited.count());
    }
    if (request.report_progress) {
        header["reportProgress"] = true;
    }
    if (!request.depends_on.empty()) {
        header["dependsOn"] = wide_list(request.depends_on);
    }
    auto line = header.dump();
    line.back() = ',';
    return line.append(request.operation.json).append("}\n");
}

Downstream parse_downstream(std::string_view line) try {
    const auto fields = Json::parse(line);
    Downstream message{.replies = {}, .notice = fields.value("notice", "")};
    if (fields.contains("greeting")) {
        message.protocol = fields["greeting"].value("protocol", 0U);
    }
    for (const auto& reply : list_in(fields, "replies")) {
        message.replies.push_back(reply_of(reply));
    }
    return message;
} catch (const std::exception& error) {
    throw Error(RDV_SYSTEM, "the agent sent something unreadable: " + in_quotes(error.what()));
}

} // namespace rdv::client
