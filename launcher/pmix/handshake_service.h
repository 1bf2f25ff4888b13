// Takes the steps of Open MPI's accept and connect, as ompi/handshakes.h describes them, to the server.
#pragma once

#include "launcher/pmix/pmix_server.h"
#include "launcher/step/step_link.h"
#include "ompi/handshakes.h"
#include "proto/pair_wait.h"

namespace rdv::launch {

class HandshakeService {
public:
    /// `timeout_ms` bounds the wait for a partner; 0 does not. A handshake that breaks after its first step fails the
    /// step, since Open MPI cannot return an error there.
    HandshakeService(StepLink& link, std::uint64_t timeout_ms);

    void found_port(const std::string& port, std::uint64_t publisher) { handshakes_.found_port(port, publisher); }

    // The two halves of a step. Both return false, and do nothing, for a key that is no part of one.
    [[nodiscard]] bool hold(Rank rank, const std::string& key, const PmixValue& value);
    [[nodiscard]] bool swap_for(Rank rank, const std::string& wanted_key, const PmixHost::OnValue& done);

private:
    void find_partner(const ompi::Swap& swap, const PairWait& wait, const PmixHost::OnValue& done);
    void swap_offers(const ompi::Swap& swap, const PmixHost::OnValue& done);
    void give_up(const ompi::Swap& swap, const v1::Error& error, const PmixHost::OnValue& done);

    StepLink& link_;
    PairWait::Timeout timeout_;
    ompi::Handshakes handshakes_;
};

} // namespace rdv::launch
