// What a step runs: the job's own program, or what `rdv mpiexec` or a rank has ordered.
#pragma once

#include "launcher/options.h"
#include "launcher/process/rank_environment.h"
#include "launcher/step/step_options.h"

namespace rdv::launch {

/// One program of a step.
struct App {
    std::vector<std::string> words;
    Variables variables;
    /// Empty: the job's.
    std::filesystem::path folder;
    /// The first rank of the next app.
    Rank end = 0;
    /// For a spawned program, the folders of its `path` key.
    std::string path;
};

struct StepSpec {
    v1::StepKind kind = v1::RANKS;
    /// In rank order.
    std::vector<App> apps;
    wire::StepOptions options;
    wire::Inheritance inheritance;
    /// Not 0: the step was ordered, and its files, stdin and output go to and from this lease.
    std::uint64_t caller = 0;
    /// Only where a rank has ordered the step.
    std::optional<wire::Settings::Spawn> spawn;
    /// Not empty: goes into the labels of its lines, to tell a spawned world from the others.
    std::string world;

    /// It runs one process that is no rank, and gets no service of MPI's.
    [[nodiscard]] bool is_command() const { return kind == v1::SHELL || kind == v1::SCRIPT || kind == v1::CHECK; }
    [[nodiscard]] std::uint32_t app_of(Rank rank) const;
};

/// `variables` and the folder `scratch` are the job's.
[[nodiscard]] StepSpec spec_of(const v1::Plan& plan, const Options& options, const Variables& variables,
                               const std::filesystem::path& scratch);

} // namespace rdv::launch
