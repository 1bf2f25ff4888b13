// `rdv submit` and `rdv cancel`.
#include <algorithm>
#include <filesystem>

#include <fmt/core.h>
#include <unistd.h>

#include "agent/autostart.h"
#include "agent/launch/keeper.h"
#include "agent/launch/options.h"
#include "agent/launch/program.h"
#include "cli/command.h"
#include "cli/submit/shell.h"
#include "cli/submit/wait.h"
#include "proto/uri.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

namespace fs = std::filesystem;
using submit::Plan;
using submit::Registry;
using submit::Submission;
using submit::Words;

constexpr std::size_t submission_id_bytes = 6;
constexpr std::chrono::seconds patience_with_server{30};

fs::path own_folder() {
    const auto home = environment("HOME");
    if (!home) {
        throw std::runtime_error("HOME is not set; set it, or name a URI file that the jobs can read with --uri");
    }
    return fs::absolute(*home) / ".rdv";
}

/// The server, as a file: a script may name one, but must not hold the secret.
class ServerFile {
public:
    explicit ServerFile(const ServerOptions& server)
        : source_(server.has_uri() ? parse_uri_source(server.uri()) : UriSource{}),
          is_ours_(source_.literal || !server.has_uri()),
          path_(is_ours_ ? own_folder() / (source_.literal ? source_.literal->identity + ".uri" : "uri")
                         : fs::absolute(source_.path)) {}

    [[nodiscard]] std::string path() const { return path_; }
    [[nodiscard]] bool autostart() const {
        return !source_.literal && (!environment("RDV_AUTOSTART") || Autostart::is_enabled());
    }

    void arrange() const {
        if (is_ours_ && fs::create_directory(path_.parent_path())) {
            fs::permissions(path_.parent_path(), fs::perms::owner_all);
        }
        if (source_.literal) {
            replace_file(path_, source_.literal->text() + "\n");
        } else if (autostart()) {
            submit::ensure_server(path_);
        }
    }

private:
    UriSource source_;
    bool is_ours_;
    fs::path path_;
};

struct SubmitArguments {
    ServerOptions server;
    std::optional<std::string> group, scheduler, submit_command, last_call;
    std::string jobs;
    std::optional<std::int64_t> ranks;
    Words scheduler_options, program;
    bool wait = false;
    bool dry_run = false;
    /// Options of `rdv run` that mean nothing here, by name.
    std::map<std::string, bool> run_flags;
    std::map<std::string, Words> run_lists;
};

submit::Scheduler choose_scheduler(const SubmitArguments& arguments) {
    if (arguments.submit_command) {
        if (arguments.scheduler || trim(*arguments.submit_command).empty()) {
            throw UsageError("--submit-command takes a command, and does not go with --scheduler");
        }
        if (!arguments.scheduler_options.empty() && arguments.submit_command->find("{options}") == std::string::npos) {
            throw UsageError("-o needs a place in --submit-command: write {options} there");
        }
        return {.submit = *arguments.submit_command};
    }
    if (arguments.scheduler) {
        if (const auto* named = submit::find_scheduler(*arguments.scheduler)) {
            return *named;
        }
        throw UsageError(fmt::format("--scheduler takes one of {}, not {}; --submit-command serves any other",
                                     submit::scheduler_names(), in_quotes(*arguments.scheduler)));
    }
    for (const auto& scheduler : submit::schedulers()) {
        if (submit::run_shell(std::string(scheduler.detect)).status == 0) {
            return scheduler;
        }
    }
    throw std::runtime_error(fmt::format("found the commands of no scheduler ({}) on PATH; name one with --scheduler, "
                                         "or use --submit-command",
                                         submit::scheduler_names()));
}

Words run_arguments(const SubmitArguments& arguments) {
    Words words{"--jobs", arguments.jobs, "--ranks", std::to_string(arguments.ranks.value_or(1))};
    if (arguments.last_call) {
        words.push_back("--last-call=" + *arguments.last_call);
    }
    if (const auto timeout_ms = arguments.server.timeout_ms(); timeout_ms != 0) {
        words.push_back(fmt::format("--timeout={:.3f}", static_cast<double>(timeout_ms) / 1000));
    }
    for (const auto& [name, given] : arguments.run_flags) {
        words.insert(words.end(), given ? 1 : 0, name);
    }
    for (const auto& [name, values] : arguments.run_lists) {
        for (const auto& value : values) {
            if (value.empty()) {
                throw UsageError(name + " needs a value, and this one is empty");
            }
            words.push_back(fmt::format("{}={}", name, value));
        }
    }
    words.emplace_back("--");
    words.insert(words.end(), arguments.program.begin(), arguments.program.end());
    return words;
}

std::string first_group_name(const SubmitArguments& arguments) {
    const auto program = printable(fs::path(arguments.program.front()).filename().string());
    return checked_name(arguments.group.value_or(program.empty() ? "program" : program), "group");
}

Plan make_plan(const SubmitArguments& arguments, const ServerFile& server) {
    launch::Options size;
    read_size(arguments.jobs, arguments.last_call, size);
    Words options;
    try {
        for (const auto& text : arguments.scheduler_options) {
            std::ranges::move(submit::split_words(text), std::back_inserter(options));
        }
    } catch (const std::invalid_argument& error) {
        throw UsageError(error.what());
    }
    return {.scheduler = choose_scheduler(arguments),
            .scheduler_options = options,
            .group = first_group_name(arguments),
            .submission = to_hex(random_bytes(submission_id_bytes)),
            .least_jobs = size.min_jobs != 0 ? size.min_jobs : size.jobs,
            .jobs = size.jobs,
            .ranks = static_cast<std::uint32_t>(arguments.ranks.value_or(1)),
            .folder = fs::current_path(),
            .uri_file = server.path(),
            .autostart = server.autostart(),
            .rdv = fs::read_symlink("/proc/self/exe"),
            .run_arguments = run_arguments(arguments)};
}

/// Only warnings: the jobs' hosts may have what this one lacks.
void point_out_doubts(const Plan& plan, const std::string& program) {
    try {
        static_cast<void>(launch::find_program(program, launch::parse_variables(environ)));
    } catch (const launch::CannotStart& error) {
        tell_user(fmt::format("the jobs will fail unless their hosts differ from this one: {}", error.what()));
    }
    const auto option = plan.scheduler.ranks_option;
    if (plan.ranks > 1 && !option.empty() && std::ranges::count(plan.scheduler_options, option) == 0) {
        tell_user(fmt::format("each job asks for one CPU for its {0} ranks; add -o '{1} NAME {0}' for more", plan.ranks,
                              option));
    }
}

void claim_group(Registry& registry, Plan& plan, bool is_named) {
    const auto first = plan.group;
    for (int number = 2; !registry.claim(plan.group); ++number) {
        if (is_named) {
            throw std::runtime_error(fmt::format("group {} is queued or runs already; use another name, or end it with "
                                                 "`rdv cancel {}`",
                                                 in_quotes(first), submit::shell_words({first})));
        }
        plan.group = fmt::format("{}-{}", first, number);
    }
}

Submission hand_to_scheduler(Registry& registry, const Plan& plan) {
    const auto script = submit::job_script(plan);
    const auto file = submit::script_file(plan);
    if (!file.empty()) {
        replace_file(file, script);
        fs::permissions(file, fs::perms::owner_all);
    }
    Submission submission{.id = plan.submission, .scheduler = std::string(plan.scheduler.name)};
    for (const auto& command : submit::submit_commands(plan)) {
        const auto outcome = submit::run_shell(command, file.empty() ? script : "");
        const auto ids = submit::submitted_ids(plan.scheduler, outcome.output);
        submission.scheduler_ids.insert(submission.scheduler_ids.end(), ids.begin(), ids.end());
        if (outcome.status != 0) {
            // Jobs that were accepted before this would wait for ever.
            registry.cancel(plan.group, submission.id);
            static_cast<void>(submission.withdraw());
            throw std::runtime_error("cannot submit: " + submit::describe_failure(command, outcome));
        }
        write_all(STDERR_FILENO, outcome.errors + (ids.empty() ? outcome.output : ""));
    }
    return submission;
}

int submit_jobs(const SubmitArguments& arguments) {
    const ServerFile server(arguments.server);
    auto plan = make_plan(arguments, server);
    point_out_doubts(plan, arguments.program.front());
    if (arguments.dry_run) {
        const auto commands = submit::submit_commands(plan);
        tell_user(fmt::format("would hand this script to `{}`{}", commands.front(),
                              commands.size() > 1 ? fmt::format(" and {} more", commands.size() - 1) : ""));
        print(submit::job_script(plan));
        return 0;
    }
    server.arrange();
    Registry registry(server.path(), arguments.server.timeout_ms(patience_with_server));
    claim_group(registry, plan, arguments.group.has_value());
    const auto submission = hand_to_scheduler(registry, plan);
    tell_user(fmt::format("submitted {} as {}; `rdv status --uri {}` shows them, and `rdv cancel {}` ends them",
                          counted(plan.jobs, "job"), submission.describe(), submit::shell_words({server.path()}),
                          submit::shell_words({plan.group})));
    registry.record(plan.group, submission);
    print(plan.group + "\n");
    const std::chrono::milliseconds timeout(arguments.server.timeout_ms());
    return arguments.wait ? submit::wait_for_group(registry, plan, submission, timeout) : 0;
}

void add_options_of_run(CommandLine& command, SubmitArguments& arguments) {
    constexpr auto help = "As in `rdv run`";
    command.option("--last-call", "SECONDS", arguments.last_call, help);
    command.option("--stage", "PATH", arguments.run_lists["--stage"], help);
    command.option("--export", "PATTERN", arguments.run_lists["--export"], help);
    for (const char* name : {"--label", "--capture", "--share-devices", "--torch"}) {
        command.flag(name, arguments.run_flags[name], help);
    }
}

void add_submit(CommandLine& rdv) {
    auto& command = rdv.subcommand("submit", "Submit separate batch jobs that gather and run one MPI program");
    const auto arguments = std::make_shared<SubmitArguments>();
    command.option("--jobs", "N|MIN:MAX", arguments->jobs, "How many jobs to submit, and how few will do",
                   CommandLine::Need::required);
    command.number("-n,--ranks", "RANKS", arguments->ranks, 1, launch::Keeper::most_ranks, "Ranks in each job (1)");
    command.option("--group", "NAME", arguments->group, "The group's name (default: the program's)");
    command.option("--scheduler", "NAME", arguments->scheduler,
                   fmt::format("One of {} (default: the one on PATH)", submit::scheduler_names()));
    command.option("-o,--option", "OPTION", arguments->scheduler_options,
                   "Pass this to the scheduler's submit command; may be repeated");
    command.option("--submit-command", "TEMPLATE", arguments->submit_command,
                   "Submit each job with this shell command, in which {script} is the job script");
    command.flag("--wait", arguments->wait, "Show progress, and exit with the program's status");
    command.flag("--dry-run", arguments->dry_run, "Print the job script, and submit nothing");
    add_options_of_run(command, *arguments);
    arguments->server.add_to(command);
    command.program(arguments->program);
    command.examples({"rdv submit --jobs 8 -n 16 -o --time=2:00:00 --wait -- ./solver case.in",
                      "rdv submit --jobs 4:32 --last-call 120 -n 4 -o '-pe smp 4' -- ./worker",
                      "rdv submit --jobs 8 --submit-command 'nc run -r CORES/{ranks} -- {script}' -- ./solver"});
    command.action([arguments] { return submit_jobs(*arguments); });
}

int cancel_jobs(const ServerOptions& options, const std::string& group) {
    const ServerFile server(options);
    if (server.autostart() && !fs::exists(server.path())) {
        throw std::runtime_error(fmt::format("there is no server in {}; give --uri or RDV_URI as when the jobs were "
                                             "submitted",
                                             in_quotes(server.path())));
    }
    if (server.autostart()) {
        server.arrange();
    }
    Registry registry(options.has_uri() ? options.uri() : server.path(), options.timeout_ms(patience_for_queries));
    const auto newest = registry.status(group);
    const auto submission = registry.recorded(group);
    const auto live = submission ? submission->live_jobs() : 0;
    const bool is_due =
        submission && live != 0 && !(newest && submit::has_ended(*newest) && submission->is_part_of(*newest));
    const bool is_active = newest && !submit::has_ended(*newest);
    if (is_active || is_due) {
        const auto present = static_cast<std::uint64_t>(registry.cancel(group, is_due ? submission->id : ""));
        tell_user(fmt::format("cancelled group {} and released {}", in_quotes(group), counted(present, "job")));
    }
    const bool withdrew = submission && (is_due || live > 0U) && submission->withdraw();
    if (submission) {
        registry.forget(group, *submission);
    }
    if (withdrew) {
        tell_user("withdrew " + submission->describe());
    } else if (is_active || is_due) {
        tell_user("jobs that are still queued for it stay so; those of its submission leave as soon as they start");
    } else {
        throw std::runtime_error(fmt::format("no group {} is queued, gathers or runs", in_quotes(group)));
    }
    return 0;
}

void add_cancel(CommandLine& rdv) {
    auto& command = rdv.subcommand("cancel", "End a group: release its jobs, and withdraw those that are queued");
    const auto server = std::make_shared<ServerOptions>();
    const auto group = std::make_shared<std::string>();
    command.option("GROUP", "NAME", *group, "The group", CommandLine::Need::required);
    server->add_to(command);
    command.examples({"rdv cancel solver"});
    command.action([server, group] { return cancel_jobs(*server, checked_name(*group, "group")); });
}

} // namespace

void add_submit_commands(CommandLine& rdv) {
    add_submit(rdv);
    add_cancel(rdv);
}

} // namespace rdv::cli
