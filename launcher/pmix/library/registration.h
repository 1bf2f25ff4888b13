// Tells the PMIx library of worlds and ranks. These throw std::runtime_error.
#pragma once

#include "launcher/pmix/library/launcher_connection.h"

namespace rdv::launch::libpmix {

/// `folder` is for the ranks' files.
void add_world(const wire::PmixOrder::World& world, const std::string& folder);
void announce_deaths(const wire::PmixOrder::Deaths& deaths);
void remove_world(const std::string& nspace);

/// What to add to the endpoints of another world's rank, so that its PMIX_NODEID comes with them. The library leaves
/// out all that it knows of a world when it has had to fetch them, and a rank never asks for a node id by itself.
[[nodiscard]] std::string node_id_as_endpoint(const pmix_proc_t& process);

// These fill in `result` and send it.
void add_ranks(const wire::PmixOrder::Ranks& ranks, Event result);
void export_endpoints(const wire::PmixOrder::Ranks& ranks, Event result);

} // namespace rdv::launch::libpmix
