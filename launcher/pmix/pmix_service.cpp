#include "launcher/pmix/pmix_service.h"

#include <algorithm>

#include <fmt/core.h>

#include "launcher/service_names.h"
#include "proto/steps.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

template <typename Strings> std::string joined(const Strings& parts) {
    std::string whole;
    for (const auto& part : parts) {
        whole += part;
    }
    return whole;
}

} // namespace

PmixService::PmixService(StepLink& link, Ranks& ranks, PmixServer& server, std::uint64_t timeout_ms)
    : link_(link), ranks_(ranks), worlds_(link, server), exchanges_(link.lease(), timeout_ms) {
    server.serve(*this);
}

void PmixService::connected(Rank rank) {
    ranks_.initialized(rank - link_.first_rank());
    worlds_.watch_for_announcement();
}

void PmixService::finalized(Rank rank) {
    ranks_.finalized(rank - link_.first_rank());
}

void PmixService::aborted(Rank rank, int status, const std::string& message) {
    ranks_.aborted(rank - link_.first_rank(), status, message);
}

void PmixService::refused(std::optional<Rank> rank, const std::string& what) {
    ranks_.refused(rank ? *rank - link_.first_rank() : 0, what);
}

void PmixService::fence(const std::vector<PmixProcess>& participants, const std::string& data, OnData done) {
    if (participants.size() == 1 && !participants[0].rank && participants[0].nspace == namespace_of(link_.id())) {
        link_.gather_for_mpi(StepLink::Protocol::pmix, data,
                             [done](const StepLink::Entries& all) { done(joined(all)); });
        return;
    }
    Participants ranks;
    std::vector<std::uint64_t> groups;
    for (const auto& process : participants) {
        const auto id = group_of_namespace(process.nspace);
        if (!id) {
            refused(std::nullopt, "a connection to a job that rdv run did not start");
            done(std::nullopt);
            return;
        }
        if (!ranks.contains(*id)) {
            groups.push_back(*id);
        }
        ranks[*id].insert(process.rank);
    }
    worlds_.learn(groups, [this, ranks, data, done](bool all_known) {
        if (all_known) {
            enter_fence(ranks, data, done);
        } else {
            tell_user("a group that this one connects to has ended");
            done(std::nullopt);
        }
    });
}

/// A fence among the launchers of the participants, named after the participants.
void PmixService::enter_fence(const Participants& participants, const std::string& data, const OnData& done) {
    std::string listed;
    std::vector<std::uint64_t> leases;
    for (const auto& [id, ranks] : participants) {
        const auto& world = worlds_.at(id);
        listed += fmt::format(";{}", id);
        for (Rank rank = 0; rank < world.layout.size(); ++rank) {
            if (ranks.contains(rank) || ranks.contains(std::nullopt)) {
                listed += fmt::format(",{}", rank);
                leases.push_back(lease_of_part(id, world.layout.part_of(rank)));
            }
        }
    }
    leases.erase(std::unique(leases.begin(), leases.end()), leases.end());

    v1::Request request;
    request.mutable_depends_on()->Add(leases.begin(), leases.end());
    auto& fence = *request.mutable_enter_fence();
    fence.set_name("rdv/run/among/" + fingerprint(listed));
    fence.set_round(++rounds_[fence.name()]);
    fence.set_size(static_cast<std::uint32_t>(leases.size()));
    auto& entry = *fence.add_entries();
    entry.set_rank(static_cast<std::uint32_t>(std::ranges::find(leases, link_.lease().id()) - leases.begin()));
    entry.set_data(data);
    link_.lease().send(std::move(request), [done](const v1::Reply& reply) {
        if (reply.has_error()) {
            tell_user("cannot connect to or disconnect from another group: " + reply.error().message());
        }
        done(reply.has_error() ? std::nullopt : std::optional(joined(reply.fence().data())));
    });
}

void PmixService::connect(const std::vector<PmixProcess>& participants, OnDone done) {
    fence(participants, {}, [done](const std::optional<std::string>& result) { done(result.has_value()); });
}

void PmixService::fetch(const PmixProcess& process, OnData done) {
    const auto id = group_of_namespace(process.nspace);
    if (!id) {
        done(std::nullopt);
        return;
    }
    worlds_.announce();
    worlds_.learn({*id}, [this, id = *id, rank = process.rank, done](bool known) {
        if (known && rank) {
            worlds_.fetch_endpoints(id, *rank, done);
        } else {
            // What holds for a whole world, the library has had since the world was learnt.
            done(known ? std::optional<std::string>("") : std::nullopt);
        }
    });
}

void PmixService::publish(Rank rank, const std::string& key, const PmixValue& value, Persistence persistence,
                          OnDone done) {
    if (persistence == Persistence::until_read) {
        worlds_.announce();
        exchanges_.hold(rank, key, value);
        done(true);
        return;
    }
    publish_service(link_.lease(), key, value.bytes, persistence == Persistence::for_ever,
                    [done](const auto& result) { done(result.has_value()); });
}

void PmixService::lookup(Rank rank, const std::string& key, bool wait, OnValue done) {
    // The other root lists the members of its communicator. Open MPI 4 makes job ids of them at once.
    const auto admit_members = [this, done](const std::optional<PmixValue>& value) {
        const auto groups = groups_named_in(value ? value->bytes : "");
        if (std::ranges::all_of(groups, [this](auto id) { return worlds_.admit(id); })) {
            done(value);
        }
    };
    if (!wait || !exchanges_.complete(rank, key, admit_members)) {
        lookup_service(link_.lease(), key, wait, [done](const std::optional<std::string>& port) {
            done(port ? std::optional(PmixValue{*port}) : std::nullopt);
        });
    }
}

void PmixService::unpublish(const std::string& key, OnDone done) {
    unpublish_service(link_.lease(), key, [done](const auto& result) { done(result.has_value()); });
}

} // namespace rdv::launch
