#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/views/terminal.h"
#include "cli/views/views.h"
#include "proto/reserved_names.h"
#include "status/attendance.h"
#include "status/failure.h"
#include "status/submission.h"
#include "status/summary.h"
#include "support/text.h"

namespace rdv::views {
namespace {

constexpr std::size_t most_jobs = 16;
constexpr std::size_t most_steps = 8;

bool is_rdvs_own(const std::string& name) {
    return is_reserved(name) && !name.starts_with("rdv/hydra/");
}

std::string hidden_rows(std::size_t count) {
    return count == 0 ? "" : fmt::format("  ... and {} more; --all shows them\n", count);
}

/// The jobs to list, in rank order. A large group shows only a few: the unreachable ones, and then the latest to
/// arrive.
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

std::string jobs_text(const v1::GroupStatus& group, std::int64_t now_ms, Detail detail) {
    const auto jobs = jobs_to_show(group, detail);
    const bool has_deadlines = group.ended_ms() == 0 && std::ranges::any_of(jobs, &v1::Member::deadline_ms);
    const bool is_held = group.policy().held();
    std::vector<Row> rows{{"INDEX", "HOST", is_held ? "SLOTS" : "RANKS", "PROGRAM", "BATCH JOB", "STATE", "ARRIVED"}};
    if (has_deadlines) {
        rows.back().emplace_back("TIME LEFT");
    }
    for (const auto* job : jobs) {
        const auto size = std::max(job->job().ranks(), is_held ? job->job().slots() : 0);
        rows.push_back({index_text(*job), job->client().host(), std::to_string(size), job->client().program(),
                        job->job().scheduler_job(), activity_of(group, *job), local_time(job->arrived_ms())});
        if (has_deadlines) {
            rows.back().push_back(job->deadline_ms() == 0 ? "" : time_between(now_ms, job->deadline_ms()));
        }
    }
    return table(std::move(rows), "  ") +
           hidden_rows(static_cast<std::size_t>(group.members_size() + group.late_jobs_size()) - jobs.size());
}

/// The table of steps. Without --all it has only the oldest steps that have not ended.
std::string steps_text(const v1::GroupStatus& group, std::int64_t now_ms, Detail detail) {
    std::vector<Row> rows{{step_heading(group), "PROGRAM", "RANKS", "JOBS", "STATE", "TIME", "CAUSE"}};
    for (const auto& step : group.steps()) {
        if (detail.all || (step.ended_ms() == 0 && rows.size() <= most_steps)) {
            const auto since = step.started_ms() != 0 ? step.started_ms() : step.ordered_ms();
            rows.push_back({step_number(group, step), step.program(),
                            step.ranks() == 0 ? "all" : std::to_string(step.ranks()),
                            step.part_count() == 0 ? "" : std::to_string(step.part_count()), activity_of(group, step),
                            time_between(since, step.ended_ms() != 0 ? step.ended_ms() : now_ms),
                            step.has_failure() ? describe(step.failure()) : ""});
        }
    }
    const auto hidden = static_cast<std::size_t>(group.steps_size()) + 1 - rows.size();
    return rows.size() == 1 ? "" : table(std::move(rows), "  ") + hidden_rows(hidden);
}

std::string port_text(const v1::PortStatus& port, std::int64_t now_ms) {
    const auto& waiter = port.first_waiter();
    auto text = printable(fmt::format("Port: {} on {} has waited {} to {}; {} connected so far", waiter.program(),
                                      waiter.host(), time_between(port.waiting_since_ms(), now_ms),
                                      port.accepting() > 0 ? "accept" : "connect", port.connected()));
    std::vector<std::string> hosts;
    for (const auto& client : port.last_connected()) {
        hosts.push_back(printable(client.host()));
    }
    if (!hosts.empty()) {
        text += fmt::format(", {}from {}", hosts.size() < port.connected() ? "the last " : "", fmt::join(hosts, ", "));
    }
    const auto others = port.connecting() - (port.accepting() > 0 ? 0 : 1);
    return text + (others == 0 ? "" : fmt::format("; {} more waiting to connect", others)) + "\n";
}

std::string group_text(const v1::GroupStatus& group, std::int64_t now_ms, Detail detail) {
    auto lines = summary_of(group, now_ms);
    if (detail.progress_bars && group.state() == v1::GroupStatus::GATHERING) {
        lines.at(1).insert(0, progress_bar(static_cast<std::uint64_t>(group.members_size()), group.jobs()) + " ");
    }
    if (group.state() == v1::GroupStatus::FAILED) {
        lines.push_back(pointer_to_why(group.name()));
    }
    auto text = fmt::format("Group {}: {}\n", printable(group.name()), fmt::join(lines, "\n  "));
    if (group.ended_ms() != 0 && !detail.all) {
        return text;
    }
    if (!group.members().empty() || !group.late_jobs().empty()) {
        text += jobs_text(group, now_ms, detail);
    }
    return has_many_steps(group) ? text + steps_text(group, now_ms, detail) : text;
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

/// What follows "submitted".
std::string submission_text(const v1::Submission& submission, std::int64_t now_ms) {
    auto text = fmt::format("{} as {}", ago(submission.submitted_ms(), now_ms), title_of(submission));
    const auto& ledger = submission.ledger();
    if (const auto& batches = ledger.batches();
        std::ranges::count(batches, v1::Batch::SUBMITTED, &v1::Batch::state) < batches.size()) {
        text += "; the scheduler has not confirmed all its jobs";
    }
    if (ledger.replacements() > 0) {
        text += fmt::format("; {} since the last start", counted(ledger.replacements(), "replacement"));
    }
    for (const auto& trouble : troubles_of(submission)) {
        text += "; " + trouble;
    }
    if (submission.has_supervisor() && !submission.scheduler().empty()) {
        text += "; supervised from " + submission.supervisor().host();
    }
    return printable(text);
}

/// The jobs of a group that has run withdraw the others as they leave, which takes a moment.
bool is_withdrawal_overdue(const v1::Submission& submission, std::int64_t now_ms) {
    constexpr std::int64_t usual_ms = 10'000;
    return submission.ended_ms() != 0 && !submission.withdrawn() &&
           (!submission.has_started() || now_ms - submission.ended_ms() > usual_ms);
}

std::string plan_text(const v1::Submission& submission, std::int64_t now_ms) {
    const auto clauses = plan_of(submission, now_ms);
    return clauses.empty() ? "" : fmt::format("  {}\n", fmt::join(clauses, "\n  "));
}

} // namespace

std::string status_text(const v1::Status& status, Detail detail) {
    std::string text;
    const auto add_section = [&](const std::string& section) { text += text.empty() ? section : "\n" + section; };
    for (const auto& submission : status.submissions()) {
        if (is_queued(submission, status)) {
            add_section(fmt::format("Group {}: submitted {}; {}\n{}", printable(submission.group()),
                                    submission_text(submission, status.now_ms()), absence_of_jobs(submission),
                                    plan_text(submission, status.now_ms())));
        } else if (is_withdrawal_overdue(submission, status.now_ms())) {
            add_section(
                fmt::format("Group {}: {} may still be queued, but is no longer needed; `rdv cancel` withdraws it\n",
                            printable(submission.group()), printable(title_of(submission))));
        }
    }
    for (const auto& group : status.groups()) {
        auto section = group_text(group, status.now_ms(), detail);
        if (const auto* open = open_submission(status, group.name());
            open != nullptr && is_part_of(open->id(), group)) {
            section += fmt::format("  submitted {}\n{}", submission_text(*open, status.now_ms()),
                                   plan_text(*open, status.now_ms()));
        }
        add_section(section);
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
    for (const auto& port : status.ports()) {
        add_section(port_text(port, status.now_ms()));
    }
    if (hidden > 0) {
        add_section(fmt::format("--all also shows rdv's own names and fences ({}).\n", hidden));
    }
    return text.empty() ? "No groups, names or open fences.\n" : text;
}

} // namespace rdv::views
