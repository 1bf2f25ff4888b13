// Open MPI's accept and connect are a series of exchanges between two roots: each publishes a value to
// be read once, and then waits for the other's. Here the two halves become one fence of two, so that
// connectors queue, and no value is lost when its publisher exits.
#pragma once

#include <map>
#include <string>

#include "launch.pb.h"
#include "launcher/pmix/pmix_server.h"
#include "transport/client.h"

namespace rdv::launch {

class Exchanges {
public:
    /// `timeout_ms` bounds the wait for a partner; 0 does not.
    Exchanges(Lease& session, std::uint64_t timeout_ms) : session_(session), timeout_ms_(timeout_ms) {}

    /// Keeps what the rank publishes until it asks for the other side's.
    void hold(Rank rank, const std::string& key, const PmixValue& value);
    /// False, without a call to `done`, if the rank holds nothing that goes with `wanted_key`.
    bool complete(Rank rank, const std::string& wanted_key, const PmixHost::OnValue& done);

private:
    struct Meeting {
        std::string own_key;
        std::string wanted_key;
        wire::Offer offer;
        PmixHost::OnValue done;
    };

    void meet(Meeting meeting);
    void confirm(const Meeting& meeting, const wire::Offer& answer);

    Lease& session_;
    std::uint64_t timeout_ms_;
    std::multimap<Rank, std::pair<std::string, PmixValue>> held_;
    /// The lease of the launcher that each port was last met on.
    std::map<std::string, std::uint64_t> partners_;
};

} // namespace rdv::launch
