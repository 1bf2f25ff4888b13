// Tells the PMIx library of worlds and ranks. These throw std::runtime_error.
#pragma once

#include "launcher/pmix/library/launcher_line.h"

namespace rdv::launch::libpmix {

/// `folder` is for the ranks' files.
void add_world(const wire::PmixOrder::World& world, const std::string& folder);

// These fill in `result` and send it.
void add_ranks(const wire::PmixOrder::Ranks& ranks, Event result);
void export_endpoints(const wire::PmixOrder::Ranks& ranks, Event result);

} // namespace rdv::launch::libpmix
