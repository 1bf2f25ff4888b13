// What `rdv ps` prints: the server's record of each rank, with what its launcher has found. Nothing here does I/O.
#pragma once

#include <map>
#include <string>

#include "inspection.pb.h"
#include "rdv/v1/rdv.pb.h"

namespace rdv::inspect {

/// By the step's id and the rank.
using Findings = std::map<std::pair<std::uint64_t, std::uint64_t>, launch::wire::Answer>;

[[nodiscard]] std::string ps_text(const v1::GroupStatus& group, const Findings& findings = {});
[[nodiscard]] std::string ps_json(const v1::GroupStatus& group, const Findings& findings);

} // namespace rdv::inspect
