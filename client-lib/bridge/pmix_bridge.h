// Lets separately launched Open MPI jobs connect. Open MPI's connect/accept runs over PMIx, whose
// server knows only its own launch; the bridge answers for all others, through rdv-server.
//
// Open MPI's own job ids are short hashes that collide, so the bridge gives each job a random one.
// Everything here is in those terms; hooks.cpp translates from and to PMIx.
#pragma once

#include <compare>

#include "client-lib/src/agent_client.h"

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

/// A connect or accept whose peers are known to be ready.
struct Arrangement {
    /// It fails if one of these ends.
    std::vector<LeaseId> leases;
    Waiting waiting;
    /// All processes have learnt each other's records already.
    bool acquainted = false;
};

/// While it lives, this thread's connect or accept follows the arrangement.
class ArrangedMeeting {
public:
    explicit ArrangedMeeting(Arrangement arrangement);
    ArrangedMeeting(const ArrangedMeeting&) = delete;
    ArrangedMeeting& operator=(const ArrangedMeeting&) = delete;
    ~ArrangedMeeting();

private:
    const Arrangement arrangement_;
};

/// While it lives, it answers in the other root's place on one port. Any thread may come to ask it.
class StandIn {
public:
    /// Gets this root's key and value, and returns the other's value.
    using Answer = std::function<std::string(std::string_view key, std::string_view value)>;

    StandIn(const std::string& port, Answer answer);
    StandIn(const StandIn&) = delete;
    StandIn& operator=(const StandIn&) = delete;
    ~StandIn();

private:
    const std::string key_prefix_;
};

class PmixBridge {
public:
    /// Null under `rdv run`, without RDV_URI, in other MPIs and before MPI_Init.
    static PmixBridge* active();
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

    /// Returns this process's record, and the first time prepares it for contact with other jobs.
    std::string introduce_self();
    void learn(const ProcessName& process, std::string_view record);

    /// Gives `value` to the root that wants `own_key`, and returns what that root gives for `wanted_key`.
    std::string exchange(const std::string& own_key, std::string_view value, const std::string& wanted_key);
    /// On the root, throws if the communicator that was just made on `port` is useless because the other side failed.
    void check_agreement(const std::string& port);
    /// Afterwards, get() needs no server for any of `processes`.
    void connect(const std::vector<ProcessName>& processes);
    void disconnect(const std::vector<ProcessName>& processes);

    /// MPI's service names. `job_only` keeps one from other jobs.
    void publish(const std::string& name, std::string_view port, bool job_only, bool persistent) const;
    [[nodiscard]] std::string lookup(const std::string& name, bool job_only, bool wait) const;
    void unpublish(const std::string& name, bool job_only) const;

private:
    friend class StandIn;
    using Values = std::map<std::string, std::string>;
    struct Record {
        LeaseId lease = 0;
        Values values;
    };

    PmixBridge(ProcessName self, std::uint32_t job_size, std::string nonce);

    std::string agree(const std::string& own_key, std::string_view value, const std::string& wanted_key);
    StandIn::Answer stand_in_for(const std::string& key);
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
    /// By port.
    std::map<std::string, client::Error> failed_agreements_;
    /// By the beginning of the keys that each answers.
    std::map<std::string, StandIn::Answer> stand_ins_;
};

} // namespace rdv::bridge
