#include "launcher/pmix/pmix_service.h"

#include <algorithm>
#include <set>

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

PmixService::PmixService(StepLink& link, Ranks& ranks, PmixServer& server, std::uint64_t timeout_ms, Spawner& spawner)
    : link_(link), ranks_(ranks), worlds_(link, server), handshakes_(link.lease(), timeout_ms), spawns_(spawner) {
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
    if (participants.size() == 1 &&
        participants[0] == PmixProcess{ompi::namespace_of(link_.id()), PmixProcess::whole_job}) {
        link_.gather_for_mpi(StepLink::Protocol::pmix, data,
                             [done](const StepLink::Entries& all) { done(joined(all)); });
        return;
    }
    std::set<std::uint64_t> steps;
    for (const auto& process : participants) {
        const auto id = ompi::step_of_namespace(process.job);
        if (!id) {
            refused(std::nullopt, "a connection to a job that rdv run did not start");
            done(std::nullopt);
            return;
        }
        steps.insert(*id);
    }
    worlds_.learn({steps.begin(), steps.end()}, [this, participants, data, done](bool all_known) {
        if (all_known) {
            enter_fence(participants, data, done);
        } else {
            tell_user("a group that this one connects to has ended");
            done(std::nullopt);
        }
    });
}

/// A fence among the launchers of the participants, named after the participants.
void PmixService::enter_fence(const std::vector<PmixProcess>& listed, const std::string& data, const OnData& done) {
    const auto world_named = [this](const std::string& job) -> const World& {
        return worlds_.at(ompi::step_of_namespace(job).value_or(0));
    };
    const ompi::Participants participants(listed,
                                          [&](const std::string& job) { return world_named(job).layout.size(); });
    std::vector<std::uint64_t> leases;
    for (const auto& [job, rank] : participants.all()) {
        if (const auto& world = world_named(job); rank < world.layout.size()) {
            leases.push_back(lease_of_part(world.step_id, world.layout.part_of(rank)));
        }
    }
    leases.erase(std::unique(leases.begin(), leases.end()), leases.end());

    v1::Request request;
    request.mutable_depends_on()->Add(leases.begin(), leases.end());
    auto& fence = *request.mutable_enter_fence();
    fence.set_name(participants.fence_name("run/among"));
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
    const auto id = ompi::step_of_namespace(process.job);
    if (!id) {
        done(std::nullopt);
        return;
    }
    worlds_.announce();
    worlds_.learn({*id}, [this, id = *id, rank = process.rank, done](bool known) {
        if (known && rank != PmixProcess::whole_job) {
            worlds_.fetch_endpoints(id, rank, done);
        } else {
            // What holds for a whole world, the library has had since the world was learnt.
            done(known ? std::optional<std::string>("") : std::nullopt);
        }
    });
}

void PmixService::publish(Rank rank, const Service& key, const PmixValue& value, Persistence persistence, OnDone done) {
    if (persistence == Persistence::until_read &&
        (spawns_.drops_publish(key.name) || handshakes_.hold(rank, key.name, value))) {
        worlds_.announce();
        done(true);
        return;
    }
    publish_service(link_, key, value.bytes, persistence == Persistence::for_ever,
                    [done](const v1::Reply& reply) { done(!reply.has_error()); });
}

void PmixService::lookup(Rank rank, const Service& key, bool wait, OnValue done) {
    if (spawns_.answers_lookup(key.name, done)) {
        return;
    }
    // The other root lists the members of its communicator. Open MPI 4 makes job ids of them at once.
    const auto admit_members = [this, done](const std::optional<PmixValue>& value) {
        const auto steps = ompi::steps_named_in(value ? value->bytes : "");
        if (std::ranges::all_of(steps, [this](auto id) { return worlds_.admit(id); })) {
            done(value);
        }
    };
    if (!wait || !handshakes_.swap_for(rank, key.name, admit_members)) {
        lookup_service(link_, key, wait, [this, done](const v1::Reply& reply) {
            handshakes_.found_port(reply.value(), reply.publisher());
            done(reply.has_error() ? std::nullopt : std::optional(PmixValue{reply.value()}));
        });
    }
}

void PmixService::unpublish(const Service& key, OnDone done) {
    unpublish_service(link_, key, [done](const v1::Reply& reply) { done(!reply.has_error()); });
}

} // namespace rdv::launch
