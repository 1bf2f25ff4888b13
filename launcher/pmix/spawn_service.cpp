#include "launcher/pmix/spawn_service.h"

#include "launcher/spawn/spawner.h"
#include "ompi/job_ids.h"

namespace rdv::launch {

void SpawnService::spawn(Rank rank, const std::string& request, const PmixHost::OnData& done) {
    wire::SpawnRequest parsed;
    if (!parsed.ParseFromString(request)) {
        parsed.Clear();
    }
    const bool is_open_mpi_4 = parsed.contact().way() == wire::Contact::OPEN_MPI && parsed.personality() == "ompi";
    spawner_.spawn(rank, parsed,
                   [this, is_open_mpi_4, port = parsed.contact().port(), done](std::optional<std::uint64_t> step) {
                       if (step) {
                           done(ompi::namespace_of(*step));
                       } else if (is_open_mpi_4) {
                           failed_spawn_keys_.insert({port + ":accept", port + ":connect"});
                           done("nothing");
                       } else {
                           done(std::nullopt);
                       }
                   });
}

bool SpawnService::answers_lookup(const std::string& key, const PmixHost::OnValue& done) {
    const bool is_doomed = failed_spawn_keys_.erase(key) > 0;
    if (is_doomed) {
        done(PmixValue{"nobody"});
    }
    return is_doomed;
}

} // namespace rdv::launch
