#include "launcher/spawn/spawner.h"

#include <fmt/core.h>

#include "launcher/process/program.h"
#include "status/failure.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

std::filesystem::path within(const std::filesystem::path& base, const std::filesystem::path& folder) {
    return folder.empty() ? base : base / folder;
}

/// The `host` key is a list with commas, in which a name may have a number of slots after a colon.
void add_hosts(v1::App& app, std::string_view list) {
    for (auto host : split(list, ',')) {
        if (const auto colon = host.find(':'); colon == host.rfind(':')) {
            host = host.substr(0, colon);
        }
        if (host = trim(host); !host.empty()) {
            app.add_hosts(host == "localhost" || host == "127.0.0.1" ? host_name() : printable(host));
        }
    }
}

} // namespace

v1::Order Spawner::order_for(Rank rank, const wire::SpawnRequest& request) const {
    wire::Settings settings;
    if (!parent_.plan.has_order() || !settings.ParseFromString(parent_.plan.order().settings())) {
        settings.mutable_spawn()->set_descends_from_run(true);
        for (const auto& [name, value] : parent_.exported) {
            auto& variable = *settings.add_variables();
            variable.set_name(name);
            variable.set_value(value);
        }
    }
    const auto own_app = static_cast<int>(parent_.spec.app_of(rank));
    const auto inherited = own_app < settings.apps_size() ? settings.apps(own_app) : wire::Settings::App{};
    const auto job_folder = std::filesystem::current_path();
    const auto own_folder = within(job_folder, parent_.spec.apps.at(parent_.spec.app_of(rank)).folder);
    const auto environment = parent_.environment(rank);
    settings.clear_apps();
    settings.mutable_options()->set_tolerance(parent_.spec.options.tolerance());
    auto& spawn = *settings.mutable_spawn();
    *spawn.mutable_contact() = request.contact();
    spawn.set_parent_rank(rank);
    spawn.set_parent_folder(own_folder);
    spawn.set_job_folder(job_folder);

    v1::Order order;
    order.set_parent(link_.id());
    for (const auto& wish : request.apps()) {
        auto& shown = *order.add_apps();
        shown.set_program(program_label(wish.words(0)));
        shown.set_ranks(wish.ranks());
        add_hosts(shown, wish.hosts());

        auto& app = *settings.add_apps();
        *app.mutable_words() = wish.words();
        app.set_folder(within(own_folder, wish.folder()));
        app.set_path(wish.path());
        *app.mutable_variables() = inherited.variables();
        for (const auto& variable : wish.variables()) {
            // Open MPI passes on all its settings. Drop those that the launcher gave the parent, which hold only for
            // its host and step.
            const auto own = environment.find(variable.name());
            if (own == environment.end() || own->second != variable.value() || !own->first.starts_with("OMPI_MCA_")) {
                *app.add_variables() = variable;
            }
        }
    }
    order.set_settings(settings.SerializeAsString());
    return order;
}

void Spawner::spawn(Rank rank, const wire::SpawnRequest& request, const OnSpawned& done) {
    const auto is_incomplete = [](const auto& app) { return app.words().empty() || app.ranks() == 0; };
    auto what = fmt::format("rank {} on {} could not spawn", rank, host_name());
    v1::Request call;
    call.mutable_start_step()->set_group(parent_.group);
    try {
        if (request.apps().empty() || std::ranges::any_of(request.apps(), is_incomplete)) {
            throw std::invalid_argument(request.apps().empty()
                                            ? "the request cannot be read; PMI carries no argument with a newline"
                                            : "each program needs a name and at least one rank");
        }
        what += " " + in_quotes(program_label(request.apps(0).words(0)));
        *call.mutable_start_step()->mutable_order() = order_for(rank, request);
    } catch (const std::exception& error) {
        parent_.tell(fmt::format("{}: {}", what, error.what()));
        done(std::nullopt);
        return;
    }
    await(std::move(call), what, done);
}

void Spawner::await(v1::Request request, const std::string& what, const OnSpawned& done) {
    link_.lease().send(std::move(request), [this, what, done](const v1::Reply& reply) {
        const auto& step = reply.step();
        if (step.ready()) {
            done(step.id());
        } else if (reply.has_error() || step.has_failure()) {
            parent_.tell(
                fmt::format("{}: {}", what, reply.has_error() ? reply.error().message() : describe(step.failure())));
            done(std::nullopt);
        } else {
            v1::Request next;
            next.mutable_follow_step()->set_step_id(step.id());
            next.mutable_follow_step()->set_known_revision(step.revision());
            await(std::move(next), what, done);
        }
    });
}

} // namespace rdv::launch
