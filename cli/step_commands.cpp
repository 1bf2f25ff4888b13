// `rdv mpiexec` and `rdv release`, which act on a held group.
#include <filesystem>

#include <fmt/core.h>
#include <unistd.h>

#include "cli/client.h"
#include "cli/command.h"
#include "cli/mpiexec/arguments.h"
#include "cli/mpiexec/step_client.h"
#include "cli/run_options.h"
#include "cli/submit/registry.h"
#include "launcher/files/file_reader.h"
#include "launcher/process/program.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

constexpr auto mpiexec_summary = "Start a program on the hosts of a held group, as mpirun would";

std::string mpiexec_help() {
    return fmt::format("{}\nUsage: rdv mpiexec [OPTIONS] PROGRAM [ARG...] [: [OPTIONS] PROGRAM [ARG...]]...\n\n"
                       "Options:\n{}\nExamples:\n"
                       "  rdv mpiexec --group ocean -n 64 ./solver case.in\n"
                       "  rdv mpiexec --group ocean -n 1 ./master : -n 63 ./worker\n",
                       mpiexec_summary, mpiexec_options_help());
}

void add_variables(google::protobuf::RepeatedPtrField<launch::wire::Variable>& list, const launch::Variables& given) {
    for (const auto& [name, value] : given) {
        auto& variable = *list.Add();
        variable.set_name(name);
        variable.set_value(value);
    }
}

void add_apps(launch::CallerOptions& options, const std::vector<MpiexecApp>& apps) {
    const auto own = launch::parse_variables(environ);
    // Hosts that share files under the same names need not agree on where those names lead.
    const std::filesystem::path named = environment("PWD").value_or("");
    std::error_code ignored;
    const auto here = named.is_absolute() && std::filesystem::equivalent(named, ".", ignored)
                          ? named
                          : std::filesystem::current_path();
    if (std::ranges::none_of(apps, [](const MpiexecApp& app) { return app.variables.only_these; })) {
        add_variables(*options.settings.mutable_variables(), own);
    }
    for (const auto& given : apps) {
        auto& shown = *options.order.add_apps();
        shown.set_program(launch::program_label(given.command.front()));
        shown.set_ranks(given.ranks);
        auto& app = *options.settings.add_apps();
        app.mutable_words()->Add(given.command.begin(), given.command.end());
        app.set_folder(given.folder.empty() ? here : here / given.folder);
        add_variables(*app.mutable_variables(), launch::matching(own, given.variables.passed));
        add_variables(*app.mutable_variables(), given.variables.set);
    }
    options.settings.set_folder(here);
}

void add_rank_options(launch::CallerOptions& options, const MpiexecArguments& arguments) {
    std::uint64_t ranks = 0;
    for (const auto& app : arguments.apps) {
        ranks += app.ranks;
    }
    const auto given = arguments.rank_arguments.checked(ranks);
    options.forwards_stdin = given.stdin_rank.has_value();
    options.settings.set_stdin_rank(given.stdin_rank.value_or(0));
    options.settings.set_output_from(given.output_from.text());
    options.settings.set_label_host(given.label_host);
    options.settings.set_start_stopped(given.start_stopped);
}

launch::CallerOptions checked_order(const MpiexecArguments& arguments, const ServerOptions& server) {
    const auto group = arguments.group ? arguments.group : environment("RDV_GROUP");
    if (!group) {
        throw UsageError("name the held group with --group or RDV_GROUP; `rdv status` lists the groups");
    }
    launch::CallerOptions options{.group = checked_name(*group, "--group"), .timeout_ms = server.timeout_ms()};
    add_apps(options, arguments.apps);
    add_rank_options(options, arguments);
    options.order.set_ranks_per_member(arguments.ranks_per_member);
    // A member that is filled with ranks has no CPUs left for their threads.
    options.order.set_spread(arguments.spread || arguments.cpus_per_rank > 1U);
    options.settings.set_label(arguments.label);
    for (const auto& path : arguments.stage) {
        if (::access(path.c_str(), R_OK) != 0) {
            throw_errno("cannot stage " + in_quotes(path));
        }
        options.settings.add_stage(std::filesystem::path(options.settings.folder()) / path);
    }
    for (const auto& pattern : arguments.collect) {
        options.settings.add_collect(launch::pattern_in(options.settings.folder(), pattern));
    }
    if (arguments.grace) {
        options.settings.set_grace_ms(
            static_cast<std::uint64_t>(checked_duration(*arguments.grace, "--grace").count()));
    }
    if (const auto limit = mpiexec_time_limit()) {
        options.settings.set_run_limit_ms(static_cast<std::uint64_t>(limit->count()));
    }
    options.settings.set_bind_to(arguments.bind_to.value_or(""));
    options.settings.set_cpus_per_rank(arguments.cpus_per_rank.value_or(0));
    options.settings.set_report_bindings(arguments.report_bindings);
    options.uri = server.uri();
    options.expects_next_group = [uri = options.uri, name = options.group, is_bounded = arguments.timeout.has_value()] {
        Client client(uri, std::chrono::milliseconds(patience_for_queries).count());
        return is_bounded || submit::Registry(client).queued(name, expect_success(client.status(name)).status());
    };
    return options;
}

int mpiexec(const std::vector<std::string>& words) {
    const auto arguments = parse_mpiexec_arguments(words);
    if (arguments.action != MpiexecArguments::Action::run) {
        print(arguments.action == MpiexecArguments::Action::help ? mpiexec_help() : "mpiexec (rdv) " RDV_VERSION "\n");
        return 0;
    }
    return launch::call_step(checked_order(arguments, ServerOptions(arguments.uri, arguments.timeout)));
}

void add_release(CommandLine& rdv) {
    auto& command = rdv.subcommand("release", "Let the hosts of a held group go, once its steps are over");
    const auto server = std::make_shared<ServerOptions>();
    const auto group = std::make_shared<std::string>();
    command.option("GROUP", "", *group, "The held group", CommandLine::Need::required);
    server->add_to(command);
    command.examples({"rdv release ocean"});
    command.action([server, group] {
        v1::Request request;
        request.mutable_release_group()->set_name(checked_name(*group, "GROUP"));
        Client client(server->uri(), server->timeout_ms(patience_for_queries));
        if (const auto queued = submit::Registry(client).withdraw_queued_hold(*group)) {
            tell_user(fmt::format("none of its jobs had come; cancelled {}", queued->describe()));
        } else {
            expect_success(client.call(std::move(request)));
        }
        return 0;
    });
}

} // namespace

void add_step_commands(CommandLine& rdv) {
    rdv.foreign_subcommand("mpiexec", mpiexec_summary, mpiexec);
    add_release(rdv);
}

} // namespace rdv::cli
