#include <algorithm>

#include <fmt/core.h>

#include "cli/views/terminal.h"
#include "cli/views/views.h"
#include "proto/reserved_names.h"
#include "status/attendance.h"
#include "support/text.h"

namespace rdv::views {
namespace {

constexpr std::size_t most_jobs = 16;

bool is_rdvs_own(const std::string& name) {
    return is_reserved(name) && !name.starts_with("rdv/hydra/");
}

std::string ago(std::int64_t time_ms, std::int64_t now_ms) {
    return time_between(time_ms, now_ms) + " ago";
}

std::string gathering_summary(const v1::GroupStatus& group, std::int64_t now_ms, Detail detail) {
    const auto present = static_cast<std::uint64_t>(group.members_size());
    auto text = fmt::format(
        "gathering for {}\n  {}{} of {}", time_between(0, phases_of(group, now_ms).front().duration_ms),
        detail.progress_bars ? progress_bar(present, group.jobs()) + " " : "", present, counted(group.jobs(), "job"));
    if (group.min_jobs() != 0) {
        text += fmt::format(" ({} will do, after a last call of {})", group.min_jobs(),
                            format_duration(std::chrono::milliseconds(group.last_call_ms())));
    }
    return fmt::format("{}; {}", text, absence_in(group).text());
}

std::string summary(const v1::GroupStatus& group, std::int64_t now_ms, Detail detail) {
    const auto size = fmt::format("{} and {}", counted(static_cast<std::uint64_t>(group.members_size()), "job"),
                                  counted(ranks_in(group), "rank"));
    switch (group.state()) {
    case v1::GroupStatus::GATHERING:
        return gathering_summary(group, now_ms, detail);
    case v1::GroupStatus::RUNNING: {
        const auto late = group.late_jobs_size();
        return fmt::format("running for {}, with {}{}", time_between(group.sealed_ms(), now_ms), size,
                           late == 0 ? "" : fmt::format("; {} more waiting to be admitted", late));
    }
    case v1::GroupStatus::FAILED:
        return fmt::format("failed {}: {}", ago(group.ended_ms(), now_ms), printable(group.failure()));
    default:
        return fmt::format("{} {}, after {} with {}", name_of(group.state()), ago(group.ended_ms(), now_ms),
                           time_between(group.sealed_ms(), group.ended_ms()), size);
    }
}

/// Of a large group, those in trouble and then the latest to arrive; in rank order.
std::vector<const v1::Member*> jobs_to_show(const v1::GroupStatus& group, Detail detail) {
    std::vector<const v1::Member*> jobs(group.members().pointer_begin(), group.members().pointer_end());
    jobs.insert(jobs.end(), group.late_jobs().pointer_begin(), group.late_jobs().pointer_end());
    if (detail.all || jobs.size() <= most_jobs) {
        return jobs;
    }
    auto chosen = jobs;
    std::ranges::stable_sort(chosen, std::greater{}, [](const v1::Member* job) {
        return std::pair(job->state() == v1::Member::UNREACHABLE, job->arrived_ms());
    });
    chosen.resize(most_jobs);
    std::erase_if(jobs, [&](const auto* job) { return std::ranges::find(chosen, job) == chosen.end(); });
    return jobs;
}

std::string group_text(const v1::GroupStatus& group, std::int64_t now_ms, Detail detail) {
    auto text = fmt::format("Group {}: {}\n", printable(group.name()), summary(group, now_ms, detail));
    if (group.members().empty() || (group.ended_ms() != 0 && !detail.all)) {
        return text;
    }
    const auto jobs = jobs_to_show(group, detail);
    std::vector<Row> rows{{"INDEX", "HOST", "RANKS", "PROGRAM", "BATCH JOB", "STATE", "ARRIVED"}};
    for (const auto* job : jobs) {
        rows.push_back({index_text(*job), job->client().host(), std::to_string(job->job().ranks()),
                        job->client().program(), job->job().scheduler_job(), activity_of(group, *job),
                        local_time(job->arrived_ms())});
    }
    text += table(std::move(rows), "  ");
    const auto hidden = static_cast<std::size_t>(group.members_size() + group.late_jobs_size()) - jobs.size();
    return hidden == 0 ? text : text + fmt::format("  ... and {} more; --all shows them\n", hidden);
}

Row row_of(const v1::NameStatus& name, std::int64_t now_ms) {
    const auto& publisher = name.publisher();
    return {name.name(), std::to_string(name.value_bytes()), name.persistent() ? "persistent" : "while it runs",
            fmt::format("{} on {}, pid {}", publisher.program(), publisher.host(), publisher.pid()),
            ago(name.published_ms(), now_ms)};
}

Row row_of(const v1::FenceStatus& fence, std::int64_t now_ms) {
    return {fence.name(), fence.group(), fmt::format("{} of {}", fence.arrived(), fence.size()), fence.missing(),
            ago(fence.opened_ms(), now_ms)};
}

} // namespace

std::string status_text(const v1::Status& status, Detail detail, const std::vector<QueuedGroup>& queued) {
    std::string text;
    const auto add_section = [&](const std::string& section) { text += text.empty() ? section : "\n" + section; };
    for (const auto& group : queued) {
        add_section(fmt::format("Group {}: submitted {} as {}; none of its jobs has come\n", printable(group.name),
                                ago(group.submitted_ms, status.now_ms()), printable(group.submission)));
    }
    for (const auto& group : status.groups()) {
        add_section(group_text(group, status.now_ms(), detail));
    }
    std::size_t hidden = 0;
    const auto add_table = [&](const auto& entries, const Row& heading) {
        std::vector<Row> rows{heading};
        for (const auto& entry : entries) {
            if (detail.all || !is_rdvs_own(entry.name())) {
                rows.push_back(row_of(entry, status.now_ms()));
            } else {
                ++hidden;
            }
        }
        if (rows.size() > 1) {
            add_section(table(std::move(rows)));
        }
    };
    add_table(status.names(), {"NAME", "BYTES", "KEPT", "PUBLISHER", "PUBLISHED"});
    add_table(status.fences(), {"FENCE", "GROUP", "ARRIVED", "MISSING", "OPENED"});
    if (hidden > 0) {
        add_section(fmt::format("--all also shows rdv's own names and fences ({}).\n", hidden));
    }
    return text.empty() ? "No groups, names or open fences.\n" : text;
}

} // namespace rdv::views
