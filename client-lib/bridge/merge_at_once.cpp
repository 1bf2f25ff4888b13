#include "client-lib/bridge/merge_at_once.h"

#include <algorithm>
#include <numeric>

#include "client-lib/bridge/open_mpi.h"
#include "client-lib/bridge/pmix_values.h"
#include "support/fields.h"

namespace rdv::bridge {
namespace {

using client::Mpi;

/// OMPI_COMM_CID_INTRA_PMIX: each job reduces to its root, and the roots exchange through PMIx.
constexpr int agree_through_pmix = 0x100;

/// Communicators and groups are pointers here, as Open MPI's C handles are.
struct CommunicatorCalls {
    using Agree = int(void* made, void* local, void* bridge, const int* root, const char* port, bool first, int mode);

    template <typename Type> Type* find(const char* name) {
        auto* found = open_mpi::symbol<Type>(name);
        complete = complete && found != nullptr;
        return found;
    }

    bool complete = true;
    void* errors_return = find<void>("ompi_mpi_errors_return");
    void* (*from_handle)(int) = find<void*(int)>("PMPI_Comm_f2c");
    int (*to_handle)(void*) = find<int(void*)>("PMPI_Comm_c2f");
    int (*local_group)(void*, void**) = find<int(void*, void**)>("PMPI_Comm_group");
    int (*remote_group)(void*, void**) = find<int(void*, void**)>("PMPI_Comm_remote_group");
    int (*group_size)(void*, int*) = find<int(void*, int*)>("PMPI_Group_size");
    int (*group_union)(void*, void*, void**) = find<int(void*, void*, void**)>("PMPI_Group_union");
    int (*group_incl)(void*, int, const int*, void**) = find<int(void*, int, const int*, void**)>("PMPI_Group_incl");
    int (*group_free)(void**) = find<int(void**)>("PMPI_Group_free");

    using Make = int(void** made, void* parent, int size, int* ranks, int remote_size, int* remote_ranks,
                     void* attributes, void* error_handler, bool copy_topology, void* group, void* remote_group);
    Make* make = find<Make>("ompi_comm_set");
    Agree* agree_on_context = find<Agree>("ompi_comm_nextcid");
    /// Takes the address of the communicator's pointer.
    Agree* activate = find<Agree>("ompi_comm_activate");
};

const CommunicatorCalls& communicator_calls() {
    static const CommunicatorCalls calls;
    return calls;
}

/// Owns an MPI_Group.
class RankGroup {
public:
    RankGroup() = default;
    RankGroup(const RankGroup&) = delete;
    RankGroup& operator=(const RankGroup&) = delete;
    ~RankGroup() {
        if (pointer != nullptr) {
            communicator_calls().group_free(&pointer);
        }
    }

    [[nodiscard]] int size() const {
        int size = 0;
        communicator_calls().group_size(pointer, &size);
        return size;
    }

    void* pointer = nullptr;
};

/// Returns an intercommunicator that serves only to list the other jobs' processes. It cannot carry messages, since
/// each job has its own idea of its sides and its context.
Comm accept_all(PmixBridge& bridge, const Mpi& mpi, const Comm& local, const std::vector<ProcessName>& others) {
    std::string members;
    for (const auto& [job, rank] : others) {
        members.append(members.empty() ? "" : ":").append(job + "." + std::to_string(rank)).append(":" + job);
    }
    const client::Port port(mpi);
    const auto other_root = [&](const ompi::Swap& swap) {
        return swap.step == ompi::Swap::Step::members ? string_bytes(members) : swap.offer;
    };
    return bridge.accept_from(port.name(), other_root, [&] { return local.accept_or_connect(port.name(), true); });
}

/// Lists the ranks of both sides, with the local ones from `first_rank` on.
void list_all_ranks(const Mpi& mpi, const Comm& inter, int first_rank, RankGroup& all) {
    const auto& calls = communicator_calls();
    RankGroup own;
    RankGroup others;
    RankGroup own_last;
    mpi.check(calls.local_group(calls.from_handle(inter.get()), &own.pointer), "MPI_Comm_group");
    mpi.check(calls.remote_group(calls.from_handle(inter.get()), &others.pointer), "MPI_Comm_remote_group");
    mpi.check(calls.group_union(others.pointer, own.pointer, &own_last.pointer), "MPI_Group_union");
    std::vector<int> order(static_cast<std::size_t>(own_last.size()));
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + first_rank, order.begin() + others.size(), order.end());
    mpi.check(calls.group_incl(own_last.pointer, own_last.size(), order.data(), &all.pointer), "MPI_Group_incl");
}

/// The calls with which Open MPI's own accept ends. They lead to a handshake on `port`.
Comm make_communicator(const Mpi& mpi, const Comm& local, const RankGroup& all, const std::string& port) {
    const auto& calls = communicator_calls();
    const int root = 0;
    void* parent = calls.from_handle(local.get());
    void* made = nullptr;
    const auto check = [](int code, const char* step) {
        if (code != 0) {
            throw client::Error(RDV_MPI, std::string("Open MPI could not ") + step + ": error " + std::to_string(code));
        }
    };
    check(calls.make(&made, parent, all.size(), nullptr, 0, nullptr, nullptr, calls.errors_return, false, all.pointer,
                     nullptr),
          "make the communicator");
    check(calls.agree_on_context(made, parent, nullptr, &root, port.c_str(), false, agree_through_pmix),
          "agree on the communicator's context");
    check(calls.activate(&made, parent, nullptr, &root, port.c_str(), false, agree_through_pmix),
          "activate the communicator");
    return {mpi, calls.to_handle(made)};
}

} // namespace

bool has_one_step_merge(const Mpi& mpi) {
    return mpi.name().starts_with("Open MPI v4.1.") && communicator_calls().complete;
}

std::vector<ProcessName> exchange_records(PmixBridge& bridge, const client::Collectives& job,
                                          const client::MergingJobs& jobs) {
    std::string own;
    job.together([&] {
        own = FieldWriter()
                  .text(bridge.self().job)
                  .number(bridge.self().rank)
                  .text(bridge.records().own_record())
                  .bytes();
    });
    const auto joined = [](const std::vector<std::string>& parts) {
        return std::accumulate(parts.begin(), parts.end(), std::string());
    };
    const auto jobs_ranks = joined(job.gather(own));
    const auto other_ranks = job.from_root([&] {
        auto ranks_by_job = jobs.among_roots(jobs_ranks);
        ranks_by_job.at(jobs.position).clear();
        return joined(ranks_by_job);
    });
    std::vector<ProcessName> others;
    for (FieldReader fields(other_ranks); !fields.done();) {
        others.push_back({fields.text(), static_cast<std::uint32_t>(fields.number())});
        bridge.records().add_record(others.back(), fields.text());
    }
    return others;
}

Comm merge_at_once(PmixBridge& bridge, const Mpi& mpi, const Comm& local, const client::MergingJobs& jobs,
                   const std::vector<ProcessName>& others) {
    RankGroup all;
    list_all_ranks(mpi, accept_all(bridge, mpi, local, others), jobs.first_rank, all);

    // The search for a free context takes a maximum and a minimum in turn, and activating takes a minimum.
    // The numbers are packed with their highest byte first, so they compare as strings do.
    bool wants_maximum = false;
    const auto other_roots = [&](const ompi::Swap& swap) {
        wants_maximum = !wants_maximum && swap.step == ompi::Swap::Step::context;
        const auto values = jobs.among_roots(swap.offer);
        return wants_maximum ? std::ranges::max(values) : std::ranges::min(values);
    };
    const client::Port port(mpi);
    return bridge.accept_from(port.name(), other_roots,
                              [&] { return make_communicator(mpi, local, all, port.name()); });
}

} // namespace rdv::bridge
