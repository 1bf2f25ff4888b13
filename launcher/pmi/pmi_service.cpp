#include "launcher/pmi/pmi_service.h"

#include "launcher/spawn/spawner.h"
#include "launcher/step/service_names.h"
#include "launcher/step/subset_fence.h"
#include "ompi/job_ids.h"
#include "proto/steps.h"
#include "support/descriptors.h"
#include "support/text.h"

namespace rdv::launch {

PmiService::PmiService(EventLoop& loop, StepLink& link, Ranks& ranks, Spawner& spawner, const wire::Contact& contact)
    : loop_(loop), link_(link), ranks_(ranks), spawner_(spawner),
      engine_(ompi::world_name(link.id()), link.layout(), link.part()), channels_(link.ranks()) {
    engine_.set_spawned(contact.way() != wire::Contact::NONE);
    engine_.set_universe(link.world().universe);
    for (const auto& key : contact.keys()) {
        engine_.preput(key.name(), key.value());
    }
    ranks_.before_exit([this](Rank rank) { read_what_is_there(rank); });
}

Descriptor PmiService::connect(Rank rank, std::uint32_t app) {
    engine_.set_app(rank, app);
    auto ends = make_socket_pair();
    channels_.at(rank) = std::make_unique<Channel>(loop_, std::move(ends[0]));
    listen(rank);
    return std::move(ends[1]);
}

/// Reads only in the callback, so that nothing is read and not yet handled when an exit is judged.
void PmiService::listen(Rank rank) {
    channels_[rank]->when_readable([this, rank] {
        if (read_what_is_there(rank)) {
            listen(rank);
        }
    });
}

bool PmiService::read_what_is_there(Rank rank) {
    std::array<char, 16384> piece{};
    while (channels_[rank]->unwritten_bytes() <= PmiEngine::line_bytes) {
        const auto count = ::recv(channels_[rank]->fd(), piece.data(), piece.size(), MSG_DONTWAIT);
        if (count <= 0) {
            return count < 0 && (errno == EAGAIN || errno == EINTR);
        }
        perform_all(engine_.receive(rank, {piece.data(), static_cast<std::size_t>(count)}));
    }
    ranks_.misbehaved(rank, "sends PMI requests and does not read the answers");
    return false;
}

void PmiService::perform_all(const pmi::Effects& effects) {
    for (const auto& effect : effects) {
        std::visit([this](const auto& which) { this->perform(which); }, effect);
    }
}

void PmiService::perform(const pmi::Send& send) {
    if (!refusal_) {
        channels_.at(send.rank)->write(send.line);
    }
}

void PmiService::perform(const pmi::LastFinalize& last) {
    link_.await_others("finalize", [this, last] { perform(last.answer); });
}

void PmiService::perform(const pmi::Barrier& barrier) {
    if (!barrier.group.name.empty()) {
        enter_group_barrier(barrier);
        return;
    }
    has_met_all_parts_ = true;
    link_.gather_for_mpi(StepLink::Protocol::pmi, barrier.puts, [this](const StepLink::Entries& puts) {
        perform_all(engine_.release_barrier({puts.begin(), puts.end()}));
    });
}

void PmiService::perform(const pmi::Spawn& spawn) {
    spawner_.spawn(link_.first_rank() + spawn.rank, spawn.request, [this, spawn](auto step) {
        perform(pmi::spawn_answer(spawn, step ? ompi::world_name(*step) : ""));
    });
}

void PmiService::enter_group_barrier(const pmi::Barrier& barrier) {
    const auto& group = barrier.group;
    // The world's own fence finds parts with another MPI, and reports the wire-up. The barrier need not wait for it.
    if (group.parts.size() == link_.layout().parts() && !std::exchange(has_met_all_parts_, true)) {
        link_.gather_for_mpi(StepLink::Protocol::pmi, {}, [](const StepLink::Entries& /*none*/) {});
    }
    std::vector<std::uint64_t> leases;
    for (const auto part : group.parts) {
        leases.push_back(lease_of_part(link_.id(), part));
    }
    const auto fence = "rdv/run/" + ompi::world_name(link_.id()) + "/barrier/" + fingerprint(group.name);
    enter_subset_fence(link_.lease(), fence, leases, barrier.puts, [this, name = group.name](const v1::Reply& reply) {
        if (reply.has_error()) {
            link_.fail(reply.error().message(), "the ranks wait in MPI_Init, or for a communicator, in vain");
        } else {
            perform_all(engine_.release_barrier({reply.fence().data().begin(), reply.fence().data().end()}, name));
        }
    });
}

void PmiService::perform(const pmi::NameCall& call) {
    const auto answer = [this, call](const v1::Reply& reply) {
        perform(pmi::name_answer(call, !reply.has_error(), reply.value()));
    };
    switch (call.verb) {
    case pmi::NameCall::Verb::publish:
        publish_service(link_, {call.name}, {call.port}, answer);
        break;
    case pmi::NameCall::Verb::lookup:
        lookup_service(link_, {call.name}, /*take=*/false, answer);
        break;
    case pmi::NameCall::Verb::unpublish:
        unpublish_service(link_, {call.name}, answer);
        break;
    }
}

} // namespace rdv::launch
