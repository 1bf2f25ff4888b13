#include "launcher/step/step_spec.h"

#include <algorithm>

#include "batch/job.h"

namespace rdv::launch {
namespace {

/// These describe a job or its host, so each member keeps its own.
const auto variables_of_a_job =
    batch::followed_by(scheduler_variable_patterns(), {// GPUs.
                                                       "*_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK",
                                                       // The host.
                                                       "HOSTNAME", "HOST", "TMPDIR", "TMP", "XDG_RUNTIME_DIR",
                                                       "KRB5CCNAME", "RDV_INDEX", "RDV_SUBMISSION"});

void set_from(Variables& variables, const google::protobuf::RepeatedPtrField<wire::Variable>& given) {
    for (const auto& variable : given) {
        variables[variable.name()] = variable.value();
    }
}

Variables environment_for(const wire::Settings& settings, const Variables& job) {
    const bool is_own = settings.spawn().descends_from_run();
    auto variables = is_own ? job : Variables{};
    set_from(variables, settings.variables());
    if (is_own) {
        return variables;
    }
    for (const auto& [name, value] : matching(variables, variables_of_a_job)) {
        variables.erase(name);
    }
    variables.merge(matching(job, variables_of_a_job));
    return variables;
}

} // namespace

std::uint32_t StepSpec::app_of(Rank rank) const {
    return static_cast<std::uint32_t>(std::ranges::upper_bound(apps, rank, {}, &App::end) - apps.begin());
}

StepSpec spec_of(const v1::Plan& plan, const Options& options, const Variables& variables) {
    StepSpec spec{.options = options.step};
    if (!plan.has_order()) {
        spec.apps = {{.words = options.command, .variables = variables, .end = UINT32_MAX}};
        return spec;
    }
    wire::Settings settings;
    // An order that cannot be read gives a step without apps, which fails when it is to start.
    if (!settings.ParseFromString(plan.order().settings()) || settings.apps_size() != plan.order().apps_size() ||
        std::ranges::any_of(settings.apps(), [](const auto& app) { return app.words().empty(); })) {
        settings.clear_apps();
    }
    const auto common = environment_for(settings, variables);
    for (Rank end = 0; const auto& given : settings.apps()) {
        end += plan.order().apps(static_cast<int>(spec.apps.size())).ranks();
        auto& app = spec.apps.emplace_back(
            App{{given.words().begin(), given.words().end()}, common, given.folder(), end, given.path()});
        app.variables["PWD"] = app.folder;
        set_from(app.variables, given.variables());
    }
    spec.options.MergeFrom(settings.options());
    spec.caller = settings.caller_lease();
    if (plan.root() != 0) {
        spec.spawn = settings.spawn();
        spec.options = inherited_by_spawn(spec.options);
        spec.world = "spawn" + std::to_string(plan.sequence());
    }
    return spec;
}

} // namespace rdv::launch
