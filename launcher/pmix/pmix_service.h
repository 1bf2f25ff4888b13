// Serves Open MPI: answers the PMIx library's requests with the server's fences and names.
#pragma once

#include <map>

#include "launcher/pmix/handshake_service.h"
#include "launcher/pmix/pmix_server.h"
#include "launcher/pmix/spawn_service.h"
#include "launcher/pmix/worlds.h"
#include "launcher/process/ranks.h"
#include "launcher/step_link.h"

namespace rdv::launch {

class PmixService final : public PmixHost {
public:
    /// `timeout_ms` bounds the wait in MPI_Comm_accept and MPI_Comm_connect; 0 does not.
    PmixService(StepLink& link, Ranks& ranks, PmixServer& server, std::uint64_t timeout_ms, Spawner& spawner);

    void connected(Rank rank) override;
    void finalized(Rank rank) override;
    void aborted(Rank rank, int status, const std::string& message) override;
    void refused(std::optional<Rank> rank, const std::string& what) override;
    void fence(const std::vector<PmixProcess>& participants, const std::string& data, OnData done) override;
    void connect(const std::vector<PmixProcess>& participants, OnDone done) override;
    void spawn(Rank rank, const std::string& request, OnData done) override { spawns_.spawn(rank, request, done); }
    void fetch(const PmixProcess& process, OnData done) override;
    void publish(Rank rank, const Service& key, const PmixValue& value, Persistence persistence, OnDone done) override;
    void lookup(Rank rank, const Service& key, bool wait, OnValue done) override;
    void unpublish(const Service& key, OnDone done) override;

private:
    void enter_fence(const std::vector<PmixProcess>& listed, const std::string& data, const OnData& done);

    StepLink& link_;
    Ranks& ranks_;
    Worlds worlds_;
    HandshakeService handshakes_;
    SpawnService spawns_;
    /// By the fence's name.
    std::map<std::string, std::uint64_t> rounds_;
};

} // namespace rdv::launch
