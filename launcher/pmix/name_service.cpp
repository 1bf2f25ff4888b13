#include "launcher/pmix/name_service.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "process/process.pb.h"

namespace rdv::launch {
namespace {

using wire::NameAttributes;
using wire::NameCall;

/// An action that runs `done` when it has itself been run `count` times.
Action after(std::size_t count, Action done) {
    if (count == 0) {
        done();
    }
    return [left = std::make_shared<std::size_t>(count), done = std::move(done)] {
        if (--*left == 0) {
            done();
        }
    };
}

NameAttributes attributes_in(const v1::Reply& reply) {
    NameAttributes attributes;
    return attributes.ParseFromString(reply.attributes()) ? attributes : NameAttributes();
}

} // namespace

/// A lookup alternates between reading the names that exist and waiting for the others. Waiting takes no name, so it
/// can be cancelled at any time.
struct NameService::Lookup {
    using Clock = std::chrono::steady_clock;

    std::set<Service> missing;
    std::size_t awaited = 0;
    std::optional<Clock::time_point> deadline;
    PmixHost::OnAnswer done;
    wire::PmixOrder::Answer answer;
    bool gives_up = false;
    std::vector<Call> waits;
};

NameService::NameService(StepLink& link, Worlds& worlds, Endpoints& endpoints, SpawnService& spawns,
                         std::uint64_t timeout_ms)
    : link_(link), worlds_(worlds), endpoints_(endpoints), spawns_(spawns), handshakes_(link, timeout_ms) {}

Service NameService::service_of(Rank rank, const NameCall& call, const std::string& key) const {
    switch (call.range()) {
    case NameCall::WORLD:
        return {key, ompi::namespace_of(link_.id())};
    case NameCall::HOST:
        return {key, "host:" + node_name(host_name())};
    case NameCall::PROCESS:
        return {key, fmt::format("{}:{}", ompi::namespace_of(link_.id()), rank)};
    default:
        return {key};
    }
}

void NameService::publish(Rank rank, const NameCall& call, const PmixHost::OnDone& done) {
    const bool until_read = call.persistence() == NameCall::UNTIL_READ;
    if (const auto& name = call.names(0);
        until_read && call.names_size() == 1 &&
        (spawns_.drops_publish(name.key()) ||
         handshakes_.hold(rank, name.key(), {name.value(), name.attributes().type() == NameAttributes::TEXT}))) {
        endpoints_.announce();
        done(true);
        return;
    }
    const auto count = static_cast<std::size_t>(call.names_size());
    const auto made = std::make_shared<std::vector<Service>>();
    const auto one_done = after(count, [=, this, with_process = call.persistence() == NameCall::WITH_PROCESS] {
        const bool succeeded = made->size() == count;
        const auto one_undone = after(succeeded ? 0 : made->size(), [done, succeeded] { done(succeeded); });
        for (const auto& service : *made) {
            if (succeeded) {
                published_[rank][service] = with_process;
            } else {
                unpublish_service(link_, service, [one_undone](const v1::Reply& /*reply*/) { one_undone(); });
            }
        }
    });
    for (const auto& name : call.names()) {
        auto attributes = name.attributes();
        attributes.set_until_read(until_read);
        const auto service = service_of(rank, call, name.key());
        publish_service(link_, service,
                        {name.value(), attributes.SerializeAsString(), call.persistence() == NameCall::FOR_EVER},
                        [made, service, one_done](const v1::Reply& reply) {
                            if (!reply.has_error()) {
                                made->push_back(service);
                            }
                            one_done();
                        });
    }
}

bool NameService::swap_in_handshake(Rank rank, const std::string& key, const PmixHost::OnAnswer& done) {
    const PmixHost::OnValue on_value = [=, this](const std::optional<PmixValue>& value) {
        // The other root lists the members of its communicator. Open MPI 4 makes job ids of them at once.
        const auto steps = ompi::steps_named_in(value ? value->bytes : "");
        if (!std::ranges::all_of(steps, [this](auto id) { return worlds_.admit(id); })) {
            return;
        }
        wire::PmixOrder::Answer answer;
        if (value) {
            auto& name = *answer.add_names();
            name.set_key(key);
            name.set_value(value->bytes);
            name.mutable_attributes()->set_type(value->is_text ? NameAttributes::TEXT : NameAttributes::BYTES);
        }
        done(answer);
    };
    return spawns_.answers_lookup(key, on_value) || handshakes_.swap_for(rank, key, on_value);
}

void NameService::lookup(Rank rank, const NameCall& call, const PmixHost::OnAnswer& done) {
    if (call.awaited() > 0 && call.names_size() == 1 && swap_in_handshake(rank, call.names(0).key(), done)) {
        return;
    }
    const auto lookup = std::make_shared<Lookup>();
    for (const auto& name : call.names()) {
        lookup->missing.insert(service_of(rank, call, name.key()));
    }
    lookup->awaited = std::min<std::size_t>(call.awaited(), lookup->missing.size());
    lookup->done = done;
    if (call.timeout_s() != 0) {
        lookup->deadline = Lookup::Clock::now() + std::chrono::seconds(call.timeout_s());
    }
    read_missing(lookup);
}

void NameService::read_missing(const Lookups& lookup) {
    const auto missing = lookup->missing;
    const auto one_done = after(missing.size(), [this, lookup] {
        if (lookup->gives_up || std::cmp_greater_equal(lookup->answer.names_size(), lookup->awaited)) {
            lookup->done(lookup->answer);
        } else {
            await_missing(lookup);
        }
    });
    for (const auto& service : missing) {
        read_one(lookup, service, /*take=*/false, one_done);
    }
}

void NameService::read_one(const Lookups& lookup, const Service& service, bool take, const Action& done) {
    lookup_service(link_, service, take, [=, this](const v1::Reply& reply) {
        const auto attributes = attributes_in(reply);
        if (attributes.until_read() && !take) {
            read_one(lookup, service, /*take=*/true, done);
            return;
        }
        if (!reply.has_error()) {
            handshakes_.found_port(reply.value(), reply.publisher());
            lookup->missing.erase(service);
            auto& name = *lookup->answer.add_names();
            name.set_key(service.name);
            name.set_value(reply.value());
            *name.mutable_attributes() = attributes;
        } else if (reply.error().code() != v1::Error::NOT_FOUND) {
            lookup->gives_up = true;
        }
        done();
    });
}

void NameService::await_missing(const Lookups& lookup) {
    std::uint64_t timeout_ms = 0;
    if (lookup->deadline) {
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(*lookup->deadline - Lookup::Clock::now());
        timeout_ms = static_cast<std::uint64_t>(std::max<std::int64_t>(left.count(), 1));
    }
    const auto lacking =
        std::make_shared<std::size_t>(lookup->awaited - static_cast<std::size_t>(lookup->answer.names_size()));
    for (const auto& service : lookup->missing) {
        lookup->waits.push_back(await_service(link_, service, timeout_ms, [this, lookup, lacking](const auto& reply) {
            lookup->gives_up = reply.has_error();
            lookup->answer.set_timed_out(reply.error().code() == v1::Error::TIMED_OUT);
            if (lookup->gives_up || --*lacking == 0) {
                lookup->waits.clear();
                read_missing(lookup);
            }
        }));
    }
}

void NameService::unpublish(Rank rank, const NameCall& call, const PmixHost::OnDone& done) {
    if (call.names().empty()) {
        withdraw(rank, /*only_with_process=*/false, [done] { done(true); });
        return;
    }
    const auto all_found = std::make_shared<bool>(true);
    const auto one_done = after(static_cast<std::size_t>(call.names_size()), [done, all_found] { done(*all_found); });
    for (const auto& name : call.names()) {
        const auto service = service_of(rank, call, name.key());
        published_[rank].erase(service);
        unpublish_service(link_, service, [all_found, one_done](const v1::Reply& reply) {
            *all_found = *all_found && !reply.has_error();
            one_done();
        });
    }
}

void NameService::finalized(Rank rank) {
    withdraw(rank, /*only_with_process=*/true, [] {});
}

/// Each name is looked up first, and unpublished only if it is still this rank's. Another may have published it since.
void NameService::withdraw(Rank rank, bool only_with_process, const Action& done) {
    std::vector<Service> services;
    std::erase_if(published_[rank], [&](const auto& entry) {
        if (entry.second || !only_with_process) {
            services.push_back(entry.first);
        }
        return entry.second || !only_with_process;
    });
    const auto one_done = after(services.size(), done);
    for (const auto& service : services) {
        lookup_service(link_, service, /*take=*/false, [=, this](const v1::Reply& reply) {
            const auto holder = attributes_in(reply);
            if (holder.nspace() == ompi::namespace_of(link_.id()) && holder.rank() == rank) {
                unpublish_service(link_, service, [one_done](const v1::Reply& /*reply*/) { one_done(); });
            } else {
                one_done();
            }
        });
    }
}

} // namespace rdv::launch
