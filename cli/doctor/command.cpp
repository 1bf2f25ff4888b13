// rdv doctor: its report, and the checks of this process's surroundings.
#include <algorithm>

#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/doctor/doctor.h"
#include "support/interfaces.h"
#include "support/scheduler.h"
#include "support/system.h"
#include "support/text.h"
#include "support/variables.h"

namespace rdv::doctor {
namespace {

constexpr std::chrono::seconds default_patience{60};
constexpr rlim_t enough_descriptors = 1024;
constexpr std::size_t most_quoted_lines = 12;

struct Options {
    cli::ServerOptions server;
    MpiChoice mpi;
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

int examine(const Options& options) {
    const std::chrono::milliseconds patience(options.server.timeout_ms(default_patience));
    Report report;
    check_variables(report);
    check_descriptors(report);
    check_bridges(report);
    try {
        check_server(report, options.server.uri(), patience);
    } catch (const std::runtime_error& error) {
        report.fail("URI", error.what());
    }
    if (!options.no_mpi) {
        check_mpi(report, options.mpi, patience);
    }
    return report.conclude();
}

} // namespace

void Report::add(const std::string& mark, const std::string& topic, const std::string& text) {
    cli::print(fmt::format("{:<4}  {:<11}  {}\n", mark, topic, printable(text)));
}

void Report::warn(const std::string& topic, const std::string& text) {
    ++warnings_;
    add("warn", topic, text);
}

void Report::fail(const std::string& topic, const std::string& text) {
    ++problems_;
    add("FAIL", topic, text);
}

void Report::quote(const std::string& output) {
    auto lines = split(output, '\n');
    std::erase_if(lines, [](std::string_view line) { return trim(line).find_first_not_of('-') == std::string::npos; });
    lines.resize(std::min(lines.size(), most_quoted_lines));
    for (const auto line : lines) {
        add("", "", fmt::format("| {}", trim(line)));
    }
}

int Report::conclude() const {
    cli::print(fmt::format("\n{}, {}\n", counted(problems_, "problem"), counted(warnings_, "warning")));
    return problems_ == 0 ? 0 : 1;
}

} // namespace rdv::doctor

void rdv::cli::add_doctor_command(CommandLine& rdv) {
    auto& command = rdv.subcommand("doctor", "Check the server and the MPI, and say which way in works");
    const auto options = std::make_shared<doctor::Options>();
    command.option("--mpicc", "PROGRAM", options->mpi.compiler, "The MPI's C compiler (default: mpicc)");
    command.option("--mpiexec", "PROGRAM", options->mpi.launcher,
                   "Its launcher (default: the one beside the compiler)");
    command.flag("--no-mpi", options->no_mpi, "Leave out the checks of the MPI");
    options->server.add_to(command);
    command.examples({"rdv doctor", "rdv doctor --mpicc mpicc.mpich", "srun rdv doctor --no-mpi"});
    command.action([options] { return doctor::examine(*options); });
}
