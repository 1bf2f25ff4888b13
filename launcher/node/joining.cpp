#include "launcher/node/joining.h"

#include <fmt/core.h>
#include <sys/resource.h>

#include "batch/job.h"
#include "host/boot_id.h"
#include "host/devices.h"
#include "host/fabric.h"
#include "host/interfaces.h"
#include "launcher/files/file_reader.h"
#include "launcher/placement/hardware.h"
#include "launcher/placement/placement.h"
#include "launcher/placement/resources.h"
#include "launcher/pmix/endpoint_exchange.h"
#include "launcher/process/program.h"
#include "transport/client.h"

namespace rdv::launch {
namespace {

void check_descriptors(const Options& options) {
    // A rank needs three descriptors: stdout, stderr and its PMI socket. One that is spawned, or runs in a held job,
    // may be a step of its own, which needs more.
    constexpr rlim_t for_a_step = 20;
    const rlim_t for_each_rank = options.policy.held() ? for_a_step : 3;
    constexpr rlim_t for_the_rest = 40;
    const rlim_t needed = for_each_rank * options.ranks + for_a_step * (options.slots - options.ranks) + for_the_rest;
    if (rlimit limit{}; ::getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_max < needed) {
        throw std::runtime_error(fmt::format("{} on {} need {} open files, and the hard limit is {}; raise it with "
                                             "`ulimit -Hn`, or start fewer ranks in each job",
                                             counted(options.slots, "rank"), host_name(), needed, limit.rlim_max));
    }
}

/// Only the first job needs the paths, and which job that is becomes certain at the seal.
void check_staged_paths(const Options& options) {
    try {
        check_stage_paths({options.step.stage().begin(), options.step.stage().end()});
    } catch (const std::runtime_error& error) {
        if (allocation_of(environment, host_name()).task != 0) {
            return;
        }
        const auto job = identify_job();
        const auto index = job.index ? job.index : job.array_index;
        const auto first = index == job.array_index ? job.first_index : std::nullopt;
        // A job that takes a lost one's place gets the files from those that are left.
        if (index == first.value_or(0) && options.jobs > 1 && options.policy.max_restarts() == 0) {
            throw std::runtime_error(
                fmt::format("cannot stage from {}, the group's first job: {}", host_name(), error.what()));
        }
        if (!index || *index <= first.value_or(1)) {
            tell_user(fmt::format(
                "{}; that does no harm unless this job is the first, from which the others get the staged files",
                error.what()));
        }
    }
}

void warn_of_slips(const Options& options, const Variables& variables) {
    const auto& policy = options.policy;
    if (options.has_script() && !mpi_library_of({options.command.front()}, variables, {}).empty()) {
        tell_user(fmt::format("{} is an MPI program, and as a held group's script it runs as one rank; use `rdv run`, "
                              "or put `mpirun` before it",
                              in_quotes(options.command.front())));
    }
    if ((policy.warn_signal() != 0 || policy.need_ms() != 0) && !options.time_left) {
        tell_user("this job knows of no time limit, so --warn and --need do not look at it; RDV_TIME_LEFT gives one");
    }
}

void warn_of_unused_nodes() {
    const auto given = allocation_of(environment, host_name());
    if (given.nodes_in_use < given.nodes && given.task == 0) {
        tell_user(fmt::format("this job has {} nodes, but this command starts ranks on only {}; use `rdv submit "
                              "--nodes-per-job {}`, or start it on each node with `{}` and count each in --jobs",
                              given.nodes, given.nodes_in_use, given.nodes, given.launcher));
    }
}

} // namespace

void check_before_the_wait(const Options& options, const Variables& variables) {
    if (!options.command.empty() && options.ranks > 0 && options.job_script.text().empty()) {
        check_program_early(options, variables);
        check_ulfm(options, variables);
    }
    static_cast<void>(endpoint_exchange(variables));
    check_staged_paths(options);
    check_own_devices(options);
    check_own_cpus(options);
    check_descriptors(options);
    if (const auto warning = fabric_warning(environment); warning && options.jobs > 1) {
        tell_user(*warning);
    }
    warn_of_unused_nodes();
    warn_of_slips(options, variables);
}

void divide_schedulers_threads(const Options& options, Variables& variables) {
    const bool would_change = options.slots > 1 || options.step.cpus_per_rank() != 0;
    const auto cpus = would_change ? schedulers_thread_count(environment) : std::nullopt;
    if (!cpus) {
        return;
    }
    const auto each = options.step.cpus_per_rank() != 0 ? options.step.cpus_per_rank()
                                                        : std::max<std::int64_t>(*cpus / options.slots, 1);
    for (const auto& [name, value] : matching(variables, {"*_NUM_THREADS"})) {
        if (value == std::to_string(*cpus)) {
            variables[name] = std::to_string(each);
        }
    }
}

v1::Request join_request(const Options& options) {
    v1::Request request;
    request.set_timeout_ms(options.timeout_ms);
    request.set_report_progress(true);
    auto& join = *request.mutable_join_group();
    join.set_name(options.group);
    join.set_jobs(options.jobs);
    join.set_min_jobs(options.min_jobs);
    join.set_last_call_ms(options.last_call_ms);
    (*join.mutable_policy() = options.policy).set_staged_paths(static_cast<std::uint32_t>(options.step.stage_size()));
    join.mutable_policy()->set_has_script(options.has_script());

    auto& job = *join.mutable_job() = describe_job(options.ranks);
    // The server has all jobs agree on this text. With --torch a step's parts wait for each other, so all must have it.
    job.set_mpi(options.policy.held() && options.step.torch() ? "rdv hold --torch" : "rdv run");
    job.set_slots(options.slots > options.ranks ? options.slots : 0);
    job.set_captures(options.step.capture());
    if (const auto given = allocation_of(environment, host_name()); given.tasks > 1) {
        job.set_node(given.task);
        job.set_nodes(given.tasks);
    }
    job.set_has_script(options.has_script());
    job.set_submitted(options.is_submitted);
    job.set_shape(options.shape);
    job.set_shape_places(options.shape_places);
    job.set_cpus(to_mask(allowed_cpus()));
    job.set_cpus_per_slot(options.step.cpus_per_rank());
    const auto machine = boot_id();
    job.set_machine(machine.empty() ? host_name() : machine);
    for (const auto& device : visible_devices()) {
        job.add_devices(printable(device));
    }
    for (const auto& interface : network_interfaces()) {
        job.add_addresses(interface.address);
    }
    if (const auto left = options.time_left) {
        job.set_time_left_ms(static_cast<std::uint64_t>(std::max<std::int64_t>(left->count(), 1)));
    }
    return request;
}

} // namespace rdv::launch
