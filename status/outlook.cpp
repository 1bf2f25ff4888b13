#include "status/outlook.h"

#include <algorithm>
#include <set>
#include <span>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "status/cause.h"
#include "status/submission.h"
#include "status/summary.h"
#include "support/text.h"

namespace rdv {
namespace {

using batch::JobState;

std::vector<const v1::Member*> waiters_of(const v1::GroupStatus& group) {
    std::vector<const v1::Member*> jobs(group.members().pointer_begin(), group.members().pointer_end());
    jobs.insert(jobs.end(), group.late_jobs().pointer_begin(), group.late_jobs().pointer_end());
    std::erase_if(jobs, [](const v1::Member* job) { return !is_present(*job); });
    return jobs;
}

/// The listed jobs that are not at the server.
batch::Listing absent_jobs(const v1::GroupStatus& group, batch::Listing jobs) {
    std::set<std::string> present;
    for (const auto* job : waiters_of(group)) {
        present.insert(job->job().scheduler_job());
    }
    std::erase_if(jobs,
                  [&](const auto& job) { return job.state == JobState::running && present.erase(job.own_name) > 0; });
    // The listing may spell a job's name differently from the job itself. So for each present job that is still
    // unmatched, drop one running job.
    for (const auto& job : jobs) {
        present.erase(job.own_name);
    }
    present.erase("");
    std::erase_if(jobs, [unmatched = present.size()](const auto& job) mutable {
        return job.state == JobState::running && unmatched > 0 && unmatched-- > 0;
    });
    return jobs;
}

void add_absentee(std::vector<Absentees>& all, const batch::ListedJob& job) {
    auto alike = std::ranges::find_if(all, [&](const Absentees& some) {
        return some.job.state_name == job.state_name && some.job.reason == job.reason;
    });
    if (alike == all.end()) {
        alike = all.insert(alike, {job, {}, job.start_ms});
    }
    alike->ids.push_back(job.id);
    const bool has_estimate = job.is_pending() && job.start_ms != 0 && alike->start_ms != 0;
    alike->start_ms = has_estimate ? std::max(alike->start_ms, job.start_ms) : 0;
}

const char* state_in_words(JobState state, bool is_one) {
    switch (state) {
    case JobState::blocked:
        return "cannot be scheduled";
    case JobState::queued:
        return is_one ? "is queued" : "are queued";
    case JobState::running:
        return is_one ? "has started, but is not at the server" : "have started, but are not at the server";
    default:
        return is_one ? "has ended" : "have ended";
    }
}

std::string line_about(const Absentees& some, std::int64_t now_ms) {
    constexpr std::size_t most_ids = 4;
    const auto& [job, ids, start_ms] = some;
    auto line = fmt::format("{} ({}{}) {}", counted(ids.size(), "job"),
                            fmt::join(std::span(ids).first(std::min(ids.size(), most_ids)), ", "),
                            ids.size() > most_ids ? ", ..." : "", state_in_words(job.state, ids.size() == 1));
    const bool has_reason = job.state == JobState::queued || (job.state == JobState::blocked && !job.reason.empty());
    if (const auto& said = has_reason ? job.reason : job.state_name; !said.empty() && job.state != JobState::running) {
        line += fmt::format("; the scheduler says: {}{}", said, job.meaning.empty() ? "" : " (" + job.meaning + ")");
    }
    if (start_ms != 0 && job.state != JobState::blocked) {
        line += "; expected to start in " + time_between(now_ms, start_ms);
    }
    return printable(line);
}

void add_deadline_check(Outlook& outlook, const v1::GroupStatus& group, std::int64_t now_ms) {
    auto waiters = waiters_of(group);
    const bool has_waiters = !waiters.empty();
    std::erase_if(waiters, [](const v1::Member* job) { return job->deadline_ms() == 0; });
    if (waiters.empty()) {
        if (has_waiters) {
            outlook.lines.emplace_back("the jobs that wait know of no time limit");
        }
        return;
    }
    const auto& first = **std::ranges::min_element(waiters, {}, &v1::Member::deadline_ms);
    const auto gives_up_ms = first.deadline_ms() - static_cast<std::int64_t>(need_ms_of(first.job(), group.policy()));
    const auto limit = fmt::format("{} can wait for another {}", title_of(first), time_between(now_ms, gives_up_ms));
    if (outlook.is_blocked || outlook.start_ms > gives_up_ms) {
        outlook.time_will_last = false;
        outlook.lines.push_back(fmt::format(
            "the waiters' time will not last: {}{}", limit,
            outlook.is_blocked ? "" : ", and the start is expected in " + time_between(now_ms, outlook.start_ms)));
    } else if (outlook.start_ms != 0) {
        outlook.time_will_last = true;
        outlook.lines.push_back(fmt::format("the waiters' time will last: the start is expected in {}, which leaves {} "
                                            "to run",
                                            time_between(now_ms, outlook.start_ms),
                                            time_between(outlook.start_ms, first.deadline_ms())));
    } else {
        outlook.lines.push_back(limit + "; there is no estimate of the start");
    }
}

std::uint32_t members_in(const batch::ListedJob& job, const v1::GroupStatus& group, const v1::Ledger& ledger) {
    for (const auto& batch : ledger.batches()) {
        if (batch.nodes() != 0 && std::ranges::count(batch.ids(), job.submitted_as) > 0) {
            return batch.superseded() ? 0 : batch.nodes();
        }
    }
    return group.members().empty() ? 1 : std::max(job.nodes, 1U);
}

} // namespace

std::size_t members_needed(const v1::GroupStatus& group) {
    const std::size_t least = group.min_jobs() != 0 ? group.min_jobs() : group.jobs();
    return least - std::min(least, static_cast<std::size_t>(std::ranges::count_if(group.members(), is_present)));
}

Outlook outlook_of(const v1::GroupStatus& group, std::size_t needed, const std::optional<batch::Listing>& listing,
                   std::int64_t now_ms, const v1::Ledger& ledger) {
    Outlook outlook;
    if (listing) {
        std::vector<std::int64_t> starts;
        for (const auto& job : absent_jobs(group, *listing)) {
            add_absentee(outlook.absentees, job);
            if (job.state == JobState::queued || job.state == JobState::running) {
                const auto estimate = job.start_ms == 0 ? INT64_MAX : std::max(job.start_ms, now_ms);
                starts.insert(starts.end(), std::min<std::size_t>(members_in(job, group, ledger), needed),
                              job.state == JobState::running ? now_ms : estimate);
            }
        }
        const auto is_blocked = [](const Absentees& some) { return some.job.state == JobState::blocked; };
        std::ranges::stable_sort(outlook.absentees, {},
                                 [&](const Absentees& some) { return std::pair(!is_blocked(some), some.job.state); });
        std::ranges::sort(starts);
        if (starts.size() < needed) {
            outlook.is_blocked = std::ranges::any_of(outlook.absentees, is_blocked);
        } else if (needed > 0 && starts[needed - 1] != INT64_MAX) {
            outlook.start_ms = starts[needed - 1];
        }
        for (const auto& some : outlook.absentees) {
            outlook.lines.push_back(line_about(some, now_ms));
        }
        if (starts.size() < needed && !outlook.is_blocked) {
            outlook.lines.push_back(fmt::format("the group needs {}, but the scheduler has {} for it",
                                                counted(needed, ledger.has_sizing() ? "more host" : "more job"),
                                                starts.empty() ? "none" : fmt::format("only {}", starts.size())));
        }
    }
    add_deadline_check(outlook, group, now_ms);
    return outlook;
}

} // namespace rdv
