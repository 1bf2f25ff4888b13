#include "launcher/step/step_spec.h"

#include <algorithm>

#include "launcher/allocation/allocation.h"

namespace rdv::launch {
namespace {

/// All hosts wait for the command of --until.
constexpr std::chrono::milliseconds check_time_limit = std::chrono::minutes(10);

/// These describe a job or its host, so each member keeps its own.
const auto variables_of_a_job = batch::followed_by(
    batch::followed_by(scheduler_variable_patterns(), device_variables()),
    {"HOSTNAME", "HOST", "TMPDIR", "TMP", "XDG_RUNTIME_DIR", "KRB5CCNAME", "RDV_INDEX", "RDV_SUBMISSION"});

Variables environment_for(const wire::Settings& settings, const Variables& job, const std::filesystem::path& scratch) {
    const bool is_own = settings.spawn().descends_from_run();
    auto callers = is_own ? job : Variables{};
    set_from(callers, settings.variables());
    if (is_own) {
        return callers;
    }
    auto variables = without(callers, variables_of_a_job);
    variables.merge(matching(job, variables_of_a_job));
    carry_allocation(variables, callers, scratch);
    return variables;
}

} // namespace

std::uint32_t StepSpec::app_of(Rank rank) const {
    return static_cast<std::uint32_t>(std::ranges::upper_bound(apps, rank, {}, &App::end) - apps.begin());
}

StepSpec spec_of(const v1::Plan& plan, const Options& options, const Variables& variables,
                 const std::filesystem::path& scratch) {
    StepSpec spec{.kind = plan.order().kind(), .options = options.step};
    if (spec.is_command()) {
        // The job's defaults are meant for ranks.
        spec.options = {};
        spec.options.set_grace_ms(options.policy.grace_ms());
    }
    if (spec.kind == v1::CHECK) {
        spec.options.set_no_stdin(true);
        spec.options.set_run_limit_ms(check_time_limit.count());
        spec.apps = {{{"/bin/sh", "-c", options.policy.until()}, variables, options.job_script.folder(), UINT32_MAX}};
        return spec;
    }
    // Below a script and its remote shells run the ranks of an MPI's own launcher.
    if (spec.is_command() && options.has_script()) {
        spec.options.set_stall_ms(options.step.stall_ms());
        *spec.options.mutable_progress() = options.step.progress();
    }
    if (!plan.has_order() || spec.kind == v1::SCRIPT) {
        spec.apps = {{options.command, variables, options.job_script.folder(), UINT32_MAX}};
        return spec;
    }
    wire::Settings settings;
    // An order that cannot be read gives a step without apps, which fails when it is to start.
    if (!settings.ParseFromString(plan.order().settings()) || settings.apps_size() != plan.order().apps_size() ||
        std::ranges::any_of(settings.apps(), [](const auto& app) { return app.words().empty(); })) {
        settings.clear_apps();
    }
    const auto common = environment_for(settings, variables, scratch);
    for (Rank end = 0; const auto& given : settings.apps()) {
        end += plan.order().apps(static_cast<int>(spec.apps.size())).ranks();
        auto& app = spec.apps.emplace_back(
            App{{given.words().begin(), given.words().end()}, common, given.folder(), end, given.path()});
        app.variables["PWD"] = app.folder;
        set_from(app.variables, given.variables());
    }
    spec.options.MergeFrom(settings.options());
    spec.caller = settings.caller_lease();
    spec.inheritance = settings.inheritance();
    if (plan.root() != 0) {
        spec.spawn = settings.spawn();
        spec.options = inherited_by_spawn(spec.options);
        spec.world = "spawn" + std::to_string(plan.sequence());
    }
    return spec;
}

} // namespace rdv::launch
