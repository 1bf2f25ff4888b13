// What a step has to itself on this host: folders, a keeper and a PMIx server. All of it goes with the step.
// It knows nothing of the step, so the launcher makes one ahead, while it waits.
#pragma once

#include "launcher/pmix/pmix_server.h"
#include "launcher/process/scratch.h"

namespace rdv::launch {

struct Sandbox {
    /// `own` lies below the job's own scratch folders. Throws std::system_error.
    Sandbox(EventLoop& loop, Keeper& first_keeper, Scratch own)
        : scratch(std::move(own)), keeper(loop, first_keeper.fork_keeper()), pmix(loop, keeper, scratch.make()) {
        keeper.remove_at_end(scratch.files);
        keeper.remove_at_end(scratch.shared_memory);
    }

    Scratch scratch;
    Keeper keeper;
    PmixServer pmix;
};

} // namespace rdv::launch
