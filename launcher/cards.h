// What the launchers of a group tell each other before any rank starts, and what follows from it.
#pragma once

#include <string>
#include <vector>

#include "launch.pb.h"
#include "launcher/group.h"
#include "launcher/options.h"
#include "launcher/process/rank_environment.h"

namespace rdv::launch {

using Cards = std::vector<wire::Card>;

/// Throws std::runtime_error if this job alone has too few GPUs for its ranks.
void check_own_devices(const Options& options);

[[nodiscard]] wire::Card own_card(const Options& options, const Variables& variables, const Group& group);

/// Throws std::runtime_error if the jobs disagree on an option that they must share.
[[nodiscard]] Cards read_cards(const Group::Entries& entries);

/// Throws std::runtime_error if the jobs on this host together have too few GPUs.
[[nodiscard]] JobSetting job_setting(const Options& options, Variables variables, const Group& group,
                                     const Cards& cards);

[[nodiscard]] wire::World describe_world(const Layout& layout, const Cards& cards);

} // namespace rdv::launch
