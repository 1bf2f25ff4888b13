// A group's state in words, for the terminal and the page alike.
#pragma once

#include <string>
#include <vector>

#include "rdv/v1/rdv.pb.h"

namespace rdv {

/// Printable lines. The first is like "running for 12m05s, with 8 jobs and 128 ranks". While the group gathers, the
/// second counts its jobs.
[[nodiscard]] std::vector<std::string> summary_of(const v1::GroupStatus& group, std::int64_t now_ms);
/// That the command of --until runs, or has overruled a failure. Mostly nothing.
[[nodiscard]] std::vector<std::string> check_line(const v1::GroupStatus& group, std::int64_t now_ms);
/// How long the step has been silent, and which failures it has outlived. Mostly none.
[[nodiscard]] std::vector<std::string> watch_lines(const v1::GroupStatus& group, const v1::StepStatus& step);

/// "host-hours: 12.5 waiting, 340 running; 4% idle".
[[nodiscard]] std::string host_hours_text(std::uint64_t waiting_ms, std::uint64_t running_ms);
/// From 0 to 1.
[[nodiscard]] double idle_share(std::uint64_t waiting_ms, std::uint64_t running_ms);

/// "attempt 2" or "step 2".
[[nodiscard]] std::string title_of(const v1::GroupStatus& group, const v1::StepStatus& step);
/// For a step that has a failure: "step 3 failed", or "attempt 2 was handed over".
[[nodiscard]] std::string outcome_of(const v1::GroupStatus& group, const v1::StepStatus& step);

/// "12m05s". Never negative, though clocks can step.
[[nodiscard]] std::string time_between(std::int64_t from_ms, std::int64_t to_ms);

/// "12m05s ago".
[[nodiscard]] std::string ago(std::int64_t time_ms, std::int64_t now_ms);

} // namespace rdv
