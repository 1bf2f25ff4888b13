// `rdv submit`.
#include <algorithm>
#include <filesystem>

#include <fmt/core.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/run_options.h"
#include "cli/submit/checks.h"
#include "cli/submit/server_file.h"
#include "cli/submit/shell.h"
#include "cli/submit/wait.h"
#include "proto/limits.h"
#include "support/installation.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

namespace fs = std::filesystem;
using submit::Recipe;
using submit::Registry;
using submit::ServerFile;
using submit::Submission;
using submit::Words;

constexpr std::size_t submission_id_bytes = 6;
constexpr std::uint32_t default_replacements_for_each_job = 2;
constexpr std::chrono::seconds patience_with_server{30};

struct SubmitArguments {
    ServerOptions server;
    RunOptions run{RunOptions::Command::submit};
    std::optional<std::string> group, scheduler, submit_command;
    Words scheduler_options;
    std::optional<std::int64_t> add, max_replacements;
    bool wait = false;
    bool dry_run = false;
};

/// Empty with --submit-command.
std::string_view choose_scheduler(const SubmitArguments& arguments) {
    if (arguments.submit_command) {
        if (arguments.scheduler || trim(*arguments.submit_command).empty()) {
            throw UsageError("--submit-command takes a command, and does not go with --scheduler");
        }
        if (!arguments.scheduler_options.empty() && arguments.submit_command->find("{options}") == std::string::npos) {
            throw UsageError("-o needs a place in --submit-command: write {options} there");
        }
        return "";
    }
    if (arguments.scheduler) {
        if (const auto* named = submit::find_scheduler(*arguments.scheduler)) {
            return named->name;
        }
        throw UsageError(fmt::format("--scheduler takes one of {}, not {}; --submit-command serves any other",
                                     submit::scheduler_names(), in_quotes(*arguments.scheduler)));
    }
    for (const auto& scheduler : submit::schedulers()) {
        if (submit::run_shell(std::string(scheduler.detect)).status == 0) {
            return scheduler.name;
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

std::string first_group_name(const SubmitArguments& arguments, const launch::Options& run) {
    const auto name = run.command.empty() ? "held" : printable(fs::path(run.command.front()).filename().string());
    return checked_name(arguments.group.value_or(name.empty() ? "program" : name), "--group");
}

void read_scheduler_options(const SubmitArguments& arguments, Recipe& recipe) {
    try {
        for (const auto& text : arguments.scheduler_options) {
            for (const auto& word : submit::split_words(text)) {
                recipe.add_scheduler_options(word);
            }
        }
    } catch (const std::invalid_argument& error) {
        throw UsageError(error.what());
    }
    recipe.set_scheduler(std::string(choose_scheduler(arguments)));
    recipe.set_submit_command(arguments.submit_command.value_or(""));
}

void read_environment(Recipe& recipe) {
    for (char** entry = environ; *entry != nullptr; ++entry) {
        const std::string text = *entry;
        if (text.starts_with("BASH_FUNC_")) {
            recipe.add_functions(text);
        } else {
            recipe.add_variable_names(text.substr(0, text.find('=')));
        }
    }
}

Recipe make_recipe(const SubmitArguments& arguments, const launch::Options& run, const ServerFile& server) {
    Recipe recipe;
    read_scheduler_options(arguments, recipe);
    read_environment(recipe);
    recipe.set_group(first_group_name(arguments, run));
    recipe.set_submission(to_hex(random_bytes(submission_id_bytes)));
    recipe.set_ranks(run.ranks);
    recipe.set_folder(fs::current_path());
    recipe.set_uri_file(server.path());
    recipe.set_autostart(server.autostart());
    recipe.set_port_range(environment("RDV_PORT_RANGE").value_or(""));
    recipe.set_rdv(own_program());
    recipe.set_held(run.policy.held());
    for (const auto& word : run_arguments(arguments)) {
        recipe.add_run_arguments(word);
    }
    recipe.set_least_jobs(run.min_jobs != 0 ? run.min_jobs : run.jobs);
    recipe.set_jobs(run.jobs);
    recipe.set_spares(run.policy.spares());
    recipe.set_most_replacements(static_cast<std::uint32_t>(
        arguments.max_replacements.value_or(default_replacements_for_each_job * (recipe.jobs() + recipe.spares()))));
    recipe.set_early_end_ms(arguments.run.policy().early_end(run.policy).count());
    return recipe;
}

void claim_group(Registry& registry, Recipe& recipe, bool is_named) {
    const auto first = recipe.group();
    for (int number = 2; !registry.claim(recipe.group()); ++number) {
        if (is_named) {
            throw std::runtime_error(fmt::format("group {} is queued or runs already; use another name, or end it with "
                                                 "`rdv cancel {}`",
                                                 in_quotes(first), submit::shell_words({first})));
        }
        recipe.set_group(fmt::format("{}-{}", first, number));
    }
}

Submission hand_to_scheduler(Registry& registry, Recipe& recipe, std::int64_t now_ms) {
    Submission submission{.id = recipe.submission(), .submitted_ms = now_ms, .scheduler = recipe.scheduler()};
    if (const auto refusal =
            submission.extend(recipe, recipe.jobs() + recipe.spares(), now_ms, submit::Variables::all)) {
        // Jobs that were accepted before this would wait for ever.
        registry.cancel(recipe.group(), submission.id, "not all its jobs could be submitted");
        static_cast<void>(submission.withdraw({}));
        throw std::runtime_error("cannot submit: " + *refusal);
    }
    return submission;
}

void announce(const Recipe& recipe, const Submission& submission, bool needs_uri_option) {
    const auto command = [&](const std::string& name) {
        Words words{"rdv", name};
        if (needs_uri_option) {
            words.insert(words.end(), {"--uri", recipe.uri_file()});
        }
        if (recipe.group().starts_with('-')) {
            words.emplace_back("--");
        }
        words.push_back(recipe.group());
        return submit::shell_words(words);
    };
    tell_user(fmt::format("submitted {} as {}; `{}` shows them, and `{}` ends them",
                          counted(recipe.submitted_jobs(), "job"), submission.describe(), command("status"),
                          command(recipe.held() ? "release" : "cancel")));
}

int show_script(const Recipe& recipe, std::uint32_t jobs) {
    const auto commands = submit::submit_commands(recipe, jobs);
    tell_user(fmt::format("would hand this script to `{}`{}", commands.front(),
                          commands.size() > 1 ? fmt::format(" and {} more", commands.size() - 1) : ""));
    print(submit::job_script(recipe, jobs));
    return 0;
}

int conclude(const SubmitArguments& arguments, Client& client, const Recipe& recipe, const Submission& submission) {
    print(recipe.group() + "\n");
    const std::chrono::milliseconds timeout(arguments.server.timeout_ms());
    return arguments.wait ? submit::wait_for_group(client, recipe, submission, timeout) : 0;
}

int submit_group(const SubmitArguments& arguments) {
    const auto run = arguments.run.checked();
    const ServerFile server(arguments.server);
    auto recipe = make_recipe(arguments, run, server);
    submit::check_before_submitting(recipe, run);
    if (arguments.dry_run) {
        return show_script(recipe, recipe.jobs() + recipe.spares());
    }
    server.arrange();
    Client client(server.path(), arguments.server.timeout_ms(patience_with_server));
    Registry registry(client);
    claim_group(registry, recipe, arguments.group.has_value());
    const auto now_ms = expect_success(client.status(recipe.group())).status().now_ms();
    const auto submission = hand_to_scheduler(registry, recipe, now_ms);
    announce(recipe, submission, arguments.server.has_uri_option());
    registry.record(recipe, submission);
    registry.unlock(recipe.group());
    return conclude(arguments, client, recipe, submission);
}

/// Throws if a further job of the submission could never get a place.
void check_room(const std::string& group, const Submission& submission, const v1::Status& status) {
    if (status.groups().empty() || !submit::is_part_of(submission.id, status.groups(0))) {
        return;
    }
    const auto& now = status.groups(0);
    if (submit::has_ended(now)) {
        throw std::runtime_error(fmt::format("group {} has ended; submit it again", in_quotes(group)));
    }
    if (now.state() == v1::GroupStatus::RUNNING && !now.policy().held() && now.policy().max_restarts() == 0) {
        throw std::runtime_error(
            fmt::format("group {} runs, and without --max-restarts it can take no further job", in_quotes(group)));
    }
}

int add_jobs(const SubmitArguments& arguments, std::uint32_t jobs) {
    if (!arguments.group || !arguments.run.is_empty() || arguments.scheduler || arguments.submit_command ||
        !arguments.scheduler_options.empty() || arguments.max_replacements) {
        throw UsageError("--add submits more jobs like a group's first ones, so it takes --group NAME and none of the "
                         "options that describe them");
    }
    const auto& group = checked_name(*arguments.group, "--group");
    Client client(submit::server_with_records(arguments.server), arguments.server.timeout_ms(patience_with_server));
    Registry registry(client);
    for (const auto limit = std::chrono::steady_clock::now() + patience_with_server; !registry.lock(group);) {
        if (std::chrono::steady_clock::now() > limit) {
            throw std::runtime_error(
                fmt::format("another process is submitting jobs for group {}; try again later", in_quotes(group)));
        }
        client.pause();
    }
    auto recipe = registry.recipe(group);
    auto submission = registry.recorded(group);
    if (!recipe || !submission || recipe->submission() != submission->id) {
        throw std::runtime_error(
            fmt::format("no group {} of `rdv submit` is queued, gathers or runs", in_quotes(group)));
    }
    const auto status = expect_success(client.status(group)).status();
    check_room(group, *submission, status);
    if (arguments.dry_run) {
        return show_script(*recipe, jobs);
    }
    const auto known = submission->scheduler_ids.size();
    const auto refusal = submission->extend(*recipe, jobs, status.now_ms(), submit::Variables::all);
    registry.record(*recipe, *submission);
    registry.unlock(group);
    if (refusal) {
        throw std::runtime_error("cannot submit: " + *refusal);
    }
    tell_user(fmt::format("added {} as {}", counted(jobs, "job"), submission->describe(known)));
    return conclude(arguments, client, *recipe, *submission);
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
    command.number("--add", "K", arguments->add, 1, limits::group_jobs,
                   "Submit K more jobs for the group named by --group");
    command.number("--max-replacements", "N", arguments->max_replacements, 0, limits::group_jobs,
                   "Replace at most N jobs for each start of the program (default: twice as many as are submitted)");
    command.flag("--wait", arguments->wait, "Show progress, and exit with the program's status");
    command.flag("--dry-run", arguments->dry_run, "Print the job script, and submit nothing");
    arguments->run.add_rest_to(command);
    arguments->server.add_to(command);
    command.examples({"rdv submit --jobs 8 -n 16 -o --time=2:00:00 --wait -- ./solver case.in",
                      "rdv submit --jobs 8 -o --time=4:00:00 --max-restarts 60 --warn TERM@10m --need 30m -- ./solver",
                      "rdv submit --jobs 8 -n 16 --hold -- ./Allrun",
                      "rdv submit --jobs 4:32 --last-call 120 -n 4 -o '-pe smp 4' -- ./worker",
                      "rdv submit --jobs 8 --submit-command 'nc run -r CORES/{ranks} -- {script}' -- ./solver"});
    command.action([arguments] {
        return arguments->add ? add_jobs(*arguments, static_cast<std::uint32_t>(*arguments->add))
                              : submit_group(*arguments);
    });
}

} // namespace rdv::cli
