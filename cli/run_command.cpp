// `rdv run`, `rdv exec` and `rdv logs`.
#include <csignal>
#include <filesystem>
#include <memory>

#include <fmt/core.h>
#include <unistd.h>

#include "agent/launch/failure.h"
#include "agent/launch/keeper.h"
#include "agent/launch/launcher.h"
#include "agent/launch/lines.h"
#include "agent/launch/program.h"
#include "agent/session.h"
#include "cli/command.h"
#include "proto/limits.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds default_last_call{30};

struct RunArguments {
    ServerOptions server;
    std::string jobs;
    std::optional<std::string> last_call;
    std::optional<std::int64_t> ranks;
    std::vector<std::string> stage;
    launch::Options options;
};

/// The client library of the installation that this program belongs to.
fs::path client_library() {
    std::error_code ignored;
    return (fs::read_symlink("/proc/self/exe", ignored).parent_path() / RDV_CLIENT_LIBRARY).lexically_normal();
}

int run(const RunArguments& arguments) {
    auto options = arguments.options;
    checked_name(options.group, "group");
    read_size(arguments.jobs, arguments.last_call, options);
    options.ranks = static_cast<std::uint32_t>(arguments.ranks.value_or(1));
    for (const auto& path : arguments.stage) {
        if (path.empty()) {
            throw UsageError("--stage needs a path, and this one is empty");
        }
        options.stage.emplace_back(path);
    }
    options.timeout_ms = arguments.server.timeout_ms();
    options.uri = arguments.server.uri();
    options.client_library = client_library();
    return launch::run(options);
}

void add_run(CommandLine& rdv) {
    auto& command = rdv.subcommand("run", "Run a program as this job's part of one MPI world");
    const auto arguments = std::make_shared<RunArguments>();
    auto& options = arguments->options;
    constexpr auto required = CommandLine::Need::required;
    command.option("--group", "NAME", options.group, "The group to join", required);
    command.option("--jobs", "N|MIN:MAX", arguments->jobs, "How many jobs make up the group", required);
    command.option("--last-call", "SECONDS", arguments->last_call,
                   fmt::format("How long to wait for more once MIN jobs have come ({})", default_last_call.count()));
    command.number("-n,--ranks", "RANKS", arguments->ranks, 1, launch::Keeper::most_ranks, "Ranks in this job (1)");
    command.flag("--label", options.label, "Put the rank before each line of output");
    command.flag("--capture", options.capture, "Keep the newest output on the server too, for `rdv logs`");
    command.option("--stage", "PATH", arguments->stage, "Copy this file or folder from the first job to the others");
    command.option("--export", "PATTERN", options.export_patterns,
                   "Give all jobs the first job's variables that match this");
    command.flag("--share-devices", options.share_devices, "Let ranks share GPUs where there are too few");
    command.flag("--torch", options.torch, "Set the variables that torch.distributed reads");
    arguments->server.add_to(command);
    command.program(options.command);
    command.examples({"rdv run --group ocean --jobs 8 -n 16 -- ./solver case.in",
                      "rdv run --group sweep --jobs 4:32 --last-call 120 -- ./worker",
                      "rdv run --group case --jobs 4 --stage case --export 'OMP_*' -- case/solver"});
    command.action([arguments] { return run(*arguments); });
}

int exec(const ServerOptions& server, std::vector<std::string> command) {
    auto variables = launch::parse_variables(environ);
    if (const auto timeout_ms = server.timeout_ms(); timeout_ms != 0) {
        variables["RDV_TIMEOUT"] = fmt::format("{:.3f}", static_cast<double>(timeout_ms) / 1000);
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
        ::execvpe(path.c_str(), launch::exec_array(command).data(), launch::exec_array(entries).data());
    } catch (const launch::CannotStart& error) {
        tell_user(error.what());
        return launch::exit_status_of(error.what());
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

struct LogsArguments {
    ServerOptions server;
    std::string group;
    bool follow = false;
    std::optional<std::int64_t> rank;
};

/// Like printable, but tabs are part of ordinary output.
std::string printable_line(std::string_view text) {
    std::string line;
    for (const auto column : split(text, '\t')) {
        line += printable(column) + '\t';
    }
    return line.substr(0, line.size() - (line.empty() ? 0 : 1));
}

void show(const v1::Output& output, const std::optional<std::int64_t>& rank) {
    if (output.dropped() != 0) {
        tell_user(fmt::format("{} dropped here", counted(output.dropped(), "line")));
    }
    const bool to_terminal = ::isatty(STDOUT_FILENO) != 0;
    std::string text;
    for (const auto& line : output.lines()) {
        if (!rank || line.rank() == *rank) {
            text += (rank ? "" : launch::rank_label(line.rank())) +
                    (to_terminal ? printable_line(line.text()) : line.text()) + '\n';
        }
    }
    print(text);
}

int logs(const LogsArguments& arguments) {
    v1::Request request;
    request.set_timeout_ms(
        arguments.server.timeout_ms(arguments.follow ? std::chrono::seconds{} : patience_for_queries));
    auto& read = *request.mutable_read_output();
    read.set_group(checked_name(arguments.group, "group"));
    read.set_wait(arguments.follow);
    EventLoop loop;
    Session session(loop, arguments.server.uri());
    v1::Output output;
    do {
        read.set_from(output.next());
        output = expect_success(session.call_and_wait(request)).output();
        show(output, arguments.rank);
    } while (!output.ended() && (arguments.follow || !output.lines().empty()));
    if (output.next() == 0) {
        tell_user(
            fmt::format("group {} has no captured output; `rdv run --capture` keeps it", in_quotes(read.group())));
    }
    session.close();
    return 0;
}

void add_logs(CommandLine& rdv) {
    auto& command = rdv.subcommand("logs", "Show the output of a group that runs with --capture");
    const auto arguments = std::make_shared<LogsArguments>();
    command.option("GROUP", "NAME", arguments->group, "The group", CommandLine::Need::required);
    command.flag("-f,--follow", arguments->follow, "Go on until the group ends");
    command.number("--rank", "RANK", arguments->rank, 0, limits::group_ranks - 1, "Only this rank, without labels");
    arguments->server.add_to(command);
    command.examples({"rdv logs ocean --follow", "rdv logs ocean --rank 0"});
    command.action([arguments] { return logs(*arguments); });
}

} // namespace

void read_size(const std::string& jobs, const std::optional<std::string>& last_call_text, launch::Options& options) {
    const auto parts = split(jobs, ':');
    const auto least = parts.empty() ? 0 : parse_integer(parts.front()).value_or(0);
    const auto most = parts.empty() ? 0 : parse_integer(parts.back()).value_or(0);
    if (parts.size() > 2 || least < 1 || most < least || most > limits::group_jobs) {
        throw UsageError(
            fmt::format("--jobs takes N or MIN:MAX, from 1 to {}, not {}", limits::group_jobs, in_quotes(jobs)));
    }
    if (last_call_text && parts.size() == 1) {
        throw UsageError("--last-call needs a range: --jobs MIN:MAX");
    }
    const auto last_call = last_call_text ? parse_seconds(*last_call_text) : default_last_call;
    if (!last_call) {
        throw UsageError("--last-call takes a number of seconds, not " + in_quotes(last_call_text.value_or("")));
    }
    options.jobs = static_cast<std::uint32_t>(most);
    if (least < most) {
        options.min_jobs = static_cast<std::uint32_t>(least);
        options.last_call_ms = static_cast<std::uint64_t>(last_call->count());
    }
}

void add_run_commands(CommandLine& rdv) {
    add_run(rdv);
    add_exec(rdv);
    add_logs(rdv);
}

} // namespace rdv::cli
