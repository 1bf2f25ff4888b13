// Lets separately launched Open MPI jobs connect. Open MPI's connect/accept runs over PMIx, whose
// server knows only its own launch; the bridge answers for all others, through rdv-server.
//
// Open MPI's own job ids are short hashes that collide, so the bridge gives each job a random one.
// Everything here is in those terms; hooks.cpp translates from and to PMIx.
#pragma once

#include <compare>

#include "client-lib/src/session.h"

namespace rdv::bridge {

using client::LeaseId;
using client::Waiting;

struct ProcessName {
    static constexpr std::uint32_t whole_job = UINT32_MAX;

    std::string job;
    std::uint32_t rank = 0;

    auto operator<=>(const ProcessName&) const = default;
};

/// Open MPI passed through PMIx_Init here, whether or not the bridge then took part.
[[nodiscard]] bool saw_initialization();

/// While it lives, this thread's connect or accept is known to have a ready peer, and fails if one of
/// `needed` ends.
class ArrangedMeeting {
public:
    ArrangedMeeting(std::vector<LeaseId> needed, Waiting how);
    ArrangedMeeting(const ArrangedMeeting&) = delete;
    ArrangedMeeting& operator=(const ArrangedMeeting&) = delete;
    ~ArrangedMeeting();

    const std::vector<LeaseId> leases;
    const Waiting waiting;
};

class Bridge {
public:
    /// Null under `rdv run`, without RDV_URI, in other MPIs and before MPI_Init.
    static Bridge* active();
    static void note_initialization();
    /// `nonce` is the same on all ranks of the job, and tells it from another job with the same id.
    static void activate(ProcessName self, std::uint32_t job_size, std::string nonce);

    [[nodiscard]] const std::string& job() const { return self_.job; }
    [[nodiscard]] std::uint32_t rank() const { return self_.rank; }
    /// The number that Open MPI makes of job().
    [[nodiscard]] std::string job_id() const;
    /// RDV_MISMATCH if another living job has the same id.
    void claim_job_id(const Waiting& waiting) const;

    /// What other jobs may ask about this process.
    void put(const std::string& key, std::string value);
    /// A note for this process itself about another job's.
    void note(const ProcessName& process, const std::string& key, std::string value);
    [[nodiscard]] std::optional<std::string> get(const ProcessName& process, const std::string& key);

    /// Gives `value` to the root that wants `own_key`, and returns what that root gives for `wanted_key`.
    std::string exchange(const std::string& own_key, std::string_view value, const std::string& wanted_key);
    /// Afterwards, get() needs no server for any of `processes`.
    void connect(const std::vector<ProcessName>& processes);
    void disconnect(const std::vector<ProcessName>& processes);

    /// MPI's service names. `job_only` keeps one from other jobs.
    void publish(const std::string& name, std::string_view port, bool job_only, bool persistent) const;
    [[nodiscard]] std::string lookup(const std::string& name, bool job_only, bool wait) const;
    void unpublish(const std::string& name, bool job_only) const;

private:
    using Values = std::map<std::string, std::string>;
    struct Record {
        LeaseId lease = 0;
        Values values;
    };

    Bridge(ProcessName self, std::uint32_t job_size, std::string nonce);

    std::string introduce_self();
    void learn(const ProcessName& process, std::string_view record);
    std::vector<ProcessName> members(const std::vector<ProcessName>& processes) const;
    std::vector<LeaseId> known_leases(const std::vector<ProcessName>& processes);
    client::Operation enter_as_member(const std::string& fence, const std::vector<ProcessName>& members,
                                      std::string_view data) const;
    [[nodiscard]] std::string private_name(const std::string& name) const;

    const ProcessName self_;
    const std::uint32_t job_size_;
    const std::string nonce_;

    std::mutex mutex_;
    Values own_values_;
    bool introduced_ = false;
    std::map<ProcessName, Record> records_;
    std::map<ProcessName, Values> notes_;
    /// For each port on which this process is in the middle of a connect or accept, the other root.
    std::map<std::string, LeaseId> peer_roots_;
};

} // namespace rdv::bridge
