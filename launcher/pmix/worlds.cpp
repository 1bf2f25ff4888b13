#include "launcher/pmix/worlds.h"

#include <algorithm>
#include <memory>

#include <fmt/core.h>

#include "proto/steps.h"

namespace rdv::launch {
namespace {

/// The ranks may still be leaving a world that has just ended.
constexpr std::size_t kept_ended_worlds = 16;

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
    const auto is_known = [this](std::uint64_t id) { return known_.contains(id); };
    const auto wanted = std::make_shared<const std::vector<std::uint64_t>>(step_ids);
    std::erase_if(step_ids, is_known);
    if (step_ids.empty()) {
        done(true);
        return;
    }
    const auto missing = std::make_shared<std::size_t>(step_ids.size());
    for (const auto id : step_ids) {
        v1::Request request;
        request.mutable_describe_step()->set_step_id(id);
        link_.lease().send(std::move(request), [=, this](const v1::Reply& reply) {
            if (!reply.has_error() && admit(id) && !is_known(id)) {
                server_.add_other_world(known_[id] = world_of(reply.assignment().plan()));
                forget_after_its_end(id, 0);
            }
            if (--*missing == 0) {
                done(std::ranges::all_of(*wanted, is_known));
            }
        });
    }
}

void Worlds::forget_after_its_end(std::uint64_t step_id, std::uint64_t known_revision) {
    v1::Request request;
    request.mutable_follow_step()->set_step_id(step_id);
    request.mutable_follow_step()->set_known_revision(known_revision);
    link_.lease().send(std::move(request), [this, step_id](const v1::Reply& reply) {
        // A step that the server has forgotten may be well.
        if (!reply.has_step()) {
            return;
        }
        if (reply.step().ended_ms() == 0) {
            forget_after_its_end(step_id, reply.step().revision());
            return;
        }
        ended_.push_back(step_id);
        if (ended_.size() > kept_ended_worlds) {
            server_.remove_other_world(ended_.front());
            known_.erase(ended_.front());
            ended_.pop_front();
        }
    });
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
