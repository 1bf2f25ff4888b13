#include "cli/mpiexec/order.h"

#include <algorithm>
#include <filesystem>

#include <unistd.h>

#include "cli/options/launcher_options.h"
#include "launcher/files/file_reader.h"
#include "launcher/process/program.h"
#include "launcher/step/step_options.h"
#include "support/command_line.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

void add_variables(google::protobuf::RepeatedPtrField<launch::wire::Variable>& list, const Variables& given) {
    for (const auto& [name, value] : given) {
        auto& variable = *list.Add();
        variable.set_name(name);
        variable.set_value(value);
    }
}

/// The folder by the name that the shell has for it. Its real path may be another on the step's hosts.
std::filesystem::path working_folder() {
    const std::filesystem::path named = environment("PWD").value_or("");
    std::error_code ignored;
    return named.is_absolute() && std::filesystem::equivalent(named, ".", ignored) ? named
                                                                                   : std::filesystem::current_path();
}

void add_apps(const LaunchArguments& arguments, const std::filesystem::path& here, StepOrder& step) {
    const auto& apps = arguments.mpiexec.apps;
    const auto own = parse_variables(environ);
    if (std::ranges::none_of(apps, [](const MpiexecApp& app) { return app.variables.only_these; })) {
        add_variables(*step.settings.mutable_variables(), own);
    }
    const auto& exports = arguments.launcher.step.exports();
    for (const auto& given : apps) {
        auto& shown = *step.order.add_apps();
        shown.set_program(launch::program_label(given.command.front()));
        shown.set_ranks(given.ranks);
        auto& app = *step.settings.add_apps();
        app.mutable_words()->Add(given.command.begin(), given.command.end());
        app.set_folder(given.folder.empty() ? here : here / given.folder);
        add_variables(*app.mutable_variables(), launch::exported(own, {exports.begin(), exports.end()}));
        add_variables(*app.mutable_variables(), launch::matching(own, given.variables.passed));
        add_variables(*app.mutable_variables(), given.variables.set);
    }
}

} // namespace

StepOrder make_order(const LaunchArguments& arguments) {
    StepOrder step;
    auto& options = *step.settings.mutable_options() = arguments.launcher.step;
    std::uint64_t ranks = 0;
    for (const auto& app : arguments.mpiexec.apps) {
        ranks += app.ranks;
    }
    if (const auto why = launch::why_ranks_are_too_few(options, ranks)) {
        throw UsageError(*why);
    }
    const auto here = working_folder();
    add_apps(arguments, here, step);
    for (auto& path : *options.mutable_stage()) {
        if (::access(path.c_str(), R_OK) != 0) {
            throw_errno("cannot stage " + in_quotes(path));
        }
        path = here / path;
    }
    for (auto& pattern : *options.mutable_collect()) {
        pattern = launch::pattern_in(here, pattern);
    }
    options.set_run_limit_ms(run_limit_ms());
    step.order.set_ranks_per_member(arguments.mpiexec.ranks_per_member);
    // A member that is filled with ranks has no CPUs left for their threads.
    step.order.set_spread(arguments.mpiexec.spread || options.cpus_per_rank() > 1);
    return step;
}

} // namespace rdv::cli
