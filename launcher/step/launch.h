// What one part's ranks need in order to start and to run: their files, programs, CPUs and variables, and the services
// that their MPI calls.
#pragma once

#include "launcher/files/collecting.h"
#include "launcher/placement/placement.h"
#include "launcher/pmi/pmi_service.h"
#include "launcher/pmix/pmix_service.h"
#include "launcher/spawn/spawner.h"
#include "launcher/step/programs.h"
#include "launcher/step/setup.h"

namespace rdv::launch {

class Launch {
public:
    struct Handlers {
        /// Runs the work unless the step is ending, and turns an exception into the step's failure.
        std::function<void(const Action&)> guarded;
        /// For the user who reads the ranks' output.
        std::function<void(std::string_view)> tell;
        /// As in PmixService::Setting.
        std::function<bool(Rank, bool is_stderr, const std::string&)> log;
        /// The ranks can start.
        Action ready;
    };

    /// It completes `spec` with what it finds on this host.
    Launch(NodeContext& node, StepSpec& spec, const v1::Assignment& assignment, StepLink& link, Sandbox& sandbox,
           Ranks& ranks, Handlers handlers);

    /// Agrees with the other parts on files and variables, and goes on from there. Throws std::exception.
    void begin();
    /// `rank` counts within the part. The result has the rank's connection to its launcher after `streams`.
    [[nodiscard]] ProcessSpec process_of(Rank rank, ChildDescriptors streams);
    /// What the user should know about this start.
    [[nodiscard]] std::vector<std::string> notes() const;
    [[nodiscard]] const Collection& collection() const { return collection_; }

    void status_changed(const v1::StepStatus& status);
    void release_cpus() { placement_.reset(); }

private:
    [[nodiscard]] const v1::Plan& plan() const { return assignment_.plan(); }
    [[nodiscard]] const App& first_app() const { return spec_.apps.at(spec_.app_of(link_.first_rank())); }
    [[nodiscard]] const wire::Contact& contact() const;
    [[nodiscard]] Variables environment_of(Rank rank, const Variables& pmix);
    void find_programs(const Shared& shared);
    void prepare(const Shared& shared, Programs programs);
    void serve_mpi(const Shared& shared);

    NodeContext& node_;
    const Options& options_;
    StepSpec& spec_;
    const v1::Assignment& assignment_;
    StepLink& link_;
    Sandbox& sandbox_;
    Ranks& ranks_;
    Handlers handlers_;
    Worker worker_;
    std::optional<Setup> setup_;
    JobSetting setting_;
    std::optional<Placement> placement_;
    /// One for each app; empty for those that have no rank here.
    std::vector<std::string> paths_;
    std::vector<AppRun> apps_;
    /// One for each rank.
    std::vector<Variables> pmix_variables_;
    std::optional<std::string> network_warning_;
    Collection collection_;
    std::optional<Spawner> spawner_;
    std::optional<Tolerance> tolerance_;
    std::optional<PmiService> pmi_;
    std::optional<PmixService> pmix_;
};

} // namespace rdv::launch
