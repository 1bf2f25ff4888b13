// The JSON of `--json` and of the HTTP page. docs/reference/monitoring.md promises it: fields are only ever added.
// Each function returns one line of ASCII, with its newline.
#pragma once

#include <string>

#include "rdv/v1/rdv.pb.h"

namespace rdv {

struct Diagnosis;

[[nodiscard]] std::string status_json(const v1::Status& status);
[[nodiscard]] std::string processes_json(const v1::GroupStatus& group);
[[nodiscard]] std::string timing_json(const v1::GroupStatus& group, std::int64_t now_ms);
[[nodiscard]] std::string why_json(const Diagnosis& diagnosis, const v1::Status& status);
[[nodiscard]] std::string event_json(const v1::Event& event);
/// Stands in the place of events that the server no longer has.
[[nodiscard]] std::string gap_json(const std::string& text);

} // namespace rdv
