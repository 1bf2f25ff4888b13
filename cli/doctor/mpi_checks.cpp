#include <algorithm>

#include <fmt/core.h>
#include <unistd.h>

#include "batch/job.h"
#include "cli/doctor/doctor.h"
#include "host/installation.h"
#include "host/interfaces.h"
#include "host/mpi_name.h"
#include "launcher/process/program.h"
#include "support/text.h"

namespace rdv::doctor {
namespace {

namespace fs = std::filesystem;

constexpr auto probe_source =
#include "cli/doctor/probe.c.inc"
    ;

Variables overlaid(Variables variables, const Variables& changes) {
    for (const auto& [name, value] : changes) {
        variables[name] = value;
    }
    return variables;
}

Variables without(Variables variables, const std::vector<std::string>& patterns) {
    for (const auto& [name, value] : launch::matching(variables, patterns)) {
        variables.erase(name);
    }
    return variables;
}

/// The user's variables, without those that would tie the trial to their server, their batch job or other hosts.
Variables detached_variables() {
    const Words patterns{"RDV_*", "COBALT_*", "LOADL_*", "*HYDRA_HOST_FILE", "*HYDRA_BOOTSTRAP*", "HYDRA_LAUNCHER*"};
    auto variables = without(parse_variables(environ), batch::followed_by(patterns, scheduler_variable_patterns()));
    std::erase_if(variables, [](const auto& variable) {
        return launch::belongs_to_a_launcher(variable.first) || identifies_job(variable.first);
    });
    return overlaid(variables,
                    {{"OMPI_MCA_orte_default_hostfile", "none"}, {"PRTE_MCA_prte_default_hostfile", "none"}});
}

Variables on_loopback(const Variables& variables) {
    return overlaid(without(variables, {"*_MCA_*if_exclude"}), {{"OMPI_MCA_pml", "ob1"},
                                                                {"OMPI_MCA_btl", "self,tcp"},
                                                                {"OMPI_MCA_btl_tcp_if_include", "lo"},
                                                                {"OMPI_MCA_mpi_yield_when_idle", "1"},
                                                                {"OMPI_MCA_hwloc_base_binding_policy", "none"},
                                                                {"HYDRA_IFACE", "lo"},
                                                                {"I_MPI_HYDRA_IFACE", "lo"},
                                                                {"MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", "lo"},
                                                                {"UCX_NET_DEVICES", "lo"},
                                                                {"FI_PROVIDER", "tcp"},
                                                                {"I_MPI_OFI_PROVIDER", "tcp"},
                                                                {"FI_TCP_IFACE", "lo"}});
}

/// mpicc.mpich goes with mpiexec.mpich.
std::string launcher_beside(fs::path compiler) {
    const auto name = compiler.filename().string();
    return compiler.replace_filename(name.starts_with("mpicc") ? "mpiexec" + name.substr(5) : "mpiexec");
}

struct Trial {
    Outcome outcome;
    /// The variables that the trial needed on top of the user's.
    Variables settings;
};

class MpiCheck {
public:
    MpiCheck(Report& report, TrialRunner& runner, const MpiChoice& choice)
        : report_(report), compiler_(locate(choice.compiler)),
          launcher_(choice.launcher ? locate(*choice.launcher) : launcher_beside(compiler_)), runner_(runner) {}

    std::optional<Probes> run() {
        const auto users_variables = variables_;
        if (!identify_mpi() || !start_server()) {
            return std::nullopt;
        }

        const auto library = try_library();
        const bool library_works = judge("library", "rdv_comm_join", library);
        const bool run_works = judge("rdv run", "`rdv run`", try_rdv_run());
        if (library_works && run_works) {
            report_.ok("way in", "both work: `rdv run` for programs as they are, the library for those that call it");
        } else if (library_works || run_works) {
            report_.ok("way in", run_works ? "start the jobs with `rdv run`" : "use the library, under " + launcher_);
        } else {
            report_.fail("way in", fmt::format("neither works; see whether `{} -n 2` runs a program", launcher_));
        }
        return Probes{.plain = in_trial_folder("plain"),
                      .needed = needed_,
                      .linked = library_works ? std::optional(in_trial_folder("linked")) : std::nullopt,
                      .launcher = launcher_,
                      .launcher_variables = overlaid(users_variables, library.settings)};
    }

private:
    [[nodiscard]] std::string locate(const std::string& program) const {
        return fs::absolute(launch::find_program(program, variables_));
    }

    [[nodiscard]] std::string installed(const std::string& path_from_programs) const {
        return (programs_ / path_from_programs).lexically_normal();
    }

    [[nodiscard]] std::string in_trial_folder(const std::string& name) const { return runner_.folder() / name; }

    Outcome compile(const std::string& program, const std::vector<std::string>& flags) {
        Command command{{compiler_, "probe.c", "-o", program}, variables_};
        command.words.insert(command.words.end(), flags.begin(), flags.end());
        return runner_.run({command});
    }

    Outcome ask_version() {
        return runner_.run({{{in_trial_folder("plain"), "version"}, overlaid(variables_, needed_)}});
    }

    bool identify_mpi() {
        replace_file(in_trial_folder("probe.c"), probe_source);
        if (const auto built = compile("plain", {}); !built.succeeded) {
            return give_up(compiler_ + " cannot build a program", built);
        }
        auto version = ask_version();
        if (!version.succeeded) {
            // Some compiler wrappers leave no trace in a program of where their library is.
            const auto folder = (fs::canonical(compiler_).parent_path().parent_path() / "lib").string();
            const auto others = environment("LD_LIBRARY_PATH");
            needed_["LD_LIBRARY_PATH"] = others ? folder + ":" + *others : folder;
            version = ask_version();
        }
        if (!version.succeeded) {
            return give_up(fmt::format("a program built with {} does not start", compiler_), version);
        }
        is_open_mpi_ = version.output.find("Open MPI") != std::string::npos;
        // Open MPI passes over loopback, even where it has nothing else.
        if (is_open_mpi_ && network_interfaces().empty() && !variables_.contains("OMPI_MCA_btl_tcp_if_include")) {
            needed_["OMPI_MCA_btl_tcp_if_include"] = "lo";
        }
        // Open MPI 5 refuses this, and its launcher has no such traffic while it stays on one host.
        if (version.output.starts_with("Open MPI v4")) {
            variables_["OMPI_MCA_oob_tcp_if_include"] = "lo";
        }
        report_.ok("MPI", fmt::format("{}, from {}", short_mpi_name(version.output), compiler_));
        return true;
    }

    bool start_server() {
        const auto uri = in_trial_folder("uri");
        const auto server = runner_.serve(
            {{server_program(), "--report-uri", uri, "--listen", "127.0.0.1:0", "--state", "none"}, variables_}, uri);
        variables_["RDV_URI"] = uri;
        return server.succeeded || give_up("cannot start a server for the trial", server);
    }

    bool give_up(const std::string& why, const Outcome& outcome) {
        report_.fail("MPI", why);
        report_.quote(outcome.output);
        return false;
    }

    Trial merge(const std::vector<std::string>& words, const Variables& settings) {
        const auto variables = on_loopback(overlaid(variables_, settings));
        return {runner_.run({{words, overlaid(variables, {{"RDV_INDEX", "0"}})},
                             {words, overlaid(variables, {{"RDV_INDEX", "1"}})}}),
                settings};
    }

    /// Tries with the user's own network settings, since they decide whether the address fits in a port's name. They
    /// cannot harm the trial, because a single rank sends nothing.
    bool opens_port(const Variables& settings) {
        const auto variables = overlaid(overlaid(variables_, settings), {{"HYDRA_IFACE", "lo"}});
        return runner_.run({{{launcher_, "-n", "1", in_trial_folder("plain"), "port"}, variables}}).succeeded;
    }

    Trial try_library() {
        const auto libraries = installed(RDV_LIBRARIES_FROM_PROGRAMS);
        const auto built = compile("linked", {"-DWITH_LIBRARY", "-I" + installed(RDV_HEADERS_FROM_PROGRAMS),
                                              "-L" + libraries, "-Wl,-rpath," + libraries, "-lrdvclient"});
        if (!built.succeeded) {
            return {built};
        }
        auto settings = needed_;
        if (is_open_mpi_ && ::geteuid() == 0 && !variables_.contains("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM")) {
            settings.insert({{"OMPI_ALLOW_RUN_AS_ROOT", "1"}, {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"}});
        }
        if (const auto other_module = overlaid(settings, {{"MPIR_CVAR_CH4_NETMOD", "ofi"}});
            !is_open_mpi_ && !opens_port(settings) && opens_port(other_module)) {
            settings = other_module;
        }
        return merge({launcher_, "-n", "1", in_trial_folder("linked"), "merge"}, settings);
    }

    Trial try_rdv_run() {
        return merge({own_program(), "run", "--group", "run", "--jobs", "2", "--", in_trial_folder("plain"), "merge"},
                     needed_);
    }

    bool judge(const std::string& topic, const std::string& means, const Trial& trial) {
        std::string settings;
        for (const auto& assignment : launch::assignments(trial.settings)) {
            settings += " " + assignment;
        }
        if (!trial.outcome.succeeded) {
            report_.warn(topic, "two jobs did not merge through " + means);
            report_.quote(trial.outcome.output);
        } else if (settings.empty()) {
            report_.ok(topic, "two jobs merged through " + means);
        } else {
            report_.warn(topic, fmt::format("two jobs merged through {}, but every job must set{}", means, settings));
        }
        return trial.outcome.succeeded;
    }

    Report& report_;
    const fs::path programs_ = own_program().parent_path();
    Variables variables_ = detached_variables();
    const std::string compiler_;
    const std::string launcher_;
    TrialRunner& runner_;
    /// What any program of this MPI needs.
    Variables needed_;
    bool is_open_mpi_ = false;
};

} // namespace

std::optional<Probes> check_mpi(Report& report, TrialRunner& runner, const MpiChoice& choice) {
    try {
        return MpiCheck(report, runner, choice).run();
    } catch (const launch::CannotStart& error) {
        report.fail(
            "MPI", fmt::format("{}; load your MPI's module, or pass --mpicc and --mpiexec, or --no-mpi", error.what()));
        return std::nullopt;
    }
}

} // namespace rdv::doctor
