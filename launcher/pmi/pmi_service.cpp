#include "launcher/pmi/pmi_service.h"

#include "launcher/service_names.h"
#include "launcher/spawn/spawner.h"
#include "ompi/job_ids.h"
#include "support/descriptors.h"

namespace rdv::launch {

PmiService::PmiService(EventLoop& loop, StepLink& link, Ranks& ranks, Spawner& spawner, const wire::Contact& contact)
    : loop_(loop), link_(link), ranks_(ranks), spawner_(spawner),
      engine_(ompi::world_name(link.id()), link.layout(), link.part()), channels_(link.ranks()) {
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
    channels_.at(send.rank)->write(send.line);
}

void PmiService::perform(const pmi::Barrier& barrier) {
    link_.gather_for_mpi(StepLink::Protocol::pmi, barrier.puts,
                         [this](const StepLink::Entries& puts) { perform_all(engine_.release_barrier(puts)); });
}

void PmiService::perform(const pmi::Spawn& spawn) {
    spawner_.spawn(link_.first_rank() + spawn.rank, spawn.request,
                   [this, rank = spawn.rank](auto step) { perform(pmi::spawn_answer(rank, step.has_value())); });
}

void PmiService::perform(const pmi::NameCall& call) {
    const auto answer = [this, call](const v1::Reply& reply) {
        perform(pmi::name_answer(call, !reply.has_error(), reply.value()));
    };
    switch (call.verb) {
    case pmi::NameCall::Verb::publish:
        publish_service(link_, {call.name}, call.port, /*persistent=*/false, answer);
        break;
    case pmi::NameCall::Verb::lookup:
        lookup_service(link_, {call.name}, /*wait=*/false, answer);
        break;
    case pmi::NameCall::Verb::unpublish:
        unpublish_service(link_, {call.name}, answer);
        break;
    }
}

} // namespace rdv::launch
