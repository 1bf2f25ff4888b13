#include "launcher/pmix/endpoints.h"

#include <memory>

#include <fmt/core.h>

#include "ompi/job_ids.h"
#include "proto/steps.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

std::string announcement_name(std::uint64_t step_id) {
    return fmt::format("rdv/run/{}/world", ompi::world_name(step_id));
}

std::string endpoints_name(std::uint64_t step_id, std::uint32_t part) {
    return fmt::format("rdv/run/{}/endpoints/{}", ompi::world_name(step_id), part);
}

std::string joined(const StepLink::Entries& entries) {
    std::string whole;
    for (const auto entry : entries) {
        whole += entry;
    }
    return whole;
}

v1::Request wait_for(const std::string& name) {
    v1::Request request;
    request.mutable_lookup()->set_name(name);
    request.mutable_lookup()->set_wait(true);
    return request;
}

} // namespace

Endpoints::Endpoints(StepLink& link, EndpointExchange exchange, Export export_rank)
    : link_(link), export_rank_(std::move(export_rank)), is_on_demand_(is_on_demand(exchange, link.layout())) {}

void Endpoints::watch_for_announcement() {
    if (std::exchange(watching_, true)) {
        return;
    }
    link_.lease().send(wait_for(announcement_name(link_.id())), [this](const v1::Reply& reply) {
        if (!reply.has_error()) {
            announced_ = true;
            if (!is_published_) {
                publish_own([] {});
            }
        }
    });
}

void Endpoints::announce() {
    if (!std::exchange(announced_, true)) {
        publish(announcement_name(link_.id()), "", /*replace=*/false);
    }
}

void Endpoints::publish(const std::string& name, const std::string& value, bool replace) {
    v1::Request request;
    request.mutable_publish()->set_name(name);
    request.mutable_publish()->set_value(value);
    request.mutable_publish()->set_replace(replace);
    link_.lease().send(std::move(request), [this](const v1::Reply& reply) {
        if (reply.has_error() && reply.error().code() != v1::Error::EXISTS) {
            link_.fail("cannot tell other jobs how to reach this one: " + reply.error().message());
        }
    });
}

void Endpoints::publish_own(const Action& then) {
    const auto missing = std::make_shared<std::uint32_t>(link_.ranks());
    const auto own = std::make_shared<wire::Endpoints>();
    for (Rank rank = 0; rank < link_.ranks(); ++rank) {
        export_rank_(link_.first_rank() + rank, [this, missing, own, then, slot = own->add_ranks()](std::string data) {
            *slot = std::move(data);
            if (--*missing == 0) {
                publish(endpoints_name(link_.id(), link_.part()), own->SerializeAsString(), /*replace=*/true);
                is_published_ = true;
                then();
            }
        });
    }
}

void Endpoints::fence(const std::string& data, const OnData& done) {
    if (!is_on_demand_ || data.empty()) {
        link_.gather_for_mpi(StepLink::Protocol::pmix, data, [done](const auto& entries) { done(joined(entries)); });
        return;
    }
    // The fence carries no endpoints. The library later asks for each one that a fence has not given it.
    const auto enter = [this, data, done] {
        link_.gather_for_mpi(StepLink::Protocol::pmix, {}, [this, data, done](const auto& entries) {
            std::erase_if(fetched_, [](const auto& entry) { return entry.second.waiting.empty(); });
            done(data + joined(entries));
        });
    };
    // When endpoints are published again, that must end before the fence, so that no peer reads stale ones. The first
    // time, peers wait for the name anyway. The fence must not wait then, because the library never exports a rank that
    // has no data.
    if (is_published_) {
        publish_own(enter);
    } else {
        publish_own([] {});
        enter();
    }
}

void Endpoints::fetch(const World& world, Rank rank, const OnData& done) {
    if (rank >= world.layout.size()) {
        done(std::nullopt);
        return;
    }
    const Part part{world.step_id, world.layout.part_of(rank)};
    auto& fetched = fetched_[part];
    fetched.waiting.emplace_back(rank - world.layout.first_rank(part.index), done);
    if (fetched.endpoints) {
        deliver(part);
    } else if (fetched.waiting.size() == 1) {
        auto request = wait_for(endpoints_name(part.step_id, part.index));
        request.add_depends_on(lease_of_part(part.step_id, part.index));
        link_.lease().send(std::move(request), [this, part](const v1::Reply& reply) {
            if (reply.has_error() && part.step_id == link_.id() && !std::exchange(has_complained_, true)) {
                tell_user(fmt::format("cannot learn how to reach rank {}: {}", link_.layout().first_rank(part.index),
                                      reply.error().message()));
            }
            static_cast<void>(fetched_.at(part).endpoints.emplace().ParseFromString(reply.value()));
            deliver(part);
        });
    }
}

void Endpoints::deliver(Part part) {
    auto& [endpoints, waiting] = fetched_.at(part);
    const auto count = endpoints ? endpoints->ranks_size() : 0;
    for (const auto& [index, done] : std::exchange(waiting, {})) {
        done(endpoints && std::cmp_less(index, count) ? std::optional(endpoints->ranks(static_cast<int>(index)))
                                                      : std::nullopt);
    }
    // Do not cache other worlds, since spawned ones come and go. Do not cache a failure either, since a retry may
    // succeed.
    if (part.step_id != link_.id() || count == 0) {
        fetched_.erase(part);
    }
}

} // namespace rdv::launch
