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

/// Throws EndlessTakeovers if live servers keep being replaced. Servers outside `ports` are not counted, since the user
/// may have set that range to cure it.
void refuse_endless_takeovers(const std::vector<store::EarlierServer>& earlier, const std::optional<PortRange>& ports);

/// Returns the last server if a job had started it, and its host answers that the port is closed. That job has then
/// most likely been killed together with the server, and is not merely cut off. Takes up to a second.
[[nodiscard]] std::optional<store::EarlierServer> killed_with_its_job(const std::vector<store::EarlierServer>& earlier);

} // namespace rdv::server
