#include "batch/allocation.h"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "support/text.h"

namespace rdv {
namespace {

std::uint32_t count_in(const std::optional<std::string>& text, std::uint32_t otherwise) {
    const auto number = parse_integer(text.value_or("")).value_or(-1);
    return number >= 0 && number < INT32_MAX ? static_cast<std::uint32_t>(number) : otherwise;
}

std::string without_domain(std::string_view host) {
    return std::string(host.substr(0, host.find('.')));
}

/// For a scheduler that lists a job's hosts, first the one that runs its script. Each host is followed by `separator`.
Allocation among_hosts(std::istream&& list, char separator, std::string_view own_host, bool is_task) {
    std::vector<std::string> hosts;
    for (std::string host, rest; list >> host; std::getline(list, rest, separator)) {
        if (host = without_domain(host); std::ranges::count(hosts, host) == 0) {
            hosts.push_back(host);
        }
        if (separator == ' ') {
            list >> rest;
        }
    }
    const auto nodes = std::max<std::uint32_t>(static_cast<std::uint32_t>(hosts.size()), 1);
    const auto position =
        static_cast<std::uint32_t>(std::ranges::find(hosts, without_domain(own_host)) - hosts.begin());
    if (position == hosts.size() || (position == 0 && !is_task)) {
        return {.nodes = nodes};
    }
    return {.nodes = nodes, .nodes_in_use = nodes, .task = position, .tasks = nodes};
}

} // namespace

Allocation allocation_of(const Environment& variable, std::string_view host) {
    const auto scheduler = scheduler_name(variable);
    const auto number = [&](const char* name, std::uint32_t otherwise) { return count_in(variable(name), otherwise); };
    Allocation given;
    if (scheduler == "slurm") {
        // A batch script has SLURM_PROCID too, but is no step.
        const bool is_step = number("SLURM_STEP_ID", INT32_MAX) != INT32_MAX;
        given = {.nodes = number("SLURM_JOB_NUM_NODES", 1),
                 .nodes_in_use = is_step ? number("SLURM_STEP_NUM_NODES", 1) : 1,
                 .task = is_step ? number("SLURM_PROCID", 0) : 0,
                 .tasks = is_step ? number("SLURM_STEP_NUM_TASKS", 1) : 1,
                 .launcher = "srun --ntasks-per-node=1"};
    } else if (scheduler == "flux") {
        const auto nodes = number("FLUX_JOB_NNODES", 1);
        given = {nodes, nodes, number("FLUX_TASK_RANK", 0), number("FLUX_JOB_SIZE", 1), "flux run"};
    } else if (scheduler == "lsf") {
        given = among_hosts(std::istringstream(variable("LSB_MCPU_HOSTS").value_or("")), ' ', host,
                            variable("LSF_PM_TASKID").has_value());
        given.launcher = "blaunch";
    } else if (scheduler == "pbs" || scheduler == "torque") {
        // The job's script is its first task.
        given = among_hosts(std::ifstream(variable("PBS_NODEFILE").value_or("")), '\n', host,
                            number("PBS_TASKNUM", 0) != 1);
        if (const auto node = number("PBS_NODENUM", 0); node != 0) {
            // Only the first host has the file.
            const auto nodes = std::max({given.nodes, number("PBS_NUM_NODES", 1), node + 1});
            given = {nodes, nodes, node, nodes};
        }
        given.launcher = scheduler == "pbs" ? "pbsdsh" : "pbsdsh -u";
    }
    return given;
}

std::optional<std::int64_t> schedulers_thread_count(const Environment& variable, const SchedulerQuery& ask) {
    const auto threads = variable("OMP_NUM_THREADS");
    const auto scheduler = threads ? scheduler_name(variable) : "";
    if (scheduler == "htcondor" && threads == attributes_in(variable("_CONDOR_MACHINE_AD"))("Cpus")) {
        return parse_integer(threads.value_or(""));
    }
    if (scheduler == "pbs" && threads == variable("NCPUS")) {
        // PBS sets both to what the request has for ompthreads, and else for ncpus. qstat folds long lines.
        auto job = ask({"qstat", "-f", variable("PBS_JOBID").value_or("")});
        std::erase_if(job, [](char letter) { return letter == '\n' || letter == '\t'; });
        return job.empty() || job.find("ompthreads=") != std::string::npos ? std::nullopt
                                                                           : parse_integer(threads.value_or(""));
    }
    return std::nullopt;
}

} // namespace rdv
