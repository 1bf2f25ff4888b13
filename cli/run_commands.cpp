// `rdv run`, `rdv hold` and `rdv exec`.
#include <filesystem>
#include <memory>

#include <unistd.h>

#include "batch/scheduler.h"
#include "cli/command.h"
#include "cli/options/launcher_options.h"
#include "cli/options/parsing.h"
#include "cli/stand_ins/stand_in.h"
#include "cli/submit/supervisor_process.h"
#include "host/installation.h"
#include "launcher/node/node.h"
#include "launcher/process/program.h"
#include "status/failure.h"
#include "supervisor/job_script.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

namespace fs = std::filesystem;

/// The client library of the installation that this program belongs to.
fs::path client_library() {
    return (own_program().parent_path() / RDV_LIBRARIES_FROM_PROGRAMS / "librdvclient.so.0").lexically_normal();
}

/// `rdv submit --shape` sets RDV_SHAPE to NUMBER:PLACES. A rank may run groups of its own, which must not see it.
void take_shape(launch::Options& options) {
    const auto text = environment("RDV_SHAPE").value_or("");
    if (const auto parts = split(text, ':'); parts.size() == 2) {
        options.shape = static_cast<std::uint32_t>(parse_integer(parts[0]).value_or(0));
        options.shape_places = static_cast<std::uint32_t>(parse_integer(parts[1]).value_or(0));
    }
    ::unsetenv("RDV_SHAPE");
}

void take_job_script(launch::Options& options) {
    auto& script = options.job_script;
    if (!script.ParseFromString(submit::take_script())) {
        throw std::runtime_error("the scheduler has not handed on the job script whole");
    }
    options.policy.set_needs_all_hosts(options.policy.needs_all_hosts() || script.needs_all_hosts());
    options.policy.set_warns_script(script.warns_script());
    options.policy.set_total_slots(script.total_slots());
    if (const auto cpus = batch::dialect_of(scheduler_name(environment)).own_cpus(environment);
        script.cpus_per_slot() != 0) {
        options.ranks = options.slots = std::clamp(cpus / script.cpus_per_slot(), 1U, launch::most_slots);
    }
}

/// Asks the scheduler for the time limit, and throws if the job's array can never gather.
void learn_about_job(launch::Options& options) {
    options.time_left = options.time_left ? options.time_left : time_left();
    if (options.time_left && options.time_left->count() == 0) {
        throw UsageError("--time-left must be above 0");
    }
    take_shape(options);
    submit::restore_functions();
    take_job_script(options);
    // A job of several nodes is as many members.
    const auto nodes = std::max(allocation_of(environment, host_name()).tasks, 1U);
    const auto least = options.min_jobs != 0 ? options.min_jobs : options.jobs;
    if (const auto why = why_array_cannot_gather((least + nodes - 1) / nodes,
                                                 (options.jobs + options.policy.spares() + nodes - 1) / nodes)) {
        throw std::runtime_error(*why);
    }
}

/// Some schedulers leave a job little or no time after its limit. The job then makes up the usual grace by ending
/// early, with a tenth of its time at most.
std::chrono::milliseconds time_to_save(const launch::Options& options) {
    const auto allowed = batch::own_scheduler(environment).end_signals().time_after_limit;
    const std::chrono::milliseconds grace(options.policy.warn_signal() == 0 ? options.policy.grace_ms() : 0);
    return std::min(grace - std::min(grace, allowed), options.time_left.value_or(grace) / 10);
}

int run_launcher(const LaunchArguments& arguments) {
    if (!arguments.group) {
        throw UsageError("--group is required");
    }
    auto options = launcher_options(arguments, std::nullopt);
    learn_about_job(options);
    const ServerOptions server(arguments.uri, arguments.timeout);
    options.group = checked_name(*arguments.group, "--group");
    options.timeout_ms = server.timeout_ms();
    options.uri = server.uri();
    // Each `rdv mpiexec` of a held group has a limit of its own.
    options.step.set_run_limit_ms(options.policy.held() ? 0 : run_limit_ms());
    options.client_library = client_library();
    options.early_end = options.step.has_grace_ms() ? early_end(options) : time_to_save(options);
    // A rank or a script may run groups of its own, which are not part of the submission.
    options.is_submitted = environment("RDV_SUPERVISE").has_value();
    options.policy.set_counts_hosts(environment("RDV_COUNTS_HOSTS").has_value());
    ::unsetenv("RDV_SUPERVISE");
    ::unsetenv("RDV_COUNTS_HOSTS");
    if (!options.is_submitted) {
        return launch::run(options);
    }
    submit::JobsSupervisor supervisor(options.group);
    return launch::run(options, std::bind_front(&submit::JobsSupervisor::wait_in_line, &supervisor));
}

void add_run(CommandLine& rdv) {
    auto& command = rdv.subcommand("run", "Run a program as this job's part of one MPI world");
    const auto arguments = std::make_shared<LaunchArguments>();
    add_options(command, for_command::run, *arguments);
    command.program(arguments->launcher.command);
    command.examples({"rdv run --group ocean --jobs 8 -n 16 -- ./solver case.in",
                      "rdv run --group sweep --jobs 4:32 --last-call 120 -- ./worker",
                      "rdv run --group case --jobs 4 --stage case --export 'OMP_*' -- case/solver"});
    command.action([arguments] { return run_launcher(*arguments); });
}

void add_hold(CommandLine& rdv) {
    auto& command = rdv.subcommand("hold", "Keep this job's host in a group, for `rdv mpiexec` to start programs on");
    const auto arguments = std::make_shared<LaunchArguments>();
    arguments->launcher.policy.set_held(true);
    add_options(command, for_command::hold, *arguments);
    command.program(arguments->launcher.command, CommandLine::Need::optional, "SCRIPT");
    command.examples({"rdv hold --group ocean --jobs 8 -n 16", "rdv hold --group cavity --jobs 4 -n 8 -- ./Allrun"});
    command.action([arguments] { return run_launcher(*arguments); });
}

int exec(const ServerOptions& server, const Words& command) {
    auto variables = parse_variables(environ);
    if (const auto seconds = server.timeout_seconds()) {
        variables["RDV_TIMEOUT"] = *seconds;
    }
    variables["RDV_URI"] = launch::portable_uri(server.uri());
    if (!fs::exists(client_library())) {
        throw std::runtime_error("cannot find the library to preload, " + in_quotes(client_library().string()));
    }
    launch::preload(variables, client_library());
    try {
        become(launch::find_program(command.front(), parse_variables(environ)), {command.begin() + 1, command.end()},
               variables);
    } catch (const launch::CannotStart& error) {
        tell_user(error.what());
        return exit_status_of(error.failure());
    }
}

void add_exec(CommandLine& rdv) {
    auto& command = rdv.subcommand("exec", "Run Open MPI's mpirun so that connect and accept go through rdv");
    const auto server = std::make_shared<ServerOptions>();
    const auto words = std::make_shared<std::vector<std::string>>();
    server->add_to(command);
    command.program(*words);
    command.examples(
        {"rdv exec -- mpirun -n 4 ./master", "rdv exec -- mpirun -x LD_PRELOAD -x RDV_URI --host a,b ./worker"});
    command.action([server, words] { return exec(*server, *words); });
}

} // namespace

void add_run_commands(CommandLine& rdv) {
    add_run(rdv);
    add_hold(rdv);
    add_exec(rdv);
}

} // namespace rdv::cli
