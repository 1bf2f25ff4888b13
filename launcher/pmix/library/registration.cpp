#include "launcher/pmix/library/registration.h"

#include <algorithm>
#include <map>
#include <memory>

#include <unistd.h>

#include "launcher/placement/layout.h"
#include "support/system.h"

namespace rdv::launch::libpmix {
namespace {

/// For each other world, its nodes' ids by the first rank of the next node.
std::map<std::string, std::map<Rank, std::uint32_t>>& nodes_of_worlds() {
    static std::map<std::string, std::map<Rank, std::uint32_t>> nodes;
    return nodes;
}

/// Once the library is told anything about single ranks, it no longer works out their places by itself, so this gives
/// those too.
void add_apps(const wire::PmixOrder::World& world, InfoArray& facts) {
    // Open MPI takes ranks with one node id for neighbours, so other worlds' ids lie beyond any of the own world.
    static std::uint32_t other_nodes = 1U << 24U;
    const auto first_node =
        world.local_size() > 0
            ? 0
            : std::exchange(other_nodes, other_nodes + static_cast<std::uint32_t>(world.part_sizes_size()));
    Rank rank = 0;
    for (auto node = first_node; const auto size : world.part_sizes()) {
        for (std::uint16_t local_rank = 0; local_rank < size; ++local_rank, ++rank) {
            const auto run = std::ranges::upper_bound(world.app_ends(), rank) - world.app_ends().begin();
            InfoArray process;
            process.load(PMIX_RANK, &rank, PMIX_PROC_RANK);
            process.add(PMIX_APPNUM, world.app_ends().empty() ? 0 : world.app_numbers(static_cast<int>(run)));
            process.load(PMIX_LOCAL_RANK, &local_rank, PMIX_UINT16);
            process.load(PMIX_NODE_RANK, &local_rank, PMIX_UINT16);
            process.add(PMIX_NODEID, node);
            if (rank - local_rank == world.first_local_rank() && local_rank < world.cpusets_size()) {
                process.add(PMIX_CPUSET, world.cpusets(local_rank));
                process.add(PMIX_LOCALITY_STRING, world.localities(local_rank));
            }
            if (!world.parent_nspace().empty()) {
                const auto parent = process_of(world.parent_nspace(), world.parent_rank());
                process.load(PMIX_PARENT_ID, &parent, PMIX_PROC);
                process.add(PMIX_SPAWNED, true);
            }
            facts.add(PMIX_PROC_DATA, process);
        }
        if (world.local_size() == 0) {
            nodes_of_worlds()[world.nspace()].emplace(rank, node);
        }
        ++node;
    }
}

} // namespace

void add_world(const wire::PmixOrder::World& world, const std::string& folder) {
    InfoArray facts;
    facts.add(PMIX_JOB_SIZE, world.size());
    for (const char* key : {PMIX_UNIV_SIZE, PMIX_MAX_PROCS}) {
        facts.add(key, world.universe());
    }
    facts.add(PMIX_JOB_NUM_APPS, world.app_numbers().empty() ? 1 : std::ranges::max(world.app_numbers()) + 1);
    facts.add(PMIX_JOBID, world.nspace());
    // Plain lists: PMIx_generate_regex reorders the hosts.
    facts.add(PMIX_NODE_MAP, world.node_map());
    facts.add(PMIX_PROC_MAP, world.proc_map());
    if (world.local_size() > 0) {
        facts.add(PMIX_LOCAL_PEERS, world.local_peers());
        facts.add(PMIX_LOCAL_SIZE, world.local_size());
        facts.add(PMIX_TMPDIR, folder);
        facts.add(PMIX_NSDIR, folder);
        facts.add(PMIX_TDIR_RMCLEAN, true);
    }
    add_apps(world, facts);
    if (world.local_size() > 0) {
        InfoArray node;
        node.add(PMIX_HOSTNAME, node_name(host_name()));
        if (world.oversubscribed()) {
            node.add(PMIX_NODE_OVERSUBSCRIBED, true);
        }
        std::vector<pmix_proc_t> local;
        for (Rank rank = 0; rank < world.local_size(); ++rank) {
            local.push_back(process_of(world.nspace(), world.first_local_rank() + rank));
        }
        const pmix_data_array_t array{PMIX_PROC, local.size(), local.data()};
        node.load(PMIX_LOCAL_PROCS, &array, PMIX_DATA_ARRAY);
        facts.add(PMIX_NODE_INFO_ARRAY, node);
    }
    check(PMIx_server_register_nspace(process_of(world.nspace(), 0).nspace, static_cast<int>(world.local_size()),
                                      facts.data(), facts.size(), nullptr, nullptr),
          "register a world");
}

void remove_world(const std::string& nspace) {
    PMIx_server_deregister_nspace(process_of(nspace, 0).nspace, nullptr, nullptr);
    nodes_of_worlds().erase(nspace);
}

void announce_deaths(const wire::PmixOrder::Deaths& deaths) {
    // Open MPI takes every process among an event's infos for dead, and does not read an array of them.
    auto infos = std::make_unique<InfoArray>();
    for (const auto rank : deaths.ranks()) {
        const auto dead = process_of(deaths.nspace(), rank);
        infos->load(PMIX_EVENT_AFFECTED_PROC, &dead, PMIX_PROC);
    }
    const auto source = process_of(deaths.nspace(), deaths.ranks(0));
    const auto release = [](pmix_status_t /*status*/, void* lent) { delete static_cast<InfoArray*>(lent); };
    auto* lent = infos.release();
    check(PMIx_Notify_event(PMIX_ERR_PROC_TERM_WO_SYNC, &source, PMIX_RANGE_LOCAL, lent->data(), lent->size(), release,
                            lent),
          "tell the ranks of a death");
}

std::string node_id_as_endpoint(const pmix_proc_t& process) {
    const auto world = nodes_of_worlds().find(process.nspace);
    if (world == nodes_of_worlds().end()) {
        return {};
    }
    const auto node = world->second.upper_bound(process.rank);
    return node == world->second.end()
               ? ""
               : pack_endpoint(PMIX_NODEID, {.type = PMIX_UINT32, .data = {.uint32 = node->second}});
}

void add_ranks(const wire::PmixOrder::Ranks& ranks, Event result) {
    set_own_namespace(ranks.nspace());
    for (Rank rank = ranks.first(); rank < ranks.first() + ranks.count(); ++rank) {
        const auto process = process_of(ranks.nspace(), rank);
        check(PMIx_server_register_client(&process, ::geteuid(), ::getegid(), nullptr, nullptr, nullptr),
              "register a rank");
        char** entries = nullptr;
        check(PMIx_server_setup_fork(&process, &entries), "prepare a rank");
        // The macro that frees these calls a function that not every release has.
        const std::unique_ptr<char*, decltype(&std::free)> owned(entries, &std::free);
        auto& variables = *result.add_data();
        for (char** entry = entries; *entry != nullptr; ++entry) {
            const std::unique_ptr<char, decltype(&std::free)> text(*entry, &std::free);
            variables.append(text.get()) += '\0';
        }
    }
    send_event(std::move(result));
}

void export_endpoints(const wire::PmixOrder::Ranks& ranks, Event result) {
    const auto process = process_of(ranks.nspace(), ranks.first());
    const auto on_data = [](pmix_status_t /*status*/, char* data, std::size_t size, void* context) {
        const std::unique_ptr<Event> waiting(static_cast<Event*>(context));
        waiting->add_data(std::string(data, data + size));
        send_event(*waiting);
    };
    check(PMIx_server_dmodex_request(&process, on_data, new Event(std::move(result))), "export a rank's endpoints");
}

} // namespace rdv::launch::libpmix
