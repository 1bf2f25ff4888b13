#include "supervisor/job_counts.h"

#include <algorithm>

#include "status/attendance.h"
#include "status/submission.h"
#include "supervisor/delays.h"

namespace rdv::submit {
namespace {

bool has_step(const v1::GroupStatus& group, v1::StepStatus::State state) {
    return std::ranges::count(group.steps(), state, &v1::StepStatus::state) > 0;
}

/// The batch that a job of the submission has come from, which its index tells. Null if the ledger has dropped it.
const v1::Batch* batch_of(const v1::Member& job, const v1::Ledger& ledger) {
    const auto index = job.job().has_array_index() ? job.job().array_index() : 1;
    const auto found = std::ranges::find_if(ledger.batches(), [&](const v1::Batch& batch) {
        return index > batch.offset() && index <= batch.offset() + batch.jobs();
    });
    return found == ledger.batches().end() ? nullptr : &*found;
}

/// How long the latest job to come was queued.
std::int64_t last_queue_wait_ms(const View& view) {
    std::pair<std::int64_t, std::int64_t> arrival_and_wait;
    for (const auto* jobs : {&view.group.members(), &view.group.late_jobs()}) {
        for (const auto& job : *jobs) {
            if (job.job().submission() != view.recipe.submission() || job.arrived_ms() <= arrival_and_wait.first) {
                continue;
            }
            if (const auto* batch = batch_of(job, view.submission.ledger()); batch != nullptr && !batch->repairs()) {
                arrival_and_wait = {job.arrived_ms(), job.arrived_ms() - batch->stored_ms()};
            }
        }
    }
    return arrival_and_wait.second;
}

/// A successor should start when its predecessor stops being of use, which is `margin_ms` before its deadline. So it is
/// submitted ahead by the wait that the queue has last shown, but by at most a share of the job's life.
bool needs_successor(const v1::Member& job, std::int64_t margin_ms, std::int64_t now_ms, std::int64_t queue_wait_ms,
                     double longest_lead) {
    const auto end_of_use = job.deadline_ms() - margin_ms;
    const auto life = std::max<std::int64_t>(end_of_use - job.arrived_ms(), 0);
    const auto lead =
        std::max(std::min(queue_wait_ms, static_cast<std::int64_t>(static_cast<double>(life) * longest_lead)),
                 std::min(delay::usual_job_start.count(), life / 4));
    return job.deadline_ms() != 0 && now_ms >= end_of_use - lead;
}

/// One that comes early and cannot take over spends its own time standing by, which is much for a large job.
double longest_lead_of(const Recipe& shape, GroupPhase phase) {
    if (!shape.counts_hosts() || phase == GroupPhase::waiting) {
        return 0.5;
    }
    return shape.checkpoints() ? 0.9 : 0.05;
}

/// What the server has of one job of several nodes.
struct LargeJob {
    const v1::Member* healthy_member = nullptr;
    std::uint32_t healthy = 0;
    bool has_lost_one = false;
    bool is_expiring = false;
};

void count_lost_nodes(JobsAtServer& counts, const LargeJob& job, const View& view) {
    const auto& member = *job.healthy_member;
    // A node may also fail before it has come to the server.
    if (job.healthy < member.job().nodes() &&
        (job.has_lost_one || view.now_ms - member.arrived_ms() >= delay::absence.count())) {
        counts.lost_nodes += member.job().nodes() - job.healthy;
        counts.expiring += job.is_expiring ? member.job().nodes() - job.healthy : 0;
        counts.lost_until_ms = std::max(counts.lost_until_ms, member.deadline_ms());
    }
}

} // namespace

GroupPhase phase_of(const v1::GroupStatus& group) {
    const auto is_done = [](const v1::Member& job) {
        return job.state() == v1::Member::LEFT && job.interrupted_by() == 0;
    };
    if (group.state() == v1::GroupStatus::GATHERING) {
        return GroupPhase::waiting;
    }
    if (has_ended(group) || std::ranges::any_of(group.members(), is_done)) {
        return GroupPhase::ending;
    }
    const bool runs = has_step(group, v1::StepStatus::RUNNING);
    if (const auto& scripts = group.scripts(); group.policy().needs_all_hosts() && !scripts.empty()) {
        const bool is_last = group.restarts() >= most_restarts_of(group);
        return group.vacancies() > 0 && (scripts.rbegin()->state() != v1::StepStatus::RUNNING || scripts.size() == 1)
                   ? GroupPhase::waiting
               : is_last ? GroupPhase::last_attempt
                         : GroupPhase::open;
    }
    if (group.policy().held()) {
        // Between two steps its script may be at work, and may never need the missing hosts.
        const bool needs_hosts = group.steps().empty() || has_step(group, v1::StepStatus::QUEUED);
        const auto optional = group.min_jobs() != 0 ? group.jobs() - group.min_jobs() : 0;
        return !runs && needs_hosts && group.vacancies() > optional ? GroupPhase::waiting : GroupPhase::open;
    }
    // A spawn that is queued waits for a job in a lost one's place.
    if (runs && group.policy().tolerance() == v1::TOLERATE_RANKS) {
        return has_step(group, v1::StepStatus::QUEUED) ? GroupPhase::waiting : GroupPhase::open;
    }
    if (group.policy().max_restarts() == 0 || (runs && group.restarts() >= most_restarts_of(group))) {
        return GroupPhase::last_attempt;
    }
    return !runs && group.vacancies() > 0 ? GroupPhase::waiting : GroupPhase::open;
}

std::uint32_t starts_of(const v1::GroupStatus& group) {
    return group.id() == 0 ? 0 : group.restarts() + 1;
}

JobsAtServer count_at_server(const Recipe& shape, const View& view) {
    JobsAtServer counts;
    const auto& group = view.group;
    const auto phase = phase_of(group);
    const auto& policy = group.policy();
    const auto queue_wait_ms = last_queue_wait_ms(view);
    // A script that cannot restart ends with its job, so the successors of a large job would come to nothing.
    const bool ends_with_job = shape.counts_hosts() && !group.scripts().empty() && policy.max_restarts() == 0;
    const bool has_successors = phase != GroupPhase::last_attempt && !(ends_with_job && group.vacancies() == 0);
    std::map<std::string_view, LargeJob> large_jobs;
    const auto count = [&](const v1::Member& job, bool is_busy) {
        const bool is_ours = job.job().submission() == shape.submission();
        const bool is_healthy = is_present(job) && job.state() != v1::Member::UNREACHABLE && job.interrupted_by() == 0;
        counts.has_any |= is_ours && is_healthy;
        if (job.job().shape() != shape.shape()) {
            return;
        }
        const auto* batch = is_ours && shape.counts_hosts() ? batch_of(job, view.submission.ledger()) : nullptr;
        if (batch != nullptr && batch->superseded()) {
            return;
        }
        const bool is_repair = batch != nullptr && batch->repairs();
        LargeJob small;
        auto& own = is_ours && job.job().nodes() > 1 && !is_repair ? large_jobs[job.job().scheduler_job()] : small;
        if (!is_healthy) {
            own.has_lost_one |= !is_present(job);
            (is_ours ? counts.unhealthy : counts.foreign) += is_present(job) ? 1 : 0;
            counts.unreachable += is_ours && job.state() == v1::Member::UNREACHABLE ? 1 : 0;
            return;
        }
        ++(is_ours ? counts.healthy : counts.foreign);
        counts.repairs += is_repair ? 1 : 0;
        const auto margin_ms = static_cast<std::int64_t>(is_busy ? policy.warn_ms() : need_ms_of(job.job(), policy));
        const bool is_expiring = has_successors && !is_repair &&
                                 needs_successor(job, std::max(margin_ms, shape.early_end_ms()), view.now_ms,
                                                 queue_wait_ms, longest_lead_of(shape, phase));
        counts.expiring += is_expiring ? 1 : 0;
        own = {&job, own.healthy + 1, own.has_lost_one, own.is_expiring || is_expiring};
    };
    for (const auto& job : group.members()) {
        count(job, phase != GroupPhase::waiting);
    }
    for (const auto& job : group.late_jobs()) {
        count(job, false);
    }
    std::erase_if(large_jobs, [](const auto& entry) { return entry.second.healthy == 0; });
    if (shape.counts_hosts()) {
        for (const auto& job : group.former_members()) {
            if (const auto found = large_jobs.find(job.job().scheduler_job()); found != large_jobs.end()) {
                found->second.has_lost_one |= job.job().restarts() == found->second.healthy_member->job().restarts();
            }
        }
        for (const auto& [name, job] : large_jobs) {
            count_lost_nodes(counts, job, view);
        }
        return counts;
    }

    // So far these have counted members.
    const auto nodes = nodes_of(shape);
    counts.unhealthy = (counts.healthy % nodes + counts.unhealthy + nodes - 1) / nodes;
    counts.unreachable = (counts.unreachable + nodes - 1) / nodes;
    counts.healthy /= nodes;
    counts.foreign /= nodes;
    counts.expiring = std::min((counts.expiring + nodes - 1) / nodes, counts.healthy + counts.foreign);
    counts.incomplete = static_cast<std::uint32_t>(
        std::ranges::count_if(large_jobs, [](const auto& entry) { return entry.second.has_lost_one; }));
    return counts;
}

JobsAtScheduler count_at_scheduler(const v1::Ledger& ledger, const Queue& queue, std::optional<std::uint32_t> shape) {
    JobsAtScheduler counts;
    for (const auto& batch : ledger.batches()) {
        if (shape && (batch.shape() != shape || batch.repairs() || batch.superseded())) {
            continue;
        }
        const std::size_t weight = shape ? weight_of(batch) : 1;
        const auto add = [weight](auto& list, const auto& entry) { list.insert(list.end(), weight, entry); };
        const auto jobs = jobs_of(batch, queue);
        for (const auto& job : jobs) {
            if (job.is_pending()) {
                add(counts.pending, job.id);
                if (job.obstacle != batch::Obstacle::none) {
                    add(counts.obstructed[job.obstacle], job);
                }
            } else if (job.state == batch::JobState::running) {
                add(counts.running, job.id);
            } else if (job.state == batch::JobState::failed) {
                add(counts.failed, job.id);
            } else if (job.state == batch::JobState::ending) {
                counts.ending += weight;
            }
        }
        counts.unconfirmed +=
            is_unconfirmed(batch) ? weight * (batch.jobs() - std::min<std::size_t>(batch.jobs(), jobs.size())) : 0;
    }
    return counts;
}

} // namespace rdv::submit
