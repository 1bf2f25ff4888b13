// `rdv run`, `rdv hold` and `rdv exec`.
#include <csignal>
#include <filesystem>
#include <memory>

#include <unistd.h>

#include "cli/command.h"
#include "cli/run_options.h"
#include "host/installation.h"
#include "launcher/node/node.h"
#include "launcher/process/program.h"
#include "status/failure.h"
#include "supervisor/job_supervisor.h"
#include "support/spawn.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

namespace fs = std::filesystem;

struct RunArguments {
    void add_to(CommandLine& command) {
        command.option("--group", "NAME", group, "The group to join", CommandLine::Need::required);
        run.add_size_to(command);
        run.add_rest_to(command);
        server.add_to(command);
    }

    ServerOptions server;
    std::string group;
    RunOptions run;
};

/// The client library of the installation that this program belongs to.
fs::path client_library() {
    return (own_program().parent_path() / RDV_LIBRARIES_FROM_PROGRAMS / "librdvclient.so.0").lexically_normal();
}

int run(const RunArguments& arguments) {
    auto options = arguments.run.checked();
    options.group = checked_name(arguments.group, "--group");
    options.timeout_ms = arguments.server.timeout_ms();
    options.uri = arguments.server.uri();
    options.run_limit = mpiexec_time_limit();
    options.client_library = client_library();
    submit::end_before_time_limit(options.time_left, arguments.run.policy().early_end(options.policy));
    const submit::JobSupervisor supervisor(options.group);
    return launch::run(options);
}

void add_run(CommandLine& rdv) {
    auto& command = rdv.subcommand("run", "Run a program as this job's part of one MPI world");
    const auto arguments = std::make_shared<RunArguments>();
    arguments->add_to(command);
    command.examples({"rdv run --group ocean --jobs 8 -n 16 -- ./solver case.in",
                      "rdv run --group sweep --jobs 4:32 --last-call 120 -- ./worker",
                      "rdv run --group case --jobs 4 --stage case --export 'OMP_*' -- case/solver"});
    command.action([arguments] { return run(*arguments); });
}

void add_hold(CommandLine& rdv) {
    auto& command = rdv.subcommand("hold", "Keep this job's host in a group, for `rdv mpiexec` to start programs on");
    const auto arguments = std::make_shared<RunArguments>(RunArguments{.run = RunOptions(RunOptions::Command::hold)});
    arguments->add_to(command);
    command.examples({"rdv hold --group ocean --jobs 8 -n 16", "rdv hold --group cavity --jobs 4 -n 8 -- ./Allrun"});
    command.action([arguments] { return run(*arguments); });
}

int exec(const ServerOptions& server, std::vector<std::string> command) {
    auto variables = launch::parse_variables(environ);
    if (const auto seconds = server.timeout_seconds()) {
        variables["RDV_TIMEOUT"] = *seconds;
    }
    variables["RDV_URI"] = launch::portable_uri(server.uri());
    if (!fs::exists(client_library())) {
        throw std::runtime_error("cannot find the library to preload, " + in_quotes(client_library().string()));
    }
    launch::preload(variables, client_library());
    try {
        const auto path = launch::find_program(command.front(), launch::parse_variables(environ));
        auto entries = launch::assignments(variables);
        (void)std::signal(SIGPIPE, SIG_DFL);
        ::execvpe(path.c_str(), exec_array(command).data(), exec_array(entries).data());
    } catch (const launch::CannotStart& error) {
        tell_user(error.what());
        return exit_status_of(error.failure());
    }
    throw_errno("cannot start " + in_quotes(command.front()));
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
