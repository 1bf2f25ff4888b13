// What `rdv status`, `timing` and `events` print for people. Nothing here does I/O.
#pragma once

#include <string>
#include <vector>

#include "rdv/v1/rdv.pb.h"

namespace rdv::views {

struct Detail {
    /// Every job of every group, and rdv's own names and fences.
    bool all = false;
    bool progress_bars = false;
};

[[nodiscard]] std::string status_text(const v1::Status& status, Detail detail);
[[nodiscard]] std::string timing_text(const v1::GroupStatus& group, std::int64_t now_ms);
[[nodiscard]] std::string event_text(const v1::Event& event);

/// The job's index; empty if it has none.
[[nodiscard]] std::string index_text(const v1::Member& member);
/// The heading of the column of steps ("STEP" in a held group, else "ATTEMPT"), and a step's cell in that column.
[[nodiscard]] std::string step_heading(const v1::GroupStatus& group);
[[nodiscard]] std::string step_number(const v1::GroupStatus& group, const v1::StepStatus& step);

} // namespace rdv::views
