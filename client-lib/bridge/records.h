// What Open MPI asks PMIx about the processes of other jobs, such as their network addresses.
// A process's record is all that it has put for others, and its lease. Any thread may use this.
#pragma once

#include <map>
#include <mutex>

#include "client-lib/src/messages.h"
#include "ompi/participants.h"

namespace rdv::bridge {

using ompi::ProcessName;

class Records {
public:
    explicit Records(ProcessName self) : self_(std::move(self)) {}

    /// Adds to this process's record.
    void put(const std::string& key, std::string value);
    /// Returns this process's record. The first call also publishes it, and turns off the barriers of MPI_Finalize.
    std::string own_record();

    void add_record(const ProcessName& process, std::string_view record);
    /// Stores a value about another job's process for this process alone, as PMIx_Store_internal does.
    void store_internal(const ProcessName& process, const std::string& key, std::string value);
    /// Fetches the process's record from the server if it is not known yet.
    [[nodiscard]] std::optional<std::string> get(const ProcessName& process, const std::string& key);
    /// A node id for the process's host, outside the range that launchers use. Two jobs on one host share no memory, so
    /// they get two ids.
    [[nodiscard]] std::uint32_t node_of(const ProcessName& process);
    /// A known job that has this value in its records.
    [[nodiscard]] std::optional<std::string> job_with(const std::string& key, const std::string& value);

    /// Returns one lease for each known job. That is enough, since a launcher ends the whole job when one rank dies.
    [[nodiscard]] std::vector<client::LeaseId> leases_of(const std::vector<ProcessName>& sorted_processes);

private:
    using Values = std::map<std::string, std::string>;
    struct Record {
        client::LeaseId lease = 0;
        Values values;
    };

    const ProcessName self_;
    std::mutex mutex_;
    Values own_values_;
    bool is_published_ = false;
    std::map<ProcessName, Record> records_;
    std::map<ProcessName, Values> internal_values_;
    /// By job and host.
    std::map<std::pair<std::string, std::string>, std::uint32_t> nodes_;
};

} // namespace rdv::bridge
