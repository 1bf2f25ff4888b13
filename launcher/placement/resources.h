// What a part's ranks get of their host: a GPU each, and whether they have to share processors.
#pragma once

#include "launcher/options.h"
#include "launcher/placement/layout.h"

namespace rdv::launch {

/// Warns if this job alone has too few GPUs for its ranks. With `require_devices` it throws std::runtime_error instead.
void check_own_devices(const Options& options);

/// For each of the part's ranks, an index into the GPUs that the job sees; or none for any.
/// Warns or throws likewise if the parts on this host together have too few.
[[nodiscard]] std::vector<std::uint32_t> devices_of_part(const Options& job, const wire::StepOptions& step,
                                                         const v1::Assignment& assignment, const Layout& layout);

[[nodiscard]] bool is_oversubscribed(const v1::Assignment& assignment);

} // namespace rdv::launch
