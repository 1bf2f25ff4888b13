// PMIx_Publish, PMIx_Lookup and PMIx_Unpublish, each of any number of keys, as calls to the server.
#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "launcher/pmix/endpoints.h"
#include "launcher/pmix/handshake_service.h"
#include "launcher/pmix/spawn_service.h"
#include "launcher/pmix/worlds.h"
#include "launcher/step/service_names.h"

namespace rdv::launch {

class NameService {
public:
    /// `timeout_ms` bounds the wait in MPI_Comm_accept and MPI_Comm_connect; 0 does not.
    NameService(StepLink& link, Worlds& worlds, Endpoints& endpoints, SpawnService& spawns, std::uint64_t timeout_ms);

    /// Publishes all of the call's names, or none.
    void publish(Rank rank, const wire::NameCall& call, const PmixHost::OnDone& done);
    void lookup(Rank rank, const wire::NameCall& call, const PmixHost::OnAnswer& done);
    /// A call without names stands for all that the rank has published.
    void unpublish(Rank rank, const wire::NameCall& call, const PmixHost::OnDone& done);
    /// Withdraws what was to last only as long as the rank.
    void finalized(Rank rank);

private:
    struct Lookup;
    using Lookups = std::shared_ptr<Lookup>;

    [[nodiscard]] Service service_of(Rank rank, const wire::NameCall& call, const std::string& key) const;
    [[nodiscard]] bool swap_in_handshake(Rank rank, const std::string& key, const PmixHost::OnAnswer& done);
    void read_missing(const Lookups& lookup);
    void read_one(const Lookups& lookup, const Service& service, bool take, const Action& done);
    void await_missing(const Lookups& lookup);
    void withdraw(Rank rank, bool only_with_process, const Action& done);

    StepLink& link_;
    Worlds& worlds_;
    Endpoints& endpoints_;
    SpawnService& spawns_;
    HandshakeService handshakes_;
    /// What each rank has published, and whether it goes with the rank.
    std::map<Rank, std::map<Service, bool>> published_;
};

} // namespace rdv::launch
