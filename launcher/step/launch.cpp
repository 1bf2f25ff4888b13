#include "launcher/step/launch.h"

#include "launcher/placement/resources.h"
#include "launcher/pmi/mpich_segments.h"
#include "launcher/process/program.h"
#include "launcher/spawn/children.h"

namespace rdv::launch {

Launch::Launch(NodeContext& node, StepSpec& spec, const v1::Assignment& assignment, StepLink& link, Sandbox& sandbox,
               Ranks& ranks, Handlers handlers)
    : node_(node), options_(node.options), spec_(spec), assignment_(assignment), link_(link), sandbox_(sandbox),
      ranks_(ranks), handlers_(std::move(handlers)), worker_(node.loop), pmix_variables_(link.ranks()) {}

void Launch::begin() {
    setup_.emplace(node_, spec_, link_, sandbox_, [this](const Shared& shared) { find_programs(shared); });
}

const wire::Contact& Launch::contact() const {
    return spec_.spawn ? spec_.spawn->contact() : wire::Contact::default_instance();
}

Variables Launch::environment_of(Rank rank, const Variables& pmix) {
    setting_.inherited = spec_.apps.at(spec_.app_of(link_.first_rank() + rank)).variables;
    if (spec_.is_command()) {
        auto variables = without_launcher(setting_.inherited);
        add_group(variables, setting_);
        return variables;
    }
    return rank_environment(setting_, rank, contact_variables(contact(), pmix));
}

void Launch::find_programs(const Shared& shared) {
    const auto& ambiguous = plan().ambiguous_addresses();
    const Programs::Setting setting{.first_rank = link_.first_rank(),
                                    .end = link_.first_rank() + link_.ranks(),
                                    .exported = shared.exported,
                                    .open_mpi_plugins = options_.client_library.parent_path() / "rdv/openmpi",
                                    .ambiguous_addresses = {ambiguous.begin(), ambiguous.end()}};
    worker_.run([spec = spec_, setting] { return prepare_programs(spec, setting); },
                [this, shared](std::future<Programs> programs) {
                    handlers_.guarded([&] { prepare(shared, programs.get()); });
                });
}

void Launch::prepare(const Shared& shared, Programs programs) {
    if (spec_.apps.empty()) {
        throw std::runtime_error("it cannot read the order");
    }
    if (const auto why = why_ranks_are_too_few(spec_.options, link_.layout().size())) {
        throw std::runtime_error(*why);
    }
    spec_.apps = std::move(programs.apps);
    spec_.options.set_tolerance(tolerance_of(spec_.options, first_app().variables));
    paths_ = std::move(programs.paths);
    network_warning_ = std::move(programs.network_warning);
    setting_ = {.uri = portable_uri(options_.uri),
                .group = options_.group,
                .universe = link_.world().universe,
                .restarts = plan().restarts(),
                .max_restarts = options_.policy.max_restarts() + plan().free_restarts(),
                .deadline_ms = plan().deadline_ms(),
                .layout = link_.layout(),
                .part = link_.part(),
                .shared_memory = sandbox_.scratch.shared_memory,
                .oversubscribed = is_oversubscribed(assignment_),
                .torch = shared.torch,
                .depth = options_.policy.held() ? std::optional(plan().order().depth()) : std::nullopt,
                .sequence = plan().sequence(),
                .hosts = link_.world().hosts,
                .slots = {assignment_.slots().begin(), assignment_.slots().end()},
                .options = spec_.options};
    if (spec_.is_command()) {
        handlers_.ready();
        return;
    }
    setting_.devices = devices_of_part(options_, spec_.options, assignment_, link_.layout());
    const auto now_ns = shared.collect.empty() ? file_clock_ns() : await_file_clock_tick();
    node_.first_started_ns = node_.first_started_ns != 0 ? node_.first_started_ns : now_ns;
    collection_ = {shared.collect, {now_ns, node_.first_started_ns}};
    apps_ = shared.apps;
    placement_.emplace(node_.cpus, spec_.kind == v1::RANKS ? binding_of(spec_.options) : Binding{BindTo::none},
                       assignment_, setting_, first_app().variables);
    serve_mpi(shared);
}

void Launch::serve_mpi(const Shared& shared) {
    const auto tolerated = static_cast<v1::Tolerance>(spec_.options.tolerance());
    if (spec_.spawn) {
        ranks_.spawned(contact().way() != wire::Contact::NONE);
    }
    // Only Open MPI tells its launcher when a world disconnects.
    if (spec_.spawn && tolerated != v1::TOLERATE_NOTHING && contact().way() != wire::Contact::OPEN_MPI) {
        link_.set_fails_alone(true);
    }
    auto& spawner = spawner_.emplace(
        link_,
        Spawner::Parent{options_.group, plan(), spec_, shared.exported,
                        [this](Rank rank) { return environment_of(rank - link_.first_rank(), {}); }, handlers_.tell});
    const auto parent_rank = spec_.spawn ? spec_.spawn->parent_rank() : 0;
    const auto program = program_label(first_app().words.front());
    auto& tolerance = tolerance_.emplace(node_.loop, link_, ranks_, sandbox_.pmix, tolerated, program, parent_rank);
    auto& pmi = pmi_.emplace(node_.loop, link_, ranks_, spawner, contact());
    if (tolerance.is_for_ranks()) {
        pmi.refuse_with(lack_of_ulfm(program, "an MPI of the MPICH family"));
    }
    pmix_.emplace(link_, ranks_, sandbox_.pmix,
                  PmixService::Setting{options_.group, options_.timeout_ms, setting_.deadline_ms,
                                       endpoint_exchange(spec_.apps.front().variables), handlers_.log},
                  spawner, tolerance);
    for (const auto& segment : mpich_segments(link_.id(), link_.part())) {
        sandbox_.keeper.remove_at_end(segment);
    }
    // The PMIx library must know all local ranks before the first enters a fence.
    auto world = link_.world();
    world.parent_rank = parent_rank;
    sandbox_.pmix.add_own_world(world, link_.part(), setting_.oversubscribed, placement_->localities(), apps_,
                                [this](std::vector<Variables> variables) {
                                    pmix_variables_ = std::move(variables);
                                    handlers_.guarded(handlers_.ready);
                                });
}

ProcessSpec Launch::process_of(Rank rank, ChildDescriptors streams) {
    const auto number = spec_.app_of(link_.first_rank() + rank);
    const auto& app = spec_.apps.at(number);
    if (pmi_) {
        streams.push_back(pmi_->connect(rank, app_number(apps_, link_.first_rank() + rank)));
    }
    auto ignored_signals = options_.ignored_signals;
    // Open MPI's write to a dead peer would kill the survivor.
    if (spec_.options.tolerance() == v1::TOLERATE_RANKS) {
        ignored_signals.push_back(SIGPIPE);
    }
    return {.path = paths_.at(number),
            .words = app.words,
            .variables = environment_of(rank, pmix_variables_.at(rank)),
            .folder = app.folder,
            .cpus = placement_ ? placement_->cpus_of(rank) : CpuSet{},
            .descriptors = std::move(streams),
            .channel_variable = !pmi_ || contact().way() == wire::Contact::OPEN_MPI ? "" : "PMI_FD",
            .ignored_signals = std::move(ignored_signals),
            .inheritance = spec_.inheritance};
}

std::vector<std::string> Launch::notes() const {
    auto notes = placement_ ? placement_->notes() : std::vector<std::string>{};
    if (network_warning_) {
        notes.push_back(*network_warning_);
    }
    return notes;
}

void Launch::status_changed(const v1::StepStatus& status) {
    if (tolerance_) {
        tolerance_->status_changed(status);
    }
}

} // namespace rdv::launch
