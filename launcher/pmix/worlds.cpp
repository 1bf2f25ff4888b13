#include "launcher/pmix/worlds.h"

#include <memory>

#include <fmt/core.h>

#include "proto/steps.h"

namespace rdv::launch {
namespace {

std::string announcement_name(std::uint64_t step_id) {
    return fmt::format("rdv/run/{}/world", ompi::world_name(step_id));
}

std::string endpoints_name(std::uint64_t step_id, std::uint32_t part) {
    return fmt::format("rdv/run/{}/endpoints/{}", ompi::world_name(step_id), part);
}

v1::Request lookup(const std::string& name, bool wait) {
    v1::Request request;
    request.mutable_lookup()->set_name(name);
    request.mutable_lookup()->set_wait(wait);
    return request;
}

void publish(StepLink& link, const std::string& name, const std::string& value) {
    v1::Request request;
    request.mutable_publish()->set_name(name);
    request.mutable_publish()->set_value(value);
    link.lease().send(std::move(request), [&link](const v1::Reply& reply) {
        if (reply.has_error() && reply.error().code() != v1::Error::EXISTS) {
            link.fail("cannot tell other groups how to reach this one: " + reply.error().message());
        }
    });
}

} // namespace

Worlds::Worlds(StepLink& link, PmixServer& server) : link_(link), server_(server) {
    admit(link_.id());
    known_[link_.id()] = link_.world();
}

void Worlds::watch_for_announcement() {
    if (std::exchange(watching_, true)) {
        return;
    }
    link_.lease().send(lookup(announcement_name(link_.id()), /*wait=*/true), [this](const v1::Reply& reply) {
        if (!reply.has_error()) {
            announced_ = true;
            publish_endpoints();
        }
    });
}

void Worlds::announce() {
    if (!std::exchange(announced_, true)) {
        publish(link_, announcement_name(link_.id()), "");
    }
}

void Worlds::publish_endpoints() {
    const auto missing = std::make_shared<std::uint32_t>(link_.ranks());
    const auto endpoints = std::make_shared<wire::Endpoints>();
    for (Rank rank = 0; rank < link_.ranks(); ++rank) {
        auto* slot = endpoints->add_ranks();
        server_.export_endpoints(
            link_.id(), link_.first_rank() + rank, [this, missing, endpoints, slot](std::string data) {
                *slot = std::move(data);
                if (--*missing == 0) {
                    publish(link_, endpoints_name(link_.id(), link_.part()), endpoints->SerializeAsString());
                }
            });
    }
}

bool Worlds::admit(std::uint64_t step_id) {
    const bool distinct = job_ids_.add(ompi::namespace_of(step_id));
    if (!distinct) {
        link_.fail(fmt::format("Open MPI would take {} for another job that it has met, by a rare collision of "
                               "job ids; start that group again",
                               ompi::namespace_of(step_id)));
    }
    return distinct;
}

void Worlds::learn(std::vector<std::uint64_t> step_ids, const PmixHost::OnDone& done) {
    std::erase_if(step_ids, [this](auto id) { return known_.contains(id); });
    if (step_ids.empty()) {
        done(true);
        return;
    }
    const auto missing = std::make_shared<std::size_t>(step_ids.size());
    const auto complete = std::make_shared<bool>(true);
    for (const auto id : step_ids) {
        v1::Request request;
        request.mutable_describe_step()->set_step_id(id);
        link_.lease().send(std::move(request), [=, this](const v1::Reply& reply) {
            if (reply.has_error() || !admit(id)) {
                *complete = false;
            } else if (!known_.contains(id)) {
                server_.add_other_world(known_[id] = world_of(reply.assignment().plan()));
            }
            if (--*missing == 0) {
                done(*complete);
            }
        });
    }
}

void Worlds::fetch_endpoints(std::uint64_t step_id, Rank rank, const PmixHost::OnData& done) {
    const auto& world = at(step_id);
    if (rank >= world.layout.size()) {
        done(std::nullopt);
        return;
    }
    const auto part = world.layout.part_of(rank);
    const auto index = static_cast<int>(rank - world.layout.first_rank(part));
    auto request = lookup(endpoints_name(step_id, part), /*wait=*/true);
    request.add_depends_on(lease_of_part(step_id, part));
    link_.lease().send(std::move(request), [index, done](const v1::Reply& reply) {
        wire::Endpoints endpoints;
        const bool found = endpoints.ParseFromString(reply.value()) && index < endpoints.ranks_size();
        done(found ? std::optional(endpoints.ranks(index)) : std::nullopt);
    });
}

} // namespace rdv::launch
