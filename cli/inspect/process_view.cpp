#include "cli/inspect/process_view.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "cli/views/terminal.h"
#include "cli/views/views.h"
#include "status/attendance.h"
#include "status/status_json.h"

namespace rdv::inspect {
namespace {

/// Null if its launcher was not asked.
const launch::wire::Answer* finding_about(const RankProcess& process, const v1::GroupStatus& group,
                                          const Findings& findings) {
    // A rank without a step belongs to the attempt, which has started before any world that it has spawned.
    const auto attempt = std::ranges::find_if(group.steps(), is_under_way);
    if (!process.rank || attempt == group.steps().end()) {
        return nullptr;
    }
    const auto found = findings.find({process.step != nullptr ? process.step->id() : attempt->id(), *process.rank});
    return found == findings.end() ? nullptr : &found->second;
}

std::string memory_text(std::uint64_t bytes) {
    const double mebibytes = static_cast<double>(bytes) / (1U << 20U);
    return mebibytes < 1024 ? fmt::format("{:.0f}M", std::ceil(mebibytes)) : fmt::format("{:.1f}G", mebibytes / 1024);
}

} // namespace

std::string ps_text(const v1::GroupStatus& group, const Findings& findings) {
    std::vector<views::Row> rows{{"RANK", "INDEX", "HOST", "PID", "PROGRAM", "STATE"}};
    if (!findings.empty()) {
        rows.front().insert(rows.front().end(), {"CPU", "MEMORY", "CORES"});
    }
    if (std::ranges::any_of(findings, [](const auto& entry) { return entry.second.process().wrapper_pid() != 0; })) {
        rows.front().emplace_back("WRAPPER");
    }
    for (const auto& process : processes_of(group)) {
        if (process.step != nullptr) {
            rows.front().at(1) = "STEP";
        }
        const auto* client = process.client;
        views::Row row{process.rank ? std::to_string(*process.rank) : "",
                       process.step != nullptr ? views::step_number(group, *process.step)
                                               : views::index_text(*process.member),
                       client != nullptr ? client->host() : "",
                       client != nullptr ? std::to_string(client->pid()) : "",
                       client != nullptr ? client->program() : "",
                       process.state};
        const auto* finding = finding_about(process, group, findings);
        if (finding != nullptr && finding->has_process()) {
            const auto& found = finding->process();
            row.resize(3);
            row.insert(row.end(),
                       {std::to_string(found.pid()), found.program(), found.state(),
                        fmt::format("{:.0f}%", found.cpu_percent()), memory_text(found.resident_bytes()), found.cpus(),
                        found.wrapper_pid() == 0 ? "" : fmt::format("{} ({})", found.wrapper(), found.wrapper_pid())});
        } else if (finding != nullptr && process.state != "failed") {
            // The ranks of a lost job are not shown as exited, since nobody has seen them exit.
            row.back() = finding->trouble();
        }
        row.resize(rows.front().size());
        rows.push_back(std::move(row));
    }
    return views::table(std::move(rows));
}

std::string ps_json(const v1::GroupStatus& group, const Findings& findings) {
    using Json = nlohmann::ordered_json;
    auto json = Json::parse(processes_json(group));
    for (std::size_t index = 0; const auto& process : processes_of(group)) {
        auto& entry = json["processes"][index++];
        const auto* finding = finding_about(process, group, findings);
        entry["process"] = nullptr;
        entry["why_no_process"] = finding != nullptr && !finding->has_process() ? Json(finding->trouble()) : Json();
        if (finding != nullptr && finding->has_process()) {
            const auto& found = finding->process();
            const Json wrapper{{"pid", found.wrapper_pid()}, {"program", found.wrapper()}};
            entry["process"] = {{"pid", found.pid()},
                                {"program", found.program()},
                                {"state", found.state()},
                                {"cpu_percent", std::round(found.cpu_percent() * 10) / 10},
                                {"cpu_ms", std::llround(found.cpu_seconds() * 1000)},
                                {"memory_bytes", found.resident_bytes()},
                                {"cores", found.cpus()},
                                {"threads", found.threads()},
                                {"wrapper", found.wrapper_pid() == 0 ? Json() : wrapper}};
        }
    }
    return json.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n";
}

} // namespace rdv::inspect
