// Lets separately launched Open MPI jobs connect. Open MPI's connect/accept runs over PMIx, whose
// server knows only its own launch; the bridge answers for all others, through rdv-server.
//
// Open MPI's own job ids are short hashes that collide, so the bridge gives each job a random one.
// Everything here is in those terms; pmix_calls.cpp translates from and to PMIx.
#pragma once

#include "client-lib/bridge/records.h"
#include "client-lib/src/bridge.h"
#include "ompi/handshakes.h"

namespace rdv::bridge {

using client::Comm;
using client::Waiting;

class PmixBridge final : public client::Bridge {
public:
    /// Null as long as Bridge::active() is.
    static PmixBridge* instance() { return static_cast<PmixBridge*>(active()); }

    /// `nonce` is the same on all ranks of the job, and tells it from another job with the same id.
    PmixBridge(ProcessName self, std::uint32_t job_size, std::string nonce);

    [[nodiscard]] const ProcessName& self() const { return self_; }
    [[nodiscard]] Records& records() { return records_; }

    [[nodiscard]] std::string mpi_job() const override;
    void claim_job_id(const Waiting& waiting) const override;
    [[nodiscard]] Comm accept_or_connect(const Comm& local, const std::string& port, bool accept,
                                         const client::Partners& partners) override;
    [[nodiscard]] bool can_merge_at_once(const client::Mpi& mpi) const override;
    [[nodiscard]] std::function<Comm()> prepare_merge(const client::Mpi& mpi, const Comm& local,
                                                      const client::MergingJobs& jobs) override;

    /// Gets this root's part of a step of the handshake, and returns the other's.
    using Responder = std::function<std::string(const ompi::Swap&)>;
    /// Runs `accept` with `responder` in the place of a connector on `port`. The responder may be called on any thread.
    /// The processes must have each other's records already.
    [[nodiscard]] Comm accept_from(const std::string& port, Responder responder, const std::function<Comm()>& accept);

    /// The publish and the lookup of one step of the handshake. They return false and nothing for a key that is not
    /// part of a handshake.
    [[nodiscard]] bool defer_publish(std::string_view key, std::string value);
    [[nodiscard]] std::optional<std::string> swap_for(std::string_view wanted_key);
    /// Afterwards, records() needs no server for any of `processes`.
    void connect(const std::vector<ProcessName>& processes);
    void disconnect(const std::vector<ProcessName>& processes);

    /// MPI's service names. `job_only` keeps one from other jobs.
    void publish(const std::string& name, std::string_view port, bool job_only, bool persistent) const;
    [[nodiscard]] std::string lookup(const std::string& name, bool job_only, bool wait);
    void unpublish(const std::string& name, bool job_only) const;

private:
    client::Partner swap_through_server(const ompi::Swap& swap);
    void check_handshake(const std::string& port, bool accept);
    [[nodiscard]] ompi::Participants participants(const std::vector<ProcessName>& processes) const;

    const ProcessName self_;
    const std::uint32_t job_size_;
    const std::string nonce_;
    Records records_;

    std::mutex mutex_;
    ompi::Handshakes handshakes_;
    /// By port.
    std::map<std::string, Responder> responders_;
};

} // namespace rdv::bridge
