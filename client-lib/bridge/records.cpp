#include "client-lib/bridge/records.h"

#include <pmix_common.h>

#include "client-lib/bridge/open_mpi.h"
#include "client-lib/src/agent_client.h"
#include "support/fields.h"

namespace rdv::bridge {
namespace {

using namespace client;
using namespace std::chrono_literals;

std::string record_name(const ProcessName& process) {
    return "rdv/rank/" + process.job + "/" + std::to_string(process.rank);
}

} // namespace

void Records::put(const std::string& key, std::string value) {
    const std::lock_guard lock(mutex_);
    own_values_[key] = std::move(value);
}

void Records::store_internal(const ProcessName& process, const std::string& key, std::string value) {
    const std::lock_guard lock(mutex_);
    internal_values_[process][key] = std::move(value);
}

std::optional<std::string> Records::get(const ProcessName& process, const std::string& key) {
    std::unique_lock lock(mutex_);
    if (const auto internal = internal_values_.find(process);
        internal != internal_values_.end() && internal->second.contains(key)) {
        return internal->second[key];
    }
    if (process.rank == ProcessName::whole_job) {
        return std::nullopt;
    }
    if (!records_.contains(process)) {
        // The process was met through MPI_Intercomm_create, so it runs this code too and publishes its record. Open MPI
        // may hold its locks, so it is not asked to make progress during the wait.
        lock.unlock();
        own_record();
        add_record(
            process,
            AgentClient::of_process()->call(operation::lookup(record_name(process), true), {.timeout = 5min}).value);
        lock.lock();
    }
    const auto& values = records_[process].values;
    const auto value = values.find(key);
    return value != values.end() ? std::optional(value->second) : std::nullopt;
}

std::string Records::own_record() {
    const auto agent = AgentClient::of_process();
    FieldWriter record;
    record.number(agent->lease());
    std::unique_lock lock(mutex_);
    for (const auto& [key, value] : own_values_) {
        record.text(key).text(value);
    }
    if (!std::exchange(is_published_, true)) {
        lock.unlock();
        open_mpi::skip_barriers_at_finalize();
        agent->start({operation::publish(record_name(self_), record.bytes(), false, true)});
    }
    return record.bytes();
}

void Records::add_record(const ProcessName& process, std::string_view record) {
    FieldReader fields(record);
    Record parsed{.lease = fields.number(), .values = {}};
    while (!fields.done()) {
        auto key = fields.text();
        parsed.values[std::move(key)] = fields.text();
    }
    const std::lock_guard lock(mutex_);
    records_[process] = std::move(parsed);
}

std::uint32_t Records::node_of(const ProcessName& process) {
    constexpr std::uint32_t beyond_any_launch = 1U << 24U;
    const auto host = get(process, PMIX_HOSTNAME).value_or("");
    const std::lock_guard lock(mutex_);
    const auto next = beyond_any_launch + static_cast<std::uint32_t>(nodes_.size());
    return nodes_.try_emplace({process.job, host}, next).first->second;
}

std::optional<std::string> Records::job_with(const std::string& key, const std::string& value) {
    const std::lock_guard lock(mutex_);
    for (const auto& [process, record] : records_) {
        if (const auto own = record.values.find(key); own != record.values.end() && own->second == value) {
            return process.job;
        }
    }
    return std::nullopt;
}

std::vector<LeaseId> Records::leases_of(const std::vector<ProcessName>& sorted_processes) {
    const std::lock_guard lock(mutex_);
    std::vector<LeaseId> leases;
    std::string_view last_job;
    for (const auto& process : sorted_processes) {
        if (const auto record = records_.find(process); record != records_.end() && process.job != last_job) {
            leases.push_back(record->second.lease);
            last_job = process.job;
        }
    }
    return leases;
}

} // namespace rdv::bridge
