#include "launcher/cards.h"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include "launcher/process/torch.h"
#include "support/boot_id.h"
#include "support/devices.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

/// GPUs that a machine merely has are no reason to refuse a program that may not use them.
bool devices_were_given() {
    return environment("CUDA_VISIBLE_DEVICES") || environment("ROCR_VISIBLE_DEVICES");
}

/// Nothing if the GPUs are too few and nobody asked for them.
std::optional<std::vector<std::size_t>> assign_if_asked_for(const Options& options,
                                                            const std::vector<DeviceList>& ranks) {
    try {
        return assign_devices(host_name(), ranks, options.share_devices);
    } catch (const TooFewDevices& error) {
        if (devices_were_given()) {
            throw std::runtime_error(fmt::format("{}; add --share-devices to let ranks share", error.what()));
        }
        return std::nullopt;
    }
}

/// Every launcher on a host computes the same assignment for all of them, and takes its part.
std::vector<std::uint32_t> own_devices(const Options& options, const Group& group, const Cards& cards) {
    const auto& own = cards.at(group.job());
    if (own.devices().empty()) {
        return {};
    }
    std::vector<DeviceList> ranks;
    std::size_t own_start = 0;
    for (std::uint32_t job = 0; job < cards.size(); ++job) {
        own_start = job == group.job() ? ranks.size() : own_start;
        if (const auto& card = cards[job]; card.host() == own.host() && !card.devices().empty()) {
            ranks.insert(ranks.end(), group.layout().ranks(job),
                         DeviceList(card.devices().begin(), card.devices().end()));
        }
    }
    const auto assigned = assign_if_asked_for(options, ranks);
    std::vector<std::uint32_t> devices;
    for (Rank rank = 0; assigned && rank < group.ranks(); ++rank) {
        devices.push_back(static_cast<std::uint32_t>(assigned->at(own_start + rank)));
    }
    return devices;
}

bool is_oversubscribed(const Group& group, const Cards& cards) {
    std::uint32_t on_machine = 0;
    for (std::uint32_t job = 0; job < cards.size(); ++job) {
        on_machine += cards[job].machine() == cards[group.job()].machine() ? group.layout().ranks(job) : 0;
    }
    cpu_set_t allowed{};
    const bool confined = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 &&
                          group.ranks() > static_cast<std::uint32_t>(CPU_COUNT(&allowed));
    return confined || on_machine > static_cast<std::uint32_t>(::sysconf(_SC_NPROCESSORS_ONLN));
}

} // namespace

void check_own_devices(const Options& options) {
    if (const auto devices = visible_devices(); !devices.empty()) {
        assign_if_asked_for(options, std::vector(options.ranks, devices));
    }
}

wire::Card own_card(const Options& options, const Variables& variables, const Group& group) {
    // Every job gets every card, and half of the id is enough.
    const auto machine = boot_id().substr(0, 18);
    wire::Card card;
    card.set_host(host_name());
    card.set_machine(machine.empty() ? host_name() : machine);
    card.set_lease(group.session().id());
    card.set_staged_paths(static_cast<std::uint32_t>(options.stage.size()));
    card.set_wants_torch(options.torch);
    for (const auto& device : visible_devices()) {
        card.add_devices(device);
    }
    if (group.job() == 0) {
        for (const auto& [name, value] : matching(variables, options.export_patterns)) {
            auto& variable = *card.add_exported();
            variable.set_name(name);
            variable.set_value(value);
        }
    }
    if (group.job() == 0 && options.torch) {
        const auto master = choose_torch_master(group.server_address);
        card.set_torch_address(master.address);
        card.set_torch_port(master.port);
    }
    return card;
}

Cards read_cards(const Group::Entries& entries) {
    Cards cards;
    for (const auto& entry : entries) {
        auto& card = cards.emplace_back();
        if (!card.ParseFromString(entry)) {
            throw std::runtime_error("cannot read what another job of the group says; use one version of rdv for all");
        }
        const auto& first = cards.front();
        if (card.staged_paths() != first.staged_paths()) {
            throw std::runtime_error(fmt::format("the job on {} stages {} and the one on {} stages {}; give every job "
                                                 "the same number of --stage options",
                                                 first.host(), counted(first.staged_paths(), "path"), card.host(),
                                                 card.staged_paths()));
        }
        if (card.wants_torch() && !first.wants_torch()) {
            throw std::runtime_error(
                fmt::format("the job on {} has --torch and the first job, on {}, has not; give it to both", card.host(),
                            first.host()));
        }
    }
    return cards;
}

JobSetting job_setting(const Options& options, Variables variables, const Group& group, const Cards& cards) {
    const auto& first = cards.front();
    for (const auto& variable : first.exported()) {
        // RDV_DEVICE counts within this job's own list.
        if (!variable.name().ends_with("_VISIBLE_DEVICES")) {
            variables[variable.name()] = variable.value();
        }
    }
    return {.inherited = std::move(variables),
            .uri = portable_uri(options.uri),
            .group = options.group,
            .group_id = group.id(),
            .layout = group.layout(),
            .job = group.job(),
            .oversubscribed = is_oversubscribed(group, cards),
            .devices = own_devices(options, group, cards),
            .torch =
                options.torch ? std::optional(TorchMaster{first.torch_address(), first.torch_port()}) : std::nullopt};
}

wire::World describe_world(const Layout& layout, const Cards& cards) {
    wire::World world;
    for (std::uint32_t position = 0; position < cards.size(); ++position) {
        auto& job = *world.add_jobs();
        job.set_host(cards[position].host());
        job.set_ranks(layout.ranks(position));
        job.set_lease(cards[position].lease());
    }
    return world;
}

} // namespace rdv::launch
