#include "supervisor/losses.h"

#include <algorithm>

#include "status/cause.h"
#include "status/submission.h"
#include "supervisor/delays.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

using Ending = batch::JobEnd::Cause;

/// One loss can be chance.
constexpr int losses_of_a_sick_host = 2;
constexpr int most_suspect_hosts = 64;

/// A job that has been at the server, and has left it or is leaving.
struct Departure {
    const v1::Member* job = nullptr;
    std::int64_t time_ms = 0;
    Ending cause = Ending::unknown;
};

/// The latest comes last.
std::vector<Departure> departures_of(const View& view, const Queue& queue) {
    std::map<std::string_view, const batch::JobEnd*> ends;
    for (const auto& job : queue.jobs) {
        ends[job.own_name] = &job.end;
    }
    const auto ask = [&](const v1::Member& job) {
        const auto found = ends.find(job.job().scheduler_job());
        // The times of the scheduler's clock are left out, since it ends a job only once.
        return found == ends.end() ? batch::JobEnd{} : batch::JobEnd{.cause = found->second->cause};
    };
    auto jobs = all_members(view.group);
    for (const auto& withdrawal : view.withdrawals.last()) {
        jobs.push_back(&withdrawal.job());
    }
    std::vector<Departure> departures;
    for (const auto* job : jobs) {
        if (job->job().submission() != view.submission.id() || (is_present(*job) && job->interrupted_by() == 0)) {
            continue;
        }
        const auto time_ms = job->interrupted_by() != 0 ? job->interrupted_ms() : job->left_ms();
        const auto cause = end_of(*job, time_ms, ask).cause;
        const bool has_expired = job->seated_ms() == 0 && cause == Ending::unknown && job->deadline_ms() != 0 &&
                                 time_ms >= job->deadline_ms() - view.recipe.early_end_ms() - signal_slack_ms;
        // A job that was cancelled after its warning is dismissed for lack of time too.
        const bool has_given_way = job->gave_way() && job->interrupted_by() == 0;
        departures.push_back({job, time_ms, has_given_way || has_expired ? Ending::time_limit : cause});
    }
    std::ranges::sort(departures, {}, &Departure::time_ms);
    return departures;
}

/// The hosts of the jobs that have died without a reason, by the jobs' names.
std::map<std::string, std::string> lost_jobs(const v1::Ledger& ledger, const View& view, const Queue& queue,
                                             const std::set<std::string>& proven) {
    std::map<std::string, std::string> hosts;
    for (const auto& batch : ledger.batches()) {
        for (const auto& job : jobs_of(batch, queue)) {
            if ((job.end.cause == Ending::failure && !proven.contains(job.own_name)) ||
                job.end.cause == Ending::node_failure) {
                hosts[job.own_name] = job.host;
            }
        }
    }
    // The server knows better which host of a job has failed, and whether the job has left in order.
    const auto departures = departures_of(view, queue);
    for (const auto& departure : departures) {
        if (departure.job->seated_ms() != 0 || departure.cause != Ending::unknown) {
            hosts.erase(departure.job->job().scheduler_job());
        }
    }
    for (const auto& [job, time_ms, cause] : departures) {
        const auto listed = std::ranges::find(queue.jobs, job->job().scheduler_job(), &batch::ListedJob::own_name);
        // The scheduler tells of a kill only once the job has ended, and soon forgets it.
        const bool has_died = job->state() == v1::Member::FAILED && job->interrupted_by() == 0 &&
                              view.now_ms - time_ms < delay::recovery.count() &&
                              (listed == queue.jobs.end() || listed->state != batch::JobState::ending);
        if (cause == Ending::unknown
                ? has_died
                : cause == Ending::node_failure && view.now_ms - time_ms < delay::avoidance.count()) {
            // Schedulers seldom know a host by its domain.
            const auto own_name = job->client().host().substr(0, job->client().host().find('.'));
            const bool is_listed = listed != queue.jobs.end() && !listed->host.empty() && job->job().nodes() <= 1;
            hosts.emplace(job->job().scheduler_job(), is_listed ? listed->host : own_name);
        }
    }
    // A name goes on the scheduler's command line.
    std::erase_if(hosts, [](const auto& entry) {
        return entry.second.empty() || !std::ranges::all_of(entry.second, [](char c) { return is_plain(c, "_-."); });
    });
    return hosts;
}

/// Whether all jobs of the batch have ended in ways that another try may cure. Nothing if none is listed.
std::optional<bool> was_unlucky(const v1::Batch& batch, const v1::Ledger& ledger, const Queue& queue, bool has_run) {
    const auto& suspects = ledger.suspect_hosts();
    const auto is_excused = [&](const batch::ListedJob& job) {
        // Jobs that fail everywhere would fail again.
        const bool has_sick_host = suspects.size() == 1 && suspects[0].name() == job.host &&
                                   suspects[0].avoided_since_ms() >= batch.stored_ms();
        return job.end.cause == Ending::node_failure || job.end.cause == Ending::preempted ||
               (job.end.cause == Ending::failure && (has_sick_host || has_run));
    };
    const auto jobs = jobs_of(batch, queue);
    return jobs.empty() ? std::nullopt : std::optional(std::ranges::all_of(jobs, is_excused));
}

} // namespace

void Losses::observe(const View& view) {
    for (const auto* jobs : {&view.group.members(), &view.group.late_jobs()}) {
        for (const auto& job : *jobs) {
            const auto settled_ms = job.arrived_ms() + delay::usual_job_start.count();
            const auto halfway_ms = job.arrived_ms() + (job.deadline_ms() - job.arrived_ms()) / 2;
            if (job.seated_ms() != 0 || view.now_ms >= settled_ms ||
                (job.deadline_ms() != 0 && view.now_ms >= halfway_ms)) {
                proven_.insert(job.job().scheduler_job());
            }
        }
    }
}

bool Losses::note_sick_hosts(v1::Ledger& ledger, const View& view, const Queue& queue) const {
    auto& suspects = *ledger.mutable_suspect_hosts();
    suspects.erase(
        std::remove_if(suspects.begin(), suspects.end(),
                       [&](const auto& host) { return view.now_ms - host.last_loss_ms() >= delay::avoidance.count(); }),
        suspects.end());
    bool has_found_one = false;
    for (const auto& [job, name] : lost_jobs(ledger, view, queue, proven_)) {
        const auto known = std::ranges::find(suspects, name, &v1::SuspectHost::name);
        if (known == suspects.end() && suspects.size() == most_suspect_hosts) {
            continue;
        }
        auto& host = known != suspects.end() ? *known : *suspects.Add();
        if (host.avoided_since_ms() != 0 || std::ranges::count(host.lost_jobs(), job) > 0) {
            continue;
        }
        host.set_name(name);
        host.add_lost_jobs(printable(job));
        host.set_last_loss_ms(view.now_ms);
        if (host.lost_jobs_size() == losses_of_a_sick_host) {
            host.set_avoided_since_ms(view.now_ms);
            has_found_one = true;
        }
    }
    return has_found_one;
}

std::optional<bool> Losses::goes_on(v1::Ledger& ledger, const View& view, const Queue& queue, bool has_any) {
    const auto jobs = count_at_scheduler(ledger, queue);
    const auto departures = departures_of(view, queue);
    const auto last = departures.empty() ? Departure{} : departures.back();
    const bool was_meant_to_end = last.cause == Ending::unknown || last.cause == Ending::job_cancelled;
    const auto since_ms = std::exchange(unexplained_since_ms_, std::nullopt).value_or(view.now_ms);
    if (!departures.empty() && (has_any || !jobs.pending.empty()) && ledger.survivors_ms() <= last.time_ms) {
        ledger.set_survivors_ms(view.now_ms);
    }
    // rdv itself has cancelled the jobs of an earlier sizing.
    const bool is_resizing = ledger.owes_first_jobs() && std::ranges::any_of(ledger.batches(), &v1::Batch::superseded);
    if (has_any || is_resizing || jobs.kept_by(batch::Obstacle::failed_start) > 0) {
        return true;
    }
    if (jobs.listed() + jobs.unconfirmed > 0) {
        return !was_meant_to_end || (departures.empty() && ledger.owes_first_jobs());
    }

    // No job is left. What counts is how the very last has gone: one that had a place, or one that never got there.
    const auto& batches = ledger.batches();
    const auto newest =
        std::find_if(batches.rbegin(), batches.rend(), [](const auto& one) { return !one.ids().empty(); });
    const auto newest_ms = newest == batches.rend() ? 0 : newest->stored_ms();
    const bool had_place = !departures.empty() && std::max(ledger.survivors_ms(), newest_ms) <= last.time_ms;
    // A job that is saving after its signal can still be cancelled. Not every scheduler says when.
    const auto was_cancelled = [&](const batch::ListedJob& job) {
        const bool is_recent = job.end.time_ms != 0 ? job.end.time_ms >= std::max(last.time_ms, newest_ms)
                                                    : !had_place || job.own_name == last.job->job().scheduler_job();
        return job.end.cause == Ending::job_cancelled && is_recent;
    };
    if (std::ranges::any_of(queue.jobs, was_cancelled)) {
        return false;
    }
    if (had_place || newest == batches.rend()) {
        return had_place && !was_meant_to_end;
    }
    const auto verdict = was_unlucky(*newest, ledger, queue, ledger.starts() > 0 && !was_meant_to_end);
    if (!verdict && !was_meant_to_end && view.now_ms - since_ms < delay::accounts.count()) {
        unexplained_since_ms_ = since_ms;
        return std::nullopt;
    }
    return verdict.value_or(false);
}

} // namespace rdv::submit
