// Implements <rdv/mpi_calls.h>. If one rank has a bad argument, all ranks get its error, so that none is left waiting.
#include "client-lib/src/hosts.h"
#include "client-lib/src/merged_group.h"
#include "client-lib/src/pairing.h"
#include "client-lib/src/preflight.h"
#include "client-lib/src/split_type.h"
#include "host/fabric.h"
#include "proto/pair_wait.h"
#include "support/fields.h"
#include "support/text.h"

namespace rdv::client {
namespace {

constexpr std::string_view pairing_prefix = "rdv/pair/";

/// Whether `rdv run` started this process in that group. Its MPI_COMM_WORLD then spans the group already.
bool is_launch_group(const char* name) {
    return environment("RDV_GROUP") == &required(name, "group");
}

/// The groups that this process has joined and not left.
class JoinedGroups {
public:
    static JoinedGroups& instance() {
        static auto* const groups = new JoinedGroups; // After exit() has begun, MPI may be gone.
        return *groups;
    }

    void add(const Mpi& mpi, const std::string& name, std::shared_ptr<MergedGroup> group) {
        const std::lock_guard lock(mutex_);
        if (!std::exchange(watching_, true)) {
            mpi.check(mpi->watch_finalize(), "MPI_Comm_set_attr");
        }
        groups_.emplace(name, std::move(group));
    }

    void check_is_new(const std::string& name) {
        const std::lock_guard lock(mutex_);
        if (groups_.contains(name)) {
            throw Error(RDV_EXISTS, "this process is in the group " + in_quotes(name) + " already: leave it first");
        }
    }

    std::shared_ptr<MergedGroup> get(const std::string& name) {
        const std::lock_guard lock(mutex_);
        const auto group = groups_.find(name);
        if (group == groups_.end()) {
            throw Error(RDV_NOT_FOUND, "this process is not in the group " + in_quotes(name));
        }
        return group->second;
    }

    void leave(const std::string& name) {
        get(name)->leave();
        const std::lock_guard lock(mutex_);
        groups_.erase(name);
    }

    /// In order of name, so that ranks which share several groups wait for each other in the same order.
    void leave_all() {
        std::unique_lock lock(mutex_);
        const auto groups = std::exchange(groups_, {});
        lock.unlock();
        for (const auto& [name, group] : groups) {
            group->leave();
        }
    }

private:
    std::mutex mutex_;
    std::map<std::string, std::shared_ptr<MergedGroup>> groups_;
    bool watching_ = false;
};

void check_same_group(const Collectives& job, const JoinRequest& own) {
    const auto request = in_quotes(own.group) + " with " + counted(own.jobs, "job");
    const auto roots = job.broadcast(request);
    job.together([&] {
        if (roots != request) {
            throw Error(RDV_MISMATCH, "it asks for " + request + ", but rank 0 for " + roots);
        }
    });
}

void warn_of_fabric(const Collectives& job, const Waiting& waiting) {
    if (const auto warning = fabric_warning(environment); warning && job.is_root() && waiting.prints_progress) {
        tell_user(*warning);
    }
}

void join(const Mpi& mpi, const char* name, int jobs, int local, const rdv_options* given, int* merged) {
    const Collectives job(mpi, local);
    JoinRequest request;
    job.together([&] {
        required(merged, "merged");
        const Options options(given);
        request = options.request(name, jobs);
        [[maybe_unused]] const auto checked = std::pair(options.waiting(), options.death_policy());
        [[maybe_unused]] const bool tree = Options::merges_as_tree();
        if (!is_launch_group(name)) {
            JoinedGroups::instance().check_is_new(name);
            preflight(mpi);
        }
    });
    check_same_group(job, request);
    if (is_launch_group(name)) {
        *merged = Comm::copy_of(mpi, mpi->comm_world).hand_over(local);
        return;
    }
    const Options options(given);
    if (const auto launched = environment("RDV_GROUP");
        launched && jobs > 1 && job.is_root() && options.waiting().prints_progress) {
        tell_user("this program runs under `rdv run --group " + in_quotes(*launched) + "`, so its ranks join " +
                  in_quotes(name) + " as one job; to get all ranks at once, use the same name in both");
    }
    warn_of_fabric(job, options.waiting());
    const auto group = std::make_shared<MergedGroup>(mpi, local, request, options);
    auto comm = group->merge(options);
    JoinedGroups::instance().add(mpi, name, group);
    *merged = comm.hand_over(local);
}

/// Returns the port and the partner's lease.
std::string find_port_and_partner(const Mpi& mpi, const std::string& name, const Port* port, Waiting waiting) {
    const bool accept = port != nullptr;
    const auto awaited = std::string(accept ? "a job to connect to " : "a job to accept on ") + in_quotes(name);
    waiting.message = "waiting for " + awaited;
    if (auto* bridge = Bridge::active()) {
        const PairWait whole_wait(accept, waiting.timeout, Clock::now());
        bridge->claim_job_id(waiting);
        waiting.timeout = whole_wait.time_left(Clock::now());
    }
    try {
        const auto partner = find_partner(
            {std::string(pairing_prefix) + name, accept, accept ? port->name() : "", mpi_and_launcher(mpi)}, waiting);
        return FieldWriter().text(accept ? port->name() : partner.offer).number(partner.lease).bytes();
    } catch (const Error& error) {
        throw Error(error.status(), "gave up waiting for " + awaited + ": " + error.what());
    }
}

void accept_or_connect(const Mpi& mpi, const char* name, int local, bool accept, const rdv_options* given, int* inter) {
    const Collectives job(mpi, local);
    Waiting waiting;
    job.together([&] {
        required(inter, "inter");
        [[maybe_unused]] const auto checked = users_name(name, pairing_prefix.size());
        waiting = Options(given).waiting();
        preflight(mpi);
    });
    warn_of_fabric(job, waiting);
    expect_other_launches(mpi);
    const auto own = Comm::copy_of(mpi, local);
    const Collectives ranks(mpi, own.get());
    std::optional<Port> own_port;
    const auto meeting = ranks.from_root(
        [&] { return find_port_and_partner(mpi, name, accept ? &own_port.emplace(mpi) : nullptr, waiting); });
    FieldReader fields(meeting);
    const auto port = fields.text();
    const Partners partners{{fields.number()}, waiting.among_present_peers()};
    std::optional<Comm> result;
    ranks.together_or_alone([&] { result = accept_or_connect_partners(own, port, accept, partners); },
                            Options(given).death_policy().ends_process);
    *inter = result.value().hand_over(local);
}

/// Returns null for the group of `rdv run`, which can neither grow nor shrink.
std::shared_ptr<MergedGroup> group_of(const Collectives& merged, const char* name, const std::function<void()>& check) {
    std::shared_ptr<MergedGroup> group;
    merged.together([&] {
        check();
        if (!is_launch_group(name)) {
            group = JoinedGroups::instance().get(name);
            group->check_is_whole(merged);
        }
    });
    return group;
}

std::shared_ptr<MergedGroup> growable_group(const Collectives& merged, const char* name,
                                            const std::function<void()>& check) {
    auto group = group_of(merged, name, check);
    if (group && !group->is_growable()) {
        throw Error(RDV_INVALID, "this group cannot grow: join it with the options growable and min_jobs");
    }
    return group;
}

void shrink(const Mpi& mpi, const char* name, int merged, bool leaves, const rdv_options* given, int* rest) {
    const Collectives ranks(mpi, merged);
    Waiting waiting;
    const auto group = group_of(ranks, name, [&] {
        required(rest, "rest");
        waiting = Options(given).waiting().among_present_peers();
    });
    if (ranks.allreduce_min(leaves ? 0 : 1) != 0) {
        *rest = Comm::copy_of(mpi, merged).hand_over(merged);
    } else if (!group) {
        throw Error(RDV_UNSUPPORTED, "no job can leave the one MPI_COMM_WORLD of `rdv run`: start each job by itself, "
                                     "or let `rdv run --max-restarts` start the program again");
    } else if (auto remaining = group->shrink(merged, leaves, waiting)) {
        *rest = remaining->hand_over(merged);
    } else {
        JoinedGroups::instance().leave(name);
        *rest = mpi->comm_null;
    }
}

} // namespace
} // namespace rdv::client

using namespace rdv::client;

rdv_status rdv_mpi_join(const rdv_mpi_calls* mpi, const char* group, int jobs, int local, const rdv_options* options,
                        int* merged) {
    return guarded([&] { join(Mpi(mpi), group, jobs, local, options, merged); });
}

rdv_status rdv_mpi_accept(const rdv_mpi_calls* mpi, const char* name, int local, const rdv_options* options,
                          int* inter) {
    return guarded([&] { accept_or_connect(Mpi(mpi), name, local, true, options, inter); });
}

rdv_status rdv_mpi_connect(const rdv_mpi_calls* mpi, const char* name, int local, const rdv_options* options,
                           int* inter) {
    return guarded([&] { accept_or_connect(Mpi(mpi), name, local, false, options, inter); });
}

rdv_status rdv_mpi_late_jobs(const rdv_mpi_calls* mpi, const char* group, int merged, int* jobs) {
    return guarded([&] {
        const Collectives ranks(Mpi(mpi), merged);
        const auto joined = growable_group(ranks, group, [&] { required(jobs, "jobs"); });
        *jobs = joined ? joined->late_jobs(ranks) : 0;
    });
}

rdv_status rdv_mpi_grow(const rdv_mpi_calls* mpi, const char* group, int merged, const rdv_options* options,
                        int* grown) {
    return guarded([&] {
        const auto joined = growable_group(Collectives(Mpi(mpi), merged), group, [&] {
            required(grown, "grown");
            [[maybe_unused]] const auto checked = Options(options).waiting();
        });
        *grown = (joined ? joined->grow(merged, Options(options)) : Comm::copy_of(Mpi(mpi), merged)).hand_over(merged);
    });
}

rdv_status rdv_mpi_shrink(const rdv_mpi_calls* mpi, const char* group, int merged, int leaves,
                          const rdv_options* options, int* rest) {
    return guarded([&] { shrink(Mpi(mpi), group, merged, leaves != 0, options, rest); });
}

rdv_status rdv_mpi_split_by_host(const rdv_mpi_calls* mpi, int comm, int* same_host) {
    return guarded([&] {
        Collectives(Mpi(mpi), comm).together([&] { required(same_host, "same_host"); });
        *same_host = split_by_host(Mpi(mpi), comm).hand_over(comm);
    });
}

rdv_status rdv_mpi_time_left(const char* group, double* group_seconds, double* job_seconds) {
    return guarded([&] {
        const auto deadlines = is_launch_group(group) ? Deadlines{own_deadline(), own_deadline()}
                                                      : JoinedGroups::instance().get(group)->deadlines();
        if (group_seconds != nullptr) {
            *group_seconds = seconds_until(deadlines.group);
        }
        if (job_seconds != nullptr) {
            *job_seconds = seconds_until(deadlines.job);
        }
    });
}

rdv_status rdv_mpi_device(const rdv_mpi_calls* mpi, int comm, const rdv_options* options, int* device) {
    return guarded([&] {
        const Collectives ranks(Mpi(mpi), comm);
        bool share = false;
        ranks.together([&] {
            required(device, "device");
            share = Options(options).share_devices();
        });
        int choice = 0;
        ranks.together([&] { choice = choose_device(ranks, share); });
        *device = choice;
    });
}

rdv_status rdv_mpi_check(const char* group) {
    return guarded([&] {
        if (!is_launch_group(group)) {
            JoinedGroups::instance().get(group)->check();
        }
    });
}

rdv_status rdv_mpi_leave(const char* group) {
    return guarded([&] {
        if (!is_launch_group(group)) {
            JoinedGroups::instance().leave(group);
        }
    });
}

void rdv_mpi_finalizing() {
    if (guarded([] { JoinedGroups::instance().leave_all(); }) != RDV_OK) {
        rdv::tell_user(std::string("could not leave the group: ") + rdv_last_error());
    }
}
