// Serves Open MPI: answers the PMIx library's requests with the server's fences and names.
#pragma once

#include <map>
#include <set>

#include "launcher/pmix/exchange.h"
#include "launcher/pmix/pmix_server.h"
#include "launcher/pmix/worlds.h"
#include "launcher/process/ranks.h"
#include "launcher/step_link.h"

namespace rdv::launch {

class PmixService final : public PmixHost {
public:
    /// `timeout_ms` bounds the wait in MPI_Comm_accept and MPI_Comm_connect; 0 does not.
    PmixService(StepLink& link, Ranks& ranks, PmixServer& server, std::uint64_t timeout_ms);

    void connected(Rank rank) override;
    void finalized(Rank rank) override;
    void aborted(Rank rank, int status, const std::string& message) override;
    void refused(std::optional<Rank> rank, const std::string& what) override;
    void fence(const std::vector<PmixProcess>& participants, const std::string& data, OnData done) override;
    void connect(const std::vector<PmixProcess>& participants, OnDone done) override;
    void fetch(const PmixProcess& process, OnData done) override;
    void publish(Rank rank, const std::string& key, const PmixValue& value, Persistence persistence,
                 OnDone done) override;
    void lookup(Rank rank, const std::string& key, bool wait, OnValue done) override;
    void unpublish(const std::string& key, OnDone done) override;

private:
    /// Ranks by group, as in PmixProcess.
    using Participants = std::map<std::uint64_t, std::set<std::optional<Rank>>>;

    void enter_fence(const Participants& participants, const std::string& data, const OnData& done);

    StepLink& link_;
    Ranks& ranks_;
    Worlds worlds_;
    Exchanges exchanges_;
    /// By the hash of the participants.
    std::map<std::string, std::uint64_t> rounds_;
};

} // namespace rdv::launch
