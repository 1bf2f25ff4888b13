// Serves Open MPI: answers the PMIx library's requests with the server's fences and names.
#pragma once

#include "launcher/pmix/name_service.h"
#include "launcher/pmix/pmix_server.h"
#include "launcher/pmix/spawn_service.h"
#include "launcher/pmix/tolerance.h"
#include "launcher/pmix/worlds.h"
#include "launcher/process/ranks.h"
#include "launcher/step/step_link.h"

namespace rdv::launch {

class PmixService final : public PmixHost {
public:
    struct Setting {
        std::string group;
        /// Bounds the wait in MPI_Comm_accept and MPI_Comm_connect; 0 does not.
        std::uint64_t timeout_ms = 0;
        /// As in the step's plan.
        std::int64_t deadline_ms = 0;
        EndpointExchange exchange = EndpointExchange::by_size;
        /// Adds whole lines to a rank's output.
        std::function<bool(Rank, bool is_stderr, const std::string&)> log;
    };

    PmixService(StepLink& link, Ranks& ranks, PmixServer& server, Setting setting, Spawner& spawner,
                Tolerance& tolerance);

    void connected(Rank rank) override;
    void finalized(Rank rank) override;
    void aborted(Rank rank, int status, const std::string& message) override;
    void refused(std::optional<Rank> rank, const std::string& what) override;
    void fence(const std::vector<PmixProcess>& participants, const std::string& data, OnData done) override;
    void disconnect_open_mpi_4(const std::vector<PmixProcess>& participants, OnData done) override;
    void connect(const std::vector<PmixProcess>& participants, OnDone done) override;
    void disconnect(const std::vector<PmixProcess>& participants, OnDone done) override;
    void spawn(Rank rank, const std::string& request, OnData done) override;
    void fetch(const PmixProcess& process, OnData done) override;
    void group(const std::string& name, const std::vector<PmixProcess>& members, const std::string& data,
               OnData done) override;
    void publish(Rank rank, const wire::NameCall& call, OnDone done) override { names_.publish(rank, call, done); }
    void lookup(Rank rank, const wire::NameCall& call, OnAnswer done) override { names_.lookup(rank, call, done); }
    void unpublish(Rank rank, const wire::NameCall& call, OnDone done) override { names_.unpublish(rank, call, done); }
    void query(bool needs_worlds, OnAnswer done) override;
    bool log(Rank rank, bool is_stderr, const std::string& lines) override {
        return lines.empty() || setting_.log(rank, is_stderr, lines);
    }

private:
    /// Fences of one purpose among the same participants follow each other.
    struct Meeting {
        std::string purpose;
        /// For the user, if it fails.
        std::string trouble;
        std::vector<PmixProcess> participants;
        std::string data;
    };

    void meet_for_connection(const std::vector<PmixProcess>& participants, const std::string& data, const OnData& done);
    void meet(const Meeting& meeting, const OnData& answer);
    void enter_fence(const Meeting& meeting, const OnData& done);

    StepLink& link_;
    Ranks& ranks_;
    Setting setting_;
    Tolerance& tolerance_;
    Worlds worlds_;
    Endpoints endpoints_;
    SpawnService spawns_;
    NameService names_;
};

} // namespace rdv::launch
