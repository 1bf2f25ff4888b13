// Implements <rdv/rdv.h>.
#include <cstdlib>
#include <set>

#include "client-lib/src/deadline.h"
#include "client-lib/src/launch.h"
#include "client-lib/src/membership.h"
#include "proto/limits.h"

using namespace rdv::client;

struct rdv_client {
    std::shared_ptr<AgentClient> agent;
};

struct rdv_entries {
    std::vector<std::string> data;
};

struct rdv_group {
    Seat seat;
    Membership membership;
};

namespace {

/// The groups that are left when the process exits. An exit status other than 0 fails them.
class OpenGroups {
public:
    static OpenGroups& instance() {
        static auto* const groups = new OpenGroups;
        return *groups;
    }

    void add(rdv_group* group) {
        const std::lock_guard lock(mutex_);
        groups_.insert(group);
    }

    void remove(rdv_group* group) {
        const std::lock_guard lock(mutex_);
        groups_.erase(group);
    }

private:
    OpenGroups() {
        on_fork<lock_instance, unlock_instance, unlock_instance>();
        ::on_exit([](int status, void*) { guarded([status] { instance().exiting(status); }); }, nullptr);
    }

    static void lock_instance() { instance().mutex_.lock(); }
    static void unlock_instance() { instance().mutex_.unlock(); }

    void exiting(int status) {
        const std::lock_guard lock(mutex_);
        const auto failure = status == 0 ? std::string() : "it exited with status " + std::to_string(status);
        for (auto* group : groups_) {
            group->membership.leave(failure);
        }
    }

    std::mutex mutex_;
    std::set<rdv_group*> groups_;
};

AgentClient& agent_of(rdv_client* client) {
    return *required(client, "client").agent;
}

std::string_view bytes_of(const void* data, std::size_t size, const char* name) {
    return size == 0 ? std::string_view() : std::string_view(&required(static_cast<const char*>(data), name), size);
}

void check_flags(int flags, int known) {
    if ((flags & ~known) != 0) {
        throw Error(RDV_INVALID, "`flags` is " + std::to_string(flags) + ", which holds a flag of another function");
    }
}

void enter_fence(AgentClient& agent, const FenceEntry& entry, const rdv_options* options, rdv_entries** entries) {
    auto reply = agent.call(operation::enter_fence(entry), Options(options).waiting());
    if (entries != nullptr) {
        *entries = new rdv_entries{std::move(reply.entries)};
    }
}

} // namespace

const char* rdv_version() {
    return RDV_VERSION;
}

rdv_status rdv_client_open(const char* uri, rdv_client** client) {
    return guarded([&] {
        auto& result = required(client, "client");
        result = new rdv_client{std::make_shared<AgentClient>(resolve_uri(uri))};
    });
}

void rdv_client_close(rdv_client* client) {
    if (client != nullptr && !client->agent->inherited()) {
        delete client;
    }
}

rdv_status rdv_publish(rdv_client* client, const char* name, const void* value, size_t size, int flags,
                       const rdv_options* options) {
    return guarded([&] {
        check_flags(flags, RDV_PUBLISH_PERSISTENT | RDV_PUBLISH_REPLACE);
        agent_of(client).call(operation::publish(users_name(name), bytes_of(value, size, "value"),
                                                 (flags & RDV_PUBLISH_PERSISTENT) != 0,
                                                 (flags & RDV_PUBLISH_REPLACE) != 0),
                              Options(options).waiting());
    });
}

rdv_status rdv_lookup(rdv_client* client, const char* name, int flags, const rdv_options* options, char** value,
                      size_t* size) {
    return guarded([&] {
        check_flags(flags, RDV_LOOKUP_WAIT | RDV_LOOKUP_TAKE);
        auto& result = required(value, "value");
        const auto reply = agent_of(client).call(
            operation::lookup(users_name(name), (flags & RDV_LOOKUP_WAIT) != 0, (flags & RDV_LOOKUP_TAKE) != 0),
            Options(options).waiting());
        result = new char[reply.value.size() + 1];
        std::memcpy(result, reply.value.c_str(), reply.value.size() + 1);
        if (size != nullptr) {
            *size = reply.value.size();
        }
    });
}

rdv_status rdv_unpublish(rdv_client* client, const char* name, const rdv_options* options) {
    return guarded([&] { agent_of(client).call(operation::unpublish(users_name(name)), Options(options).waiting()); });
}

void rdv_free(void* value) {
    delete[] static_cast<char*>(value);
}

rdv_status rdv_fence(rdv_client* client, const char* name, int participants, int rank, const void* data, size_t size,
                     const rdv_options* options, rdv_entries** entries) {
    return guarded([&] {
        FenceEntry entry{.name = users_name(name),
                         .size = checked_count(participants, "participants", rdv::limits::fence_entries),
                         .data = bytes_of(data, size, "data")};
        if (rank < RDV_ANY_RANK || rank >= participants) {
            throw Error(RDV_INVALID, "`rank` is " + std::to_string(rank) + ", but must be RDV_ANY_RANK or from 0 to " +
                                         std::to_string(participants - 1));
        }
        if (rank != RDV_ANY_RANK) {
            entry.rank = static_cast<std::uint32_t>(rank);
        }
        enter_fence(agent_of(client), entry, options, entries);
    });
}

int rdv_entries_count(const rdv_entries* entries) {
    return entries != nullptr ? static_cast<int>(entries->data.size()) : 0;
}

const char* rdv_entries_get(const rdv_entries* entries, int rank, size_t* size) {
    if (entries == nullptr || rank < 0 || rank >= rdv_entries_count(entries)) {
        return nullptr;
    }
    const auto& entry = entries->data[static_cast<std::size_t>(rank)];
    if (size != nullptr) {
        *size = entry.size();
    }
    return entry.c_str();
}

void rdv_entries_free(rdv_entries* entries) {
    delete entries;
}

rdv_status rdv_group_join(rdv_client* client, const char* name, int jobs, int ranks, const rdv_options* options,
                          rdv_group** group) {
    return guarded([&] {
        auto& result = required(group, "group");
        const Options settings(options);
        const auto policy = settings.death_policy();
        auto request = settings.request(&required(name, "name"), jobs);
        request.ranks = checked_count(ranks, "ranks", rdv::limits::group_ranks);
        request.mpi = "no MPI";
        if (request.growable) {
            throw Error(RDV_UNSUPPORTED, "only a group from rdv_comm_join can grow");
        }
        request.time_left = time_until(own_deadline());
        auto& agent = agent_of(client);
        const auto seat = agent.call(operation::join_group(request), settings.waiting()).seat;
        result = new rdv_group{seat, Membership(client->agent, seat.group, policy)};
        OpenGroups::instance().add(result);
        agent.start({operation::report_wired_up(seat.group)});
    });
}

int rdv_group_jobs(const rdv_group* group) {
    return group != nullptr ? static_cast<int>(group->seat.jobs()) : -1;
}

int rdv_group_position(const rdv_group* group) {
    return group != nullptr ? static_cast<int>(group->seat.position) : -1;
}

int rdv_group_first_rank(const rdv_group* group, int position) {
    if (group == nullptr || position < 0 || position > rdv_group_jobs(group)) {
        return -1;
    }
    return static_cast<int>(group->seat.first_ranks[static_cast<std::size_t>(position)]);
}

rdv_status rdv_group_fence(rdv_group* group, const void* data, size_t size, const rdv_options* options,
                           rdv_entries** entries) {
    return guarded([&] {
        const auto& [seat, membership] = required(group, "group");
        enter_fence(membership.agent(),
                    {"rdv/jobs", seat.jobs(), seat.position, bytes_of(data, size, "data"), seat.group}, options,
                    entries);
    });
}

rdv_status rdv_group_check(const rdv_group* group) {
    return guarded([&] { required(group, "group").membership.check(); });
}

void rdv_group_leave(rdv_group* group, const char* failure) {
    if (group == nullptr || group->membership.agent().inherited()) {
        return;
    }
    guarded([&] {
        const std::unique_ptr<rdv_group> owned(group);
        OpenGroups::instance().remove(group);
        const std::string_view reason = failure != nullptr ? failure : "";
        group->membership.leave(failure != nullptr && reason.empty() ? "it gave no reason" : reason);
    });
}
