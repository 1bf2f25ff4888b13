// `rdv submit`.
#include <algorithm>
#include <csignal>
#include <filesystem>

#include <fmt/core.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/submit/arguments.h"
#include "cli/submit/checks.h"
#include "cli/submit/ending.h"
#include "cli/submit/script_file.h"
#include "cli/submit/server_file.h"
#include "cli/submit/site.h"
#include "cli/submit/supervisor_process.h"
#include "cli/submit/wait.h"
#include "host/installation.h"
#include "launcher/allocation/allocation.h"
#include "proto/policy.h"
#include "status/failure.h"
#include "status/submission.h"
#include "supervisor/job_script.h"
#include "supervisor/sizing.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

using submit::Recipe;
using submit::ServerFile;

constexpr std::size_t submission_id_bytes = 6;
constexpr std::chrono::seconds server_timeout{30};

ServerOptions server_of(const LaunchArguments& arguments) {
    return {arguments.uri, arguments.timeout};
}

/// For the questions that come before there is a server, when no loop has to go on.
SubprocessResult ask_scheduler(const batch::Command& command) {
    return batch::run_blocking(command, submit::delay::command_limit);
}

std::string_view detect_scheduler() {
    for (const auto* scheduler : batch::submit_schedulers()) {
        if (scheduler->is_available(ask_scheduler)) {
            return scheduler->name();
        }
    }
    throw std::runtime_error(fmt::format("found the commands of no scheduler ({}) on PATH; name one with --scheduler, "
                                         "or use --submit-command",
                                         batch::submit_scheduler_names()));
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

/// Adds what the command line does not say, and checks the whole.
Recipe checked_recipe(submit::Request request, const Recipe& of_script, const ServerFile& server) try {
    auto recipe = std::move(request.recipe);
    recipe.MergeFrom(of_script);
    checked_name(recipe.group(), "--group");
    if (recipe.scheduler().empty() && recipe.submit_command().empty()) {
        recipe.set_scheduler(std::string(detect_scheduler()));
    }
    read_environment(recipe);
    recipe.set_submission(to_hex(random_bytes(submission_id_bytes)));
    recipe.set_folder(std::filesystem::current_path());
    recipe.set_uri_file(server.path());
    recipe.set_autostart(server.may_autostart());
    recipe.set_port_range(environment("RDV_PORT_RANGE").value_or(""));
    recipe.set_rdv(own_program());
    submit::check_before_submitting(recipe, request.launchers, ask_scheduler);
    submit::fit_to_site(recipe, ask_scheduler);
    if (const auto advice = submit::advice_on_size(recipe); !advice.empty()) {
        tell_user(advice);
    }
    return recipe;
} catch (const std::invalid_argument& error) {
    throw UsageError(error.what());
}

/// How many jobs of a shape to submit: those of --add, or all.
std::uint32_t jobs_to_submit(const Recipe& shape, const LaunchArguments& arguments) {
    return arguments.submit.add.value_or(count_with_spares(shape));
}

int show_scripts(const Recipe& recipe, v1::Ledger ledger, const LaunchArguments& arguments) {
    for (std::uint32_t number = 0; number < submit::count_shapes(recipe); ++number) {
        const auto shape = submit::of_shape(recipe, number);
        for (auto jobs = jobs_to_submit(shape, arguments); jobs > 0;) {
            const auto next =
                submit::add_batch(ledger, submit::next_batch(shape, ledger, jobs, /*must_run_alone=*/false));
            const auto own = submit::of_batch(recipe, next);
            const auto request = submit::job_request(own, next.offset(), next.jobs(), submit::temporary_folder());
            const auto commands = submit::scheduler_of(shape)->submit_commands(request);
            tell_user(fmt::format("would hand this script to `{}`{}", batch::text_of(commands.front()),
                                  commands.size() > 1 ? fmt::format(" and {} more", commands.size() - 1) : ""));
            print(submit::job_script(own, request));
            jobs -= next.jobs() * submit::weight_of(next);
        }
    }
    return 0;
}

/// False if the name is in use.
bool create_submission(BlockingClient& client, const Recipe& recipe) {
    v1::Request request;
    auto& submission = *request.mutable_create_submission()->mutable_submission();
    submission.set_id(recipe.submission());
    submission.set_group(recipe.group());
    submission.set_scheduler(recipe.scheduler());
    submission.set_recipe(recipe.SerializeAsString());
    submission.set_held(recipe.held());
    submission.set_least_jobs(recipe.least_jobs());
    submission.set_members(submit::count_members(recipe));
    submission.set_slots_per_member(recipe.held() && !recipe.fills_hosts() ? recipe.ranks() : 0);
    auto reply = client.call(request);
    if (reply.error().code() == v1::Error::EXISTS && submit::end_if_deserted(client, recipe.group())) {
        reply = client.call(request);
    }
    return reply.error().code() != v1::Error::EXISTS && !expect_success(std::move(reply)).has_error();
}

void create_under_free_name(BlockingClient& client, Recipe& recipe, bool is_named) {
    const auto first = recipe.group();
    for (int number = 2; !create_submission(client, recipe); ++number) {
        if (is_named) {
            throw std::runtime_error(fmt::format("group {} is queued or runs already; use another name, or end it with "
                                                 "`rdv cancel {}`",
                                                 in_quotes(first), shell_words({first})));
        }
        recipe.set_group(fmt::format("{}-{}", first, number));
    }
}

/// Jobs that the scheduler has taken would wait for ever for the others, so a first submission is taken back whole.
void take_back(submit::Driver& driver, const std::string& reason) try {
    driver.supervisor().request_end(reason);
    submit::carry_out_end(driver, submit::brief_failures);
} catch (const std::runtime_error& error) {
    tell_user(error.what());
}

/// Returns the submission as it then is. If not all jobs were submitted it tells the user, and returns nothing.
std::optional<v1::Submission> submit_jobs(BlockingClient& client, const Recipe& recipe,
                                          const LaunchArguments& arguments) {
    submit::Driver driver(client, recipe.group(), recipe.submission(), submit::Supervisor::Turn::ignored);
    auto& supervisor = driver.supervisor();
    for (std::uint32_t shape = 0; shape < submit::count_shapes(recipe); ++shape) {
        const auto own = submit::of_shape(recipe, shape);
        const auto jobs = jobs_to_submit(own, arguments);
        // Unless the caps are known, those that fit might wait for ever for the others.
        const bool rest_will_fit = own.fits_caps() && own.most_replacements() >= recipe.jobs();
        supervisor.request_jobs(shape, jobs, arguments.submit.add ? jobs : rest_will_fit ? 1 : own.least_jobs());
    }
    int caught = 0;
    {
        const SignalWatch signals(client.loop(), {SIGINT, SIGTERM, SIGHUP}, [&](int signal) {
            caught = signal;
            client.interrupt();
        });
        while (!supervisor.has_no_requests() && caught == 0) {
            driver.step_or_throw();
        }
    }
    client.resume();
    if (caught == 0 && supervisor.request_failure().empty()) {
        // The next task is a look at the server, which now has the ids.
        driver.step_or_throw();
        if (!supervisor.view().submission.cancelled()) {
            return supervisor.view().submission;
        }
        // Whoever has cancelled it could not yet see these jobs.
        take_back(driver, "");
        throw std::runtime_error(fmt::format("group {} was cancelled meanwhile", in_quotes(recipe.group())));
    }
    const auto failure =
        caught != 0 ? "interrupted by " + signal_name(caught) : "cannot submit: " + supervisor.request_failure();
    // The cause comes first, since taking the jobs back may take long, and may fail too.
    tell_user(failure + (arguments.submit.add ? "" : "; taking back any job that the scheduler has"));
    if (!arguments.submit.add) {
        take_back(driver, failure);
    }
    if (caught != 0) {
        std::raise(caught);
    }
    return std::nullopt;
}

void announce(const Recipe& recipe, const v1::Submission& submission, bool needs_uri_option) {
    const auto command = [&](const std::string& name) {
        Words words{"rdv", name};
        if (needs_uri_option) {
            words.insert(words.end(), {"--uri", recipe.uri_file()});
        }
        if (recipe.group().starts_with('-')) {
            words.emplace_back("--");
        }
        words.push_back(recipe.group());
        return shell_words(words);
    };
    std::uint64_t jobs = 0;
    for (const auto& batch : submission.ledger().batches()) {
        jobs += batch.jobs();
    }
    tell_user(fmt::format("submitted {} as {}; `{}` shows them, and `{}` ends them", counted(jobs, "job"),
                          title_of(submission), command("status"),
                          command(recipe.held() && recipe.script().empty() ? "release" : "cancel")));
}

int conclude(const LaunchArguments& arguments, BlockingClient& client, const Recipe& recipe) {
    print(recipe.group() + "\n");
    const std::chrono::milliseconds timeout(server_of(arguments).timeout_ms());
    return arguments.submit.wait ? submit::wait_for_group(client, recipe, timeout) : 0;
}

/// The jobs of a group that a script submits must not take that script's group for their own.
void leave_own_allocation() {
    const auto inside = parse_variables(environ);
    auto outside = inside;
    launch::leave_allocation(outside);
    for (const auto& [name, value] : inside) {
        outside.contains(name) ? ::setenv(name.c_str(), outside[name].c_str(), /*replace=*/1)
                               : ::unsetenv(name.c_str());
    }
}

int submit_group(const LaunchArguments& typed) {
    leave_own_allocation();
    const auto scheduler = [&] {
        return typed.submit.submit_command ? ""
               : typed.submit.scheduler    ? *typed.submit.scheduler
                                           : std::string(detect_scheduler());
    };
    const auto with_script = submit::with_job_script(typed, scheduler, ask_scheduler);
    const auto& arguments = with_script.arguments;
    const ServerFile server(server_of(arguments));
    auto recipe = checked_recipe(submit::read_request(arguments, server_of(arguments).timeout_seconds()),
                                 with_script.recipe, server);
    submit::refuse_dropped_input(arguments.submit.is_job_script);
    if (arguments.submit.dry_run) {
        return show_scripts(recipe, {}, arguments);
    }
    server.arrange();
    BlockingClient client(server.path(), server_of(arguments).timeout_ms(server_timeout));
    recipe.set_autostart(server.lets_jobs_autostart(client.status(recipe.group())));
    create_under_free_name(client, recipe, arguments.group.has_value());
    const auto submission = submit_jobs(client, recipe, arguments);
    if (!submission) {
        return 1;
    }
    if (!Autostart::is_forbidden() && (recipe.autostart() || !recipe.scheduler().empty())) {
        submit::leave_resident_supervisor(recipe);
    }
    announce(recipe, *submission, server_of(arguments).has_uri_option());
    return conclude(arguments, client, recipe);
}

/// Throws if there is none, or if a further job of it could never get a place.
const v1::Submission& submission_with_room(const v1::Status& status, const std::string& group) {
    const auto* open = open_submission(status, group);
    const auto* newest = status.groups().empty() ? nullptr : &status.groups(0);
    const bool is_current = newest != nullptr && (open == nullptr || is_part_of(open->id(), *newest));
    if (is_current && has_ended(*newest)) {
        throw std::runtime_error(fmt::format("group {} has ended; submit it again", in_quotes(group)));
    }
    if (open == nullptr) {
        throw std::runtime_error(
            fmt::format("no group {} of `rdv submit` is queued, gathers or runs", in_quotes(group)));
    }
    if (open->recipe().empty()) {
        throw std::runtime_error(fmt::format(
            "the release of rdv that submitted group {} did not store how; submit it again", in_quotes(group)));
    }
    if (is_current && newest->state() == v1::GroupStatus::RUNNING && !has_use_for_late_jobs(newest->policy())) {
        throw std::runtime_error(
            fmt::format("group {} runs, and without --max-restarts it can take no further job", in_quotes(group)));
    }
    return *open;
}

int add_jobs(const LaunchArguments& arguments) {
    const auto group = checked_name(submit::group_to_add_to(arguments), "--group");
    BlockingClient client(server_of(arguments).uri(), server_of(arguments).timeout_ms(server_timeout));
    const auto status = expect_success(client.status(group)).status();
    const auto& before = submission_with_room(status, group);
    const auto recipe = submit::recipe_of(before);
    if (arguments.submit.dry_run) {
        return show_scripts(recipe, before.ledger(), arguments);
    }
    const auto after = submit_jobs(client, recipe, arguments);
    if (!after) {
        return 1;
    }
    tell_user(fmt::format("added {} as {}",
                          counted(std::uint64_t{arguments.submit.add.value_or(0)} * submit::count_shapes(recipe),
                                  recipe.counts_hosts() ? "host" : "job"),
                          title_of(*after, before.ledger().jobs())));
    return conclude(arguments, client, recipe);
}

} // namespace

void add_submit_command(CommandLine& rdv) {
    auto& command =
        rdv.subcommand("submit", "Ask the scheduler for hosts, and run a job script or an MPI program on them");
    const auto arguments = std::make_shared<LaunchArguments>();
    submit::add_arguments(command, *arguments);
    command.action([arguments] { return arguments->submit.add ? add_jobs(*arguments) : submit_group(*arguments); });
}

} // namespace rdv::cli
