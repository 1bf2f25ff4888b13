#include <algorithm>

#include <fmt/core.h>

#include "cli/views/terminal.h"
#include "cli/views/views.h"
#include "status/attendance.h"
#include "support/text.h"

namespace rdv::views {

std::string index_text(const v1::Member& member) {
    const auto index = index_of(member.job());
    return index ? std::to_string(*index) : "";
}

std::string processes_text(const v1::GroupStatus& group) {
    std::vector<Row> rows{{"RANK", "INDEX", "HOST", "PID", "PROGRAM", "STATE"}};
    for (const auto& [rank, member, client, state] : processes_of(group)) {
        const bool is_known = client != nullptr;
        rows.push_back({rank ? std::to_string(*rank) : "", index_text(*member), is_known ? client->host() : "",
                        is_known ? std::to_string(client->pid()) : "", is_known ? client->program() : "", state});
    }
    return table(std::move(rows));
}

std::string timing_text(const v1::GroupStatus& group, std::int64_t now_ms) {
    std::vector<Row> rows{{"PHASE", "TIME", "STATE", "SLOWEST"}};
    std::int64_t total_ms = 0;
    for (const auto& phase : phases_of(group, now_ms)) {
        std::string state(name_of(phase.state));
        std::ranges::replace(state, '_', ' ');
        std::string slowest;
        if (phase.slowest != nullptr) {
            const auto index = index_text(*phase.slowest);
            slowest = phase.slowest->client().host() + (index.empty() ? "" : fmt::format(" (index {})", index));
        }
        rows.push_back(
            {std::string(phase.name), phase.has_begun() ? time_between(0, phase.duration_ms) : "", state, slowest});
        total_ms += phase.duration_ms;
    }
    rows.push_back({"total", time_between(0, total_ms)});
    return table(std::move(rows));
}

std::string event_text(const v1::Event& event) {
    return fmt::format("{}  {}\n", local_time(event.time_ms()), printable(event.text()));
}

} // namespace rdv::views
