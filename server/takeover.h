// What an autostarted server concludes from the servers that had its state before it.
#pragma once

#include "server/network.h"
#include "server/store/file_store.h"

namespace rdv::server {

/// The hosts cannot reach each other's servers, so one more would be of no use.
class EndlessTakeovers : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// Throws EndlessTakeovers if live servers keep being replaced. Those outside `ports` prove nothing about it.
void refuse_endless_takeovers(const std::vector<store::EarlierServer>& earlier, const std::optional<PortRange>& ports);

/// The last server, if a job had started it and it is gone from a host that still answers. Then that job has most
/// likely been killed with it, and is not merely cut off. Takes up to a second.
[[nodiscard]] std::optional<store::EarlierServer> killed_with_its_job(const std::vector<store::EarlierServer>& earlier);

} // namespace rdv::server
