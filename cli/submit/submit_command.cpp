// `rdv submit`.
#include <algorithm>
#include <filesystem>

#include <fmt/core.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/submit/arguments.h"
#include "cli/submit/checks.h"
#include "cli/submit/server_file.h"
#include "cli/submit/shapes.h"
#include "cli/submit/shell.h"
#include "cli/submit/wait.h"
#include "host/installation.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

namespace fs = std::filesystem;
using submit::Recipe;
using submit::Registry;
using submit::ServerFile;
using submit::Submission;

constexpr std::size_t submission_id_bytes = 6;
constexpr std::chrono::seconds patience_with_server{30};

ServerOptions server_of(const LaunchArguments& arguments) {
    return {arguments.uri, arguments.timeout};
}

std::string_view detect_scheduler() {
    for (const auto& scheduler : submit::schedulers()) {
        if (submit::run_shell(std::string(scheduler.detect)).status == 0) {
            return scheduler.name;
        }
    }
    throw std::runtime_error(fmt::format("found the commands of no scheduler ({}) on PATH; name one with --scheduler, "
                                         "or use --submit-command",
                                         submit::scheduler_names()));
}

void read_environment(Recipe& recipe) {
    const auto threads = parse_integer(environment("OMP_NUM_THREADS").value_or("")).value_or(0);
    recipe.set_threads(static_cast<std::uint32_t>(std::clamp<std::int64_t>(threads, 0, UINT32_MAX)));
    for (char** entry = environ; *entry != nullptr; ++entry) {
        const std::string text = *entry;
        if (text.starts_with("BASH_FUNC_")) {
            recipe.add_functions(text);
        } else {
            recipe.add_variable_names(text.substr(0, text.find('=')));
        }
    }
}

/// Adds what the command line does not say.
void complete_recipe(Recipe& recipe, const ServerFile& server) {
    if (recipe.scheduler().empty() && recipe.submit_command().empty()) {
        recipe.set_scheduler(std::string(detect_scheduler()));
    }
    read_environment(recipe);
    recipe.set_submission(to_hex(random_bytes(submission_id_bytes)));
    recipe.set_folder(fs::current_path());
    recipe.set_uri_file(server.path());
    recipe.set_autostart(server.autostart());
    recipe.set_port_range(environment("RDV_PORT_RANGE").value_or(""));
    recipe.set_rdv(own_program());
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

/// How many jobs of a shape to submit: those of --add, or all.
std::uint32_t jobs_to_submit(const Recipe& shape, std::optional<std::uint32_t> added) {
    return added.value_or(shape.jobs() + shape.spares());
}

std::optional<std::string> submit_each_shape(Submission& submission, Recipe& recipe, std::int64_t now_ms,
                                             std::optional<std::uint32_t> added = {}) {
    std::optional<std::string> refusal;
    for (int shape = 0; !refusal && shape < submit::count_shapes(recipe); ++shape) {
        const auto jobs = jobs_to_submit(submit::of_shape(recipe, shape), added);
        refusal = submission.extend(recipe, shape, jobs, now_ms, submit::Variables::all);
    }
    return refusal;
}

Submission hand_to_scheduler(Registry& registry, Recipe& recipe, std::int64_t now_ms) {
    Submission submission{.id = recipe.submission(), .submitted_ms = now_ms, .scheduler = recipe.scheduler()};
    if (const auto refusal = submit_each_shape(submission, recipe, now_ms)) {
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

void show_script(const Recipe& recipe, std::uint32_t jobs) {
    const auto commands = submit::submit_commands(recipe, jobs);
    tell_user(fmt::format("would hand this script to `{}`{}", commands.front(),
                          commands.size() > 1 ? fmt::format(" and {} more", commands.size() - 1) : ""));
    print(submit::job_script(recipe, jobs));
}

int show_scripts(Recipe recipe, std::optional<std::uint32_t> added = {}) {
    for (int number = 0; number < submit::count_shapes(recipe); ++number) {
        const auto shape = submit::of_shape(recipe, number);
        for (const auto size : submit::array_sizes(shape, jobs_to_submit(shape, added))) {
            show_script(submit::of_shape(recipe, number), size);
            recipe.set_submitted_jobs(recipe.submitted_jobs() + size);
        }
    }
    return 0;
}

Recipe checked_recipe(submit::JobRequest request, const ServerFile& server) try {
    auto recipe = std::move(request.recipe);
    checked_name(recipe.group(), "--group");
    complete_recipe(recipe, server);
    for (int shape = 0; const auto& launcher : request.launchers) {
        submit::check_before_submitting(submit::of_shape(recipe, shape++), launcher);
    }
    if (const auto scheduler = submit::scheduler_of(recipe); !scheduler.ask_largest_array.empty()) {
        const auto limits = submit::run_shell(std::string(scheduler.ask_largest_array));
        recipe.set_largest_array(submit::largest_array(scheduler, limits.output));
    }
    return recipe;
} catch (const std::invalid_argument& error) {
    throw UsageError(error.what());
}

int conclude(const LaunchArguments& arguments, Client& client, const Recipe& recipe, const Submission& submission) {
    print(recipe.group() + "\n");
    const std::chrono::milliseconds timeout(server_of(arguments).timeout_ms());
    return arguments.submit.wait ? submit::wait_for_group(client, recipe, submission, timeout) : 0;
}

int submit_group(const LaunchArguments& arguments) {
    const ServerFile server(server_of(arguments));
    auto recipe = checked_recipe(submit::read_request(arguments, server_of(arguments).timeout_seconds()), server);
    if (arguments.submit.dry_run) {
        return show_scripts(recipe);
    }
    server.arrange();
    Client client(server.path(), server_of(arguments).timeout_ms(patience_with_server));
    Registry registry(client);
    claim_group(registry, recipe, arguments.group.has_value());
    const auto now_ms = expect_success(client.status(recipe.group())).status().now_ms();
    const auto submission = hand_to_scheduler(registry, recipe, now_ms);
    announce(recipe, submission, server_of(arguments).has_uri_option());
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

int add_jobs(const LaunchArguments& arguments, std::uint32_t jobs) {
    const auto group = checked_name(submit::group_to_add_to(arguments), "--group");
    Client client(submit::server_with_records(server_of(arguments)),
                  server_of(arguments).timeout_ms(patience_with_server));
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
    if (arguments.submit.dry_run) {
        return show_scripts(*recipe, jobs);
    }
    const auto known = submission->scheduler_ids.size();
    const auto before = recipe->submitted_jobs();
    const auto refusal = submit_each_shape(*submission, *recipe, status.now_ms(), jobs);
    registry.record(*recipe, *submission);
    registry.unlock(group);
    if (refusal) {
        throw std::runtime_error("cannot submit: " + *refusal);
    }
    tell_user(
        fmt::format("added {} as {}", counted(recipe->submitted_jobs() - before, "job"), submission->describe(known)));
    return conclude(arguments, client, *recipe, *submission);
}

} // namespace

void add_submit_command(CommandLine& rdv) {
    auto& command = rdv.subcommand("submit", "Submit separate batch jobs that gather and run one MPI program");
    const auto arguments = std::make_shared<LaunchArguments>();
    submit::add_arguments(command, *arguments);
    command.action([arguments] {
        return arguments->submit.add ? add_jobs(*arguments, *arguments->submit.add) : submit_group(*arguments);
    });
}

} // namespace rdv::cli
