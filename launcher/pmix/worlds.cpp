#include "launcher/pmix/worlds.h"

#include <memory>

#include <fmt/core.h>

namespace rdv::launch {
namespace {

std::string description_name(std::uint64_t group_id) {
    return fmt::format("rdv/run/{}/world", world_name(group_id));
}

std::string endpoints_name(std::uint64_t group_id, std::uint32_t job) {
    return fmt::format("rdv/run/{}/endpoints/{}", world_name(group_id), job);
}

v1::Request lookup(const std::string& name, bool wait) {
    v1::Request request;
    request.mutable_lookup()->set_name(name);
    request.mutable_lookup()->set_wait(wait);
    return request;
}

void publish(Group& group, const std::string& name, const google::protobuf::Message& value) {
    v1::Request request;
    request.mutable_publish()->set_name(name);
    request.mutable_publish()->set_value(value.SerializeAsString());
    group.session().send(std::move(request), [&group](const v1::Reply& reply) {
        if (reply.has_error() && reply.error().code() != v1::Error::EXISTS) {
            group.fail("cannot tell other groups how to reach this one: " + reply.error().message());
        }
    });
}

} // namespace

Worlds::Worlds(Group& group, PmixServer& server, wire::World own)
    : group_(group), server_(server), own_(std::move(own)) {
    admit(group_.id());
    add(group_.id(), own_);
}

void Worlds::watch_for_announcement() {
    if (std::exchange(watching_, true)) {
        return;
    }
    group_.session().send(lookup(description_name(group_.id()), /*wait=*/true), [this](const v1::Reply& reply) {
        if (!reply.has_error()) {
            announced_ = true;
            publish_endpoints();
        }
    });
}

void Worlds::announce() {
    if (!std::exchange(announced_, true)) {
        publish(group_, description_name(group_.id()), own_);
    }
}

void Worlds::publish_endpoints() {
    const auto missing = std::make_shared<std::uint32_t>(group_.ranks());
    const auto endpoints = std::make_shared<wire::Endpoints>();
    for (Rank rank = 0; rank < group_.ranks(); ++rank) {
        auto* slot = endpoints->add_ranks();
        PmixServer::export_endpoints(group_.id(), group_.first_rank() + rank,
                                     [this, missing, endpoints, slot](std::string data) {
                                         *slot = std::move(data);
                                         if (--*missing == 0) {
                                             publish(group_, endpoints_name(group_.id(), group_.job()), *endpoints);
                                         }
                                     });
    }
}

bool Worlds::admit(std::uint64_t group_id) {
    const bool distinct = job_ids_.add(group_id);
    if (!distinct) {
        group_.fail(fmt::format("Open MPI would take {} for another job that it has met, by a rare collision of "
                                "job ids; start that group again",
                                namespace_of(group_id)));
    }
    return distinct;
}

void Worlds::learn(std::vector<std::uint64_t> group_ids, const PmixHost::OnDone& done) {
    std::erase_if(group_ids, [this](auto id) { return known_.contains(id); });
    if (group_ids.empty()) {
        done(true);
        return;
    }
    const auto missing = std::make_shared<std::size_t>(group_ids.size());
    const auto complete = std::make_shared<bool>(true);
    for (const auto id : group_ids) {
        group_.session().send(lookup(description_name(id), /*wait=*/false), [=, this](const v1::Reply& reply) {
            if (wire::World world; !reply.has_error() && world.ParseFromString(reply.value()) && admit(id)) {
                add(id, world);
            } else {
                *complete = false;
            }
            if (--*missing == 0) {
                done(*complete);
            }
        });
    }
}

void Worlds::add(std::uint64_t group_id, const wire::World& description) {
    if (known_.contains(group_id)) {
        return;
    }
    std::vector<std::string> hosts;
    std::vector<std::uint32_t> ranks;
    auto& world = known_[group_id];
    for (const auto& job : description.jobs()) {
        hosts.push_back(job.host());
        ranks.push_back(job.ranks());
        world.leases.push_back(job.lease());
    }
    world.layout = Layout(ranks);
    server_.add_world(group_id, world.layout, hosts,
                      group_id == group_.id() ? std::optional(group_.job()) : std::nullopt);
}

void Worlds::fetch_endpoints(std::uint64_t group_id, Rank rank, const PmixHost::OnData& done) {
    const auto& world = at(group_id);
    if (rank >= world.layout.size()) {
        done(std::nullopt);
        return;
    }
    const auto job = world.layout.job_of(rank);
    const auto index = static_cast<int>(rank - world.layout.first_rank(job));
    auto request = lookup(endpoints_name(group_id, job), /*wait=*/true);
    request.add_depends_on(world.leases[job]);
    group_.session().send(std::move(request), [index, done](const v1::Reply& reply) {
        wire::Endpoints endpoints;
        const bool found = endpoints.ParseFromString(reply.value()) && index < endpoints.ranks_size();
        done(found ? std::optional(endpoints.ranks(index)) : std::nullopt);
    });
}

} // namespace rdv::launch
