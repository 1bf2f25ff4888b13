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
    /// Returns this process's record, and the first time prepares the process for contact with other jobs.
    std::string introduce_self();

    void learn(const ProcessName& process, std::string_view record);
    /// A note for this process itself about another job's.
    void note(const ProcessName& process, const std::string& key, std::string value);
    /// Asks the server for a record that it has not learnt.
    [[nodiscard]] std::optional<std::string> get(const ProcessName& process, const std::string& key);
    /// A number for its host that no launcher gives. Two jobs on one host share no memory, so they get two numbers.
    [[nodiscard]] std::uint32_t node_of(const ProcessName& process);
    /// A known job that has this value in its records.
    [[nodiscard]] std::optional<std::string> job_with(const std::string& key, const std::string& value);

    /// One for each job that is known, since a launcher ends the whole job when one rank dies.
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
    bool introduced_ = false;
    std::map<ProcessName, Record> records_;
    std::map<ProcessName, Values> notes_;
    /// By job and host.
    std::map<std::pair<std::string, std::string>, std::uint32_t> nodes_;
};

} // namespace rdv::bridge
