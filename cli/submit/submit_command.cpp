// `rdv submit`.
#include <algorithm>
#include <filesystem>

#include <fmt/core.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/run_options.h"
#include "cli/submit/server_file.h"
#include "cli/submit/shell.h"
#include "cli/submit/wait.h"
#include "launcher/process/program.h"
#include "support/installation.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

namespace fs = std::filesystem;
using submit::Plan;
using submit::Registry;
using submit::ServerFile;
using submit::Submission;
using submit::Words;

constexpr std::size_t submission_id_bytes = 6;
constexpr std::chrono::seconds patience_with_server{30};

struct SubmitArguments {
    ServerOptions server;
    RunOptions run;
    std::optional<std::string> group, scheduler, submit_command;
    Words scheduler_options;
    bool wait = false;
    bool dry_run = false;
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
    auto words = arguments.run.words();
    if (const auto seconds = arguments.server.timeout_seconds()) {
        words.insert(words.begin(), "--timeout=" + *seconds);
    }
    return words;
}

std::string first_group_name(const SubmitArguments& arguments, const fs::path& program) {
    const auto name = printable(program.filename().string());
    return checked_name(arguments.group.value_or(name.empty() ? "program" : name), "--group");
}

Plan make_plan(const SubmitArguments& arguments, const launch::Options& run, const ServerFile& server) {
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
            .group = first_group_name(arguments, run.command.front()),
            .submission = to_hex(random_bytes(submission_id_bytes)),
            .least_jobs = run.min_jobs != 0 ? run.min_jobs : run.jobs,
            .jobs = run.jobs,
            .ranks = run.ranks,
            .folder = fs::current_path(),
            .uri_file = server.path(),
            .autostart = server.autostart(),
            .rdv = own_program(),
            .run_arguments = run_arguments(arguments)};
}

/// Only warnings: the jobs' hosts may have what this one lacks.
void point_out_doubts(const Plan& plan, const std::string& program) {
    try {
        static_cast<void>(launch::find_program(program, launch::parse_variables(environ)));
    } catch (const launch::CannotStart& error) {
        tell_user(fmt::format("the jobs will fail unless their hosts differ from this one: {}", error.what()));
    }
    for (const auto& word : submit::unknown_placeholders(plan)) {
        tell_user(word +
                  " stays as it is; the placeholders are {script}, {index}, {jobs}, {ranks}, {name} and {options}");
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

Submission hand_to_scheduler(Registry& registry, const Plan& plan, std::int64_t now_ms) {
    const auto script = submit::job_script(plan);
    const auto file = submit::script_file(plan);
    if (!file.empty()) {
        replace_file(file, script);
        fs::permissions(file, fs::perms::owner_all);
    }
    Submission submission{.id = plan.submission, .submitted_ms = now_ms, .scheduler = std::string(plan.scheduler.name)};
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

void announce(const Plan& plan, const Submission& submission, bool needs_uri_option) {
    const auto command = [&](const std::string& name) {
        Words words{"rdv", name};
        if (needs_uri_option) {
            words.insert(words.end(), {"--uri", plan.uri_file});
        }
        if (plan.group.starts_with('-')) {
            words.emplace_back("--");
        }
        words.push_back(plan.group);
        return submit::shell_words(words);
    };
    tell_user(fmt::format("submitted {} as {}; `{}` shows them, and `{}` ends them", counted(plan.jobs, "job"),
                          submission.describe(), command("status"), command("cancel")));
}

int submit_jobs(const SubmitArguments& arguments) {
    const auto run = arguments.run.checked();
    const ServerFile server(arguments.server);
    auto plan = make_plan(arguments, run, server);
    point_out_doubts(plan, run.command.front());
    if (arguments.dry_run) {
        const auto commands = submit::submit_commands(plan);
        tell_user(fmt::format("would hand this script to `{}`{}", commands.front(),
                              commands.size() > 1 ? fmt::format(" and {} more", commands.size() - 1) : ""));
        print(submit::job_script(plan));
        return 0;
    }
    server.arrange();
    Client client(server.path(), arguments.server.timeout_ms(patience_with_server));
    Registry registry(client);
    claim_group(registry, plan, arguments.group.has_value());
    const auto now_ms = expect_success(client.status(plan.group)).status().now_ms();
    const auto submission = hand_to_scheduler(registry, plan, now_ms);
    announce(plan, submission, arguments.server.has_uri_option());
    registry.record(plan.group, submission);
    print(plan.group + "\n");
    const std::chrono::milliseconds timeout(arguments.server.timeout_ms());
    return arguments.wait ? submit::wait_for_group(client, plan, submission, timeout) : 0;
}

} // namespace

void add_submit_command(CommandLine& rdv) {
    auto& command = rdv.subcommand("submit", "Submit separate batch jobs that gather and run one MPI program");
    const auto arguments = std::make_shared<SubmitArguments>();
    arguments->run.add_size_to(command);
    command.option("--group", "NAME", arguments->group, "The group's name (default: the program's)");
    command.option("--scheduler", "NAME", arguments->scheduler,
                   fmt::format("One of {} (default: the one on PATH)", submit::scheduler_names()));
    command.option("-o,--option", "OPTION", arguments->scheduler_options,
                   "Pass this to the scheduler's submit command; may be repeated");
    command.option("--submit-command", "TEMPLATE", arguments->submit_command,
                   "Submit each job with this shell command, in which {script} is the job script");
    command.flag("--wait", arguments->wait, "Show progress, and exit with the program's status");
    command.flag("--dry-run", arguments->dry_run, "Print the job script, and submit nothing");
    arguments->run.add_rest_to(command);
    arguments->server.add_to(command);
    command.examples({"rdv submit --jobs 8 -n 16 -o --time=2:00:00 --wait -- ./solver case.in",
                      "rdv submit --jobs 4:32 --last-call 120 -n 4 -o '-pe smp 4' -- ./worker",
                      "rdv submit --jobs 8 --submit-command 'nc run -r CORES/{ranks} -- {script}' -- ./solver"});
    command.action([arguments] { return submit_jobs(*arguments); });
}

} // namespace rdv::cli
