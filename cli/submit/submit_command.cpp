// `rdv submit`.
#include <algorithm>
#include <filesystem>

#include <fmt/core.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/run_options.h"
#include "cli/submit/checks.h"
#include "cli/submit/server_file.h"
#include "cli/submit/shapes.h"
#include "cli/submit/shell.h"
#include "cli/submit/wait.h"
#include "host/installation.h"
#include "proto/limits.h"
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
    Words scheduler_options, shapes;
    std::optional<std::int64_t> add, max_replacements, nodes;
    bool exclusive = false;
    bool wait = false;
    bool dry_run = false;
};

/// The jobs of one shape.
struct Batch {
    /// What only these have.
    Recipe recipe;
    launch::Options run;
};

/// Empty with --submit-command.
std::string_view choose_scheduler(const SubmitArguments& arguments, bool has_options) {
    if (arguments.submit_command) {
        if (arguments.scheduler || trim(*arguments.submit_command).empty()) {
            throw UsageError("--submit-command takes a command, and does not go with --scheduler");
        }
        if (has_options && arguments.submit_command->find("{options}") == std::string::npos) {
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

std::string first_group_name(const SubmitArguments& arguments, const launch::Options& run) {
    const auto name = run.command.empty() ? "held" : printable(fs::path(run.command.front()).filename().string());
    return checked_name(arguments.group.value_or(name.empty() ? "program" : name), "--group");
}

void add_scheduler_options(const Words& texts, Recipe& recipe) {
    for (const auto& text : texts) {
        for (const auto& word : submit::split_words(text)) {
            recipe.add_scheduler_options(word);
        }
    }
}

/// `options` count members.
Batch make_batch(const SubmitArguments& arguments, const RunOptions& options,
                 std::pair<std::int64_t, std::int64_t> jobs, std::int64_t nodes) {
    Batch batch{.run = options.checked()};
    auto& recipe = batch.recipe;
    if (const auto seconds = arguments.server.timeout_seconds()) {
        recipe.add_run_arguments("--timeout=" + *seconds);
    }
    for (const auto& word : options.words()) {
        recipe.add_run_arguments(word);
    }
    recipe.set_least_jobs(static_cast<std::uint32_t>(jobs.first));
    recipe.set_jobs(static_cast<std::uint32_t>(jobs.second));
    recipe.set_nodes(static_cast<std::uint32_t>(nodes));
    recipe.set_ranks(batch.run.slots);
    recipe.set_cpus_per_rank(batch.run.binding.cpus_per_rank);
    return batch;
}

std::vector<Batch> batches_of_shapes(const SubmitArguments& arguments) {
    if (arguments.run.has_jobs()) {
        throw UsageError("--jobs goes inside each --shape, as in --shape '--jobs 8 -n 16'");
    }
    std::vector<submit::Shape> shapes;
    std::int64_t members = 0;
    std::int64_t one_of_each = 0;
    std::uint64_t ranks = 0;
    for (const auto& text : arguments.shapes) {
        auto& shape = shapes.emplace_back(submit::parse_shape(text));
        const auto nodes = shape.nodes.emplace(shape.nodes.value_or(arguments.nodes.value_or(1)));
        members += shape.jobs * nodes;
        one_of_each += nodes;
        ranks += static_cast<std::uint64_t>(shape.jobs * nodes * shape.ranks.value_or(arguments.run.ranks()));
    }
    auto common = arguments.run;
    common.count_members(members, members, one_of_each);
    std::vector<Batch> batches;
    for (const auto& shape : shapes) {
        batches.push_back(
            make_batch(arguments, common.shaped(shape, ranks), {shape.jobs, shape.jobs}, shape.nodes.value_or(1)));
        batches.back().recipe.set_shape(static_cast<std::uint32_t>(batches.size()));
        add_scheduler_options(shape.scheduler_options, batches.back().recipe);
    }
    return batches;
}

std::vector<Batch> read_batches(const SubmitArguments& arguments) {
    if (!arguments.shapes.empty()) {
        return batches_of_shapes(arguments);
    }
    auto options = arguments.run;
    const auto jobs = options.job_range();
    const auto nodes = arguments.nodes.value_or(1);
    options.count_members(jobs.first * nodes, jobs.second * nodes, nodes);
    return {make_batch(arguments, options, jobs, nodes)};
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

Recipe make_recipe(const SubmitArguments& arguments, const std::vector<Batch>& batches, const ServerFile& server) {
    const auto& run = batches.front().run;
    auto recipe = arguments.shapes.empty() ? batches.front().recipe : Recipe{};
    add_scheduler_options(arguments.scheduler_options, recipe);
    bool has_options = !recipe.scheduler_options().empty();
    for (std::size_t shape = 0; shape < arguments.shapes.size(); ++shape) {
        const auto& own = *recipe.add_shapes() = batches[shape].recipe;
        recipe.set_jobs(recipe.jobs() + own.jobs());
        has_options |= !own.scheduler_options().empty();
    }
    recipe.set_scheduler(std::string(choose_scheduler(arguments, has_options)));
    recipe.set_submit_command(arguments.submit_command.value_or(""));
    recipe.set_exclusive(arguments.exclusive);
    read_environment(recipe);
    recipe.set_group(first_group_name(arguments, run));
    recipe.set_submission(to_hex(random_bytes(submission_id_bytes)));
    recipe.set_folder(fs::current_path());
    recipe.set_uri_file(server.path());
    recipe.set_autostart(server.autostart());
    recipe.set_port_range(environment("RDV_PORT_RANGE").value_or(""));
    recipe.set_rdv(own_program());
    recipe.set_held(run.policy.held());
    recipe.set_spares(static_cast<std::uint32_t>(arguments.run.policy().spares()));
    const auto submitted = recipe.jobs() + recipe.spares() * static_cast<std::uint32_t>(batches.size());
    recipe.set_most_replacements(
        static_cast<std::uint32_t>(arguments.max_replacements.value_or(default_replacements_for_each_job * submitted)));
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

Recipe checked_recipe(const SubmitArguments& arguments, const ServerFile& server) try {
    const auto batches = read_batches(arguments);
    auto recipe = make_recipe(arguments, batches, server);
    for (int shape = 0; const auto& batch : batches) {
        submit::check_before_submitting(submit::of_shape(recipe, shape++), batch.run);
    }
    if (const auto scheduler = submit::scheduler_of(recipe); !scheduler.ask_largest_array.empty()) {
        const auto limits = submit::run_shell(std::string(scheduler.ask_largest_array));
        recipe.set_largest_array(submit::largest_array(scheduler, limits.output));
    }
    return recipe;
} catch (const std::invalid_argument& error) {
    throw UsageError(error.what());
}

int conclude(const SubmitArguments& arguments, Client& client, const Recipe& recipe, const Submission& submission) {
    print(recipe.group() + "\n");
    const std::chrono::milliseconds timeout(arguments.server.timeout_ms());
    return arguments.wait ? submit::wait_for_group(client, recipe, submission, timeout) : 0;
}

int submit_group(const SubmitArguments& arguments) {
    const ServerFile server(arguments.server);
    auto recipe = checked_recipe(arguments, server);
    if (arguments.dry_run) {
        return show_scripts(recipe);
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
        !arguments.scheduler_options.empty() || arguments.max_replacements || arguments.nodes || arguments.exclusive ||
        !arguments.shapes.empty()) {
        throw UsageError("--add submits more jobs like a group's first ones, so it takes --group NAME and none of the "
                         "options that describe them");
    }
    const auto group = checked_name(*arguments.group, "--group");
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
    const auto arguments = std::make_shared<SubmitArguments>();
    arguments->run.add_size_to(command);
    command.number("--nodes-per-job", "K", arguments->nodes, 1, submit::most_nodes_per_job,
                   "Give each job K nodes, with -n ranks on each (default: 1)");
    command.option(
        "--shape", "WORDS", arguments->shapes,
        "One kind of job, by its own --jobs, -n, --nodes-per-job, --cpus-per-rank, -o and -- PROGRAM; may be repeated");
    command.flag("--exclusive", arguments->exclusive, "Ask for whole hosts, so that no two jobs share one");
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
                      "rdv submit --shape '--jobs 1 -o --mem=500G -- ./master' --shape '--jobs 8 -n 16 -- ./worker'",
                      "rdv submit --jobs 8 -n 16 --hold -- ./Allrun",
                      "rdv submit --jobs 4:32 --last-call 120 -n 4 -o '-pe smp 4' -- ./worker",
                      "rdv submit --jobs 8 --submit-command 'nc run -r CORES/{ranks} -- {script}' -- ./solver"});
    command.action([arguments] {
        return arguments->add ? add_jobs(*arguments, static_cast<std::uint32_t>(*arguments->add))
                              : submit_group(*arguments);
    });
}

} // namespace rdv::cli
