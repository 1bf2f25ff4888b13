// What --tolerate asks of a part whose ranks use Open MPI: it tells the server from when on the step can survive
// losses or fail alone, and tells the ranks who has died.
#pragma once

#include <map>
#include <set>

#include "launcher/pmix/pmix_server.h"
#include "launcher/process/ranks.h"
#include "launcher/step/step_link.h"
#include "support/worker.h"

namespace rdv::launch {

class Tolerance {
public:
    using Processes = std::vector<PmixProcess>;

    Tolerance(EventLoop& loop, StepLink& link, Ranks& ranks, PmixServer& server, v1::Tolerance tolerance,
              std::string program, Rank parent_rank);

    [[nodiscard]] bool is_for_ranks() const { return tolerance_ == v1::TOLERATE_RANKS; }

    /// For a fence of the whole world. Runs `then` unless the ranks' MPI is unfit, which fails the step.
    void check_mpi(const Action& then);
    void world_has_met();
    void has_connected(const Processes& participants);
    void has_failed_to_connect(const Processes& participants);
    /// For spawned ranks, whose MPI_Init would wait for ever.
    void give_up_parent();
    void has_disconnected(const Processes& participants);

    /// For this step, or one whose ranks these have met.
    void status_changed(const v1::StepStatus& status);
    /// Returns what to answer in the place of `done`, which gets a failure as soon as a participant is lost. It
    /// returns nothing if one is lost already.
    [[nodiscard]] PmixHost::OnData unless_one_is_lost(const Processes& participants, const PmixHost::OnData& done);

private:
    struct Meeting {
        Processes participants;
        PmixHost::OnData done;
    };

    [[nodiscard]] bool has_parent(const Processes& participants) const;
    [[nodiscard]] bool has_lost(const Processes& participants) const;
    void survive_losses();

    StepLink& link_;
    Ranks& ranks_;
    PmixServer& server_;
    v1::Tolerance tolerance_;
    std::string program_;
    Rank parent_rank_;
    bool has_checked_mpi_ = false;
    /// By the namespaces of their worlds.
    std::map<std::string, std::set<Rank>> lost_;
    std::map<std::uint64_t, Meeting> meetings_;
    std::uint64_t last_meeting_ = 0;
    Worker worker_;
};

} // namespace rdv::launch
