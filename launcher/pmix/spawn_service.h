// Serves PMIx_Spawn. Open MPI then accepts its children on a port, as it would any other world.
//
// Open MPI 4 returns a failed spawn only at the root, and leaves the other parents waiting for that one. So there the
// spawn seems to succeed, and the accept gets a list of members that none of the parents can read.
#pragma once

#include <set>

#include "launcher/pmix/pmix_server.h"

namespace rdv::launch {

class Spawner;

class SpawnService {
public:
    explicit SpawnService(Spawner& spawner) : spawner_(spawner) {}

    /// `request` is a serialized wire::SpawnRequest. Answers with the children's namespace.
    void spawn(Rank rank, const std::string& request, const PmixHost::OnData& done);

    // These two are true for the keys of the accept after a failed spawn, and no other.
    [[nodiscard]] bool drops_publish(const std::string& key) { return failed_spawn_keys_.erase(key) > 0; }
    [[nodiscard]] bool answers_lookup(const std::string& key, const PmixHost::OnValue& done);

private:
    Spawner& spawner_;
    std::set<std::string> failed_spawn_keys_;
};

} // namespace rdv::launch
