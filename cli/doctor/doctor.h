// The checks of `rdv doctor`, and the report that they write to.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "cli/command.h"
#include "cli/doctor/trial_runner.h"

namespace rdv::doctor {

/// Prints each finding at once, since some checks take a while.
class Report {
public:
    void ok(const std::string& topic, const std::string& text) { add("ok", topic, text); }
    void warn(const std::string& topic, const std::string& text);
    void fail(const std::string& topic, const std::string& text);
    /// Prints a program's output below the last finding.
    void quote(const std::string& output);
    /// Prints the totals and returns the exit status.
    [[nodiscard]] int conclude();
    [[nodiscard]] bool has_problems() const { return problems_ != 0; }
    /// All that it has printed.
    [[nodiscard]] const std::string& text() const { return text_; }

private:
    void add(const std::string& mark, const std::string& topic, const std::string& text);
    void write(const std::string& lines);

    std::string text_;
    unsigned warnings_ = 0;
    unsigned problems_ = 0;
};

/// The URI, each of its addresses, and the secret. `source` is what RDV_URI may hold.
void check_server(Report& report, const std::string& source, std::chrono::milliseconds timeout);

struct MpiChoice {
    std::string compiler = "mpicc";
    /// By default the one beside the compiler.
    std::optional<std::string> launcher;
};

/// probe.c, built in the runner's folder, and how to start it.
struct Probes {
    std::string plain;
    /// The variables that any program of this MPI needs on top of the user's.
    Variables needed;
    /// The probe that is linked with librdvclient. There is none if that way in has failed on this host.
    std::optional<std::string> linked;
    std::string launcher;
    /// The whole environment in which `launcher` stays on its host and its ranks can connect.
    Variables launcher_variables;
};

/// Merges two jobs by each way in, on this host, through a server of its own. Nothing if no program can be built.
std::optional<Probes> check_mpi(Report& report, TrialRunner& runner, const MpiChoice& choice);

struct JobChoice {
    std::optional<std::int64_t> jobs;
    std::optional<std::string> scheduler;
    std::vector<std::string> scheduler_options;
    bool exclusive = false;
};

/// Submits the jobs, which must see the runner's folder, and tries the server, TCP and each way in from their hosts.
void check_nodes(Report& report, TrialRunner& runner, const JobChoice& choice, const cli::ServerOptions& server,
                 const std::optional<Probes>& probes);

void add_peers_command(CommandLine& rdv);

} // namespace rdv::doctor
