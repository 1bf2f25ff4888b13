// rdv doctor: the order of its checks, and those of this process's surroundings.
#include <algorithm>

#include <fmt/core.h>
#include <gnu/libc-version.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "batch/job.h"
#include "cli/command.h"
#include "cli/doctor/doctor.h"
#include "cli/submit/server_file.h"
#include "host/fabric.h"
#include "host/interfaces.h"
#include "proto/variables.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::doctor {
namespace {

constexpr std::chrono::seconds default_check_timeout{60};
constexpr rlim_t enough_descriptors = 1024;
constexpr std::int64_t most_jobs = 16;

struct Options {
    cli::ServerOptions server;
    MpiChoice mpi;
    JobChoice nodes;
    bool no_mpi = false;
};

void check_variables(Report& report) {
    auto complaints = unknown_variables(environ);
    if (environment("RDV_GROUP") && !environment("RDV_RANK")) {
        complaints.emplace_back("RDV_GROUP is set, so the library believes that it runs under `rdv run`; unset it");
    }
    for (const auto& complaint : complaints) {
        report.warn("variables", complaint);
    }
    try {
        const auto job = identify_job();
        if (complaints.empty()) {
            report.ok("variables", "none is misspelt");
        }
        if (!job.scheduler.empty()) {
            const auto index = job.index ? job.index : job.array_index;
            report.ok("scheduler", fmt::format("{} job {}, {}", job.scheduler, job.scheduler_job,
                                               index ? fmt::format("index {}", *index) : "without an index"));
        }
    } catch (const std::invalid_argument& error) {
        report.fail("variables", error.what());
    }
}

void check_descriptors(Report& report) {
    rlimit limit{};
    if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) {
        throw_errno("cannot read the limit on descriptors");
    }
    const auto text = fmt::format("up to {}; a server needs one for each job on each host", limit.rlim_max);
    if (limit.rlim_max < enough_descriptors) {
        report.warn("descriptors", text + "; have the hard limit raised (ulimit -Hn)");
    } else {
        report.ok("descriptors", text);
    }
}

void check_bridges(Report& report) {
    for (const auto& interface : network_interfaces()) {
        if (interface.is_likely_bridge()) {
            report.warn("interfaces",
                        fmt::format("{0} ({1}) looks like a bridge for containers or virtual machines. If other hosts "
                                    "have that address too, MPI may hang on it. `rdv run` then keeps MPI off it; under "
                                    "mpirun, exclude it yourself, as with OMPI_MCA_btl_tcp_if_exclude=lo,{0}",
                                    interface.name, interface.address));
        }
    }
}

void check_fabric(Report& report) {
    if (const auto warning = fabric_warning(environment)) {
        report.warn("fabric", *warning);
    }
}

/// What a reader of a bug report needs beyond the findings. A variable that may hold a key shows only its name.
std::string describe_setting() {
    utsname system{};
    ::uname(&system);
    auto text = fmt::format("rdv {} on {} {} {}, glibc {}\n", RDV_VERSION, system.sysname, system.release,
                            system.machine, ::gnu_get_libc_version());
    const auto settings = launch::matching(parse_variables(environ), {"OMPI_MCA_*", "MPIR_CVAR_*", "MPICH_*", "MV2_*",
                                                                      "MVP_*", "I_MPI_*", "FI_*", "UCX_*", "PSM*"});
    const auto keys = launch::matching(
        settings, {"*KEY*", "*key*", "*UUID*", "*TOKEN*", "*SECRET*", "*PASS*", "*AUTH*", "*precondition*", "*_uri"});
    for (const auto& [name, value] : settings) {
        text += fmt::format("{}={}\n", printable(name), keys.contains(name) ? "..." : printable(value));
    }
    return text;
}

int examine(const Options& options) {
    const bool submits = options.nodes.jobs.has_value();
    if (!submits && (options.nodes.scheduler || !options.nodes.scheduler_options.empty())) {
        throw UsageError("--scheduler and -o describe the jobs of --jobs N");
    }
    const std::chrono::milliseconds timeout(options.server.timeout_ms(default_check_timeout));
    Report report;
    check_variables(report);
    check_descriptors(report);
    check_bridges(report);
    check_fabric(report);
    try {
        if (submits) {
            submit::ServerFile(options.server).arrange();
        } else if (const auto uri = options.server.uri(); uri.find(Uri::scheme) == std::string::npos) {
            submit::ServerFile(options.server).revive();
        }
        check_server(report, options.server.uri(), timeout);
    } catch (const std::runtime_error& error) {
        report.fail("URI", error.what());
    }
    if (options.no_mpi && !submits) {
        return report.conclude();
    }
    // Jobs see the folder that they were submitted from, but not this host's temporary one.
    TrialRunner runner(submits ? std::filesystem::current_path() : std::filesystem::temp_directory_path(), timeout);
    const auto probes = options.no_mpi ? std::nullopt : check_mpi(report, runner, options.mpi);
    if (!submits) {
        return report.conclude();
    }
    if (report.has_problems()) {
        report.warn("jobs", "none was submitted, since the problems above come first");
    } else {
        check_nodes(report, runner, options.nodes, options.server, probes);
    }
    const int status = report.conclude();
    const auto file = runner.folder().filename().string() + ".txt";
    replace_file(file, describe_setting() + "\n" + report.text());
    tell_user(fmt::format("this report is in {}; it names hosts and addresses, but no secret", in_quotes(file)));
    return status;
}

} // namespace
} // namespace rdv::doctor

void rdv::cli::add_doctor_command(CommandLine& rdv) {
    auto& command = rdv.subcommand("doctor", "Check the server and the MPI, and say which way in works");
    const auto options = std::make_shared<doctor::Options>();
    command.option("--mpicc", "PROGRAM", options->mpi.compiler, "The MPI's C compiler (default: mpicc)");
    command.option("--mpiexec", "PROGRAM", options->mpi.launcher,
                   "Its launcher (default: the one beside the compiler)");
    command.flag("--no-mpi", options->no_mpi, "Leave out the checks of the MPI");
    command.number("--jobs", "N", options->nodes.jobs, 2, doctor::most_jobs,
                   "Also submit N short jobs, check from their hosts, and write a report");
    command.option("--scheduler", "NAME", options->nodes.scheduler, "As for `rdv submit`");
    command.flag("--exclusive", options->nodes.exclusive, "As for `rdv submit`");
    command.option("-o,--option", "OPTION", options->nodes.scheduler_options,
                   "Pass this to the scheduler's submit command; may be repeated");
    options->server.add_to(command);
    command.examples({"rdv doctor", "rdv doctor --mpicc mpicc.mpich", "rdv doctor --jobs 2 --exclusive -o --time=30"});
    command.action([options] { return doctor::examine(*options); });
    doctor::add_peers_command(rdv);
}
