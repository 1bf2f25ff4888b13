#include "supervisor/job_counts.h"

#include <algorithm>
#include <set>

#include "status/submission.h"
#include "supervisor/delays.h"

namespace rdv::submit {
namespace {

bool has_step(const v1::GroupStatus& group, v1::StepStatus::State state) {
    return std::ranges::count(group.steps(), state, &v1::StepStatus::state) > 0;
}

/// A successor should start when its predecessor stops being of use, which is `margin_ms` before its deadline. One that
/// comes early spends its own time standing by. So it is submitted ahead by the wait that the queue has last shown, but
/// by at most half a job's life.
bool needs_successor(const v1::Member& job, std::int64_t margin_ms, std::int64_t now_ms, std::int64_t queue_wait_ms) {
    const auto end_of_use = job.deadline_ms() - margin_ms;
    const auto life = std::max<std::int64_t>(end_of_use - job.arrived_ms(), 0);
    const auto lead = std::clamp(queue_wait_ms, std::min(delay::usual_job_start.count(), life / 4), life / 2);
    return job.deadline_ms() != 0 && now_ms >= end_of_use - lead;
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
    if (group.policy().held()) {
        // Between two steps its script may be at work, and may never need the missing hosts.
        const bool needs_hosts = group.steps().empty() || has_step(group, v1::StepStatus::QUEUED);
        return !runs && needs_hosts && group.vacancies() > 0 ? GroupPhase::waiting : GroupPhase::open;
    }
    if (group.policy().max_restarts() == 0 || (runs && group.restarts() >= group.policy().max_restarts())) {
        return GroupPhase::last_attempt;
    }
    return !runs && group.vacancies() > 0 ? GroupPhase::waiting : GroupPhase::open;
}

std::uint32_t starts_of(const v1::GroupStatus& group) {
    return group.id() == 0 ? 0 : group.restarts() + 1;
}

JobsAtServer count_at_server(const Recipe& shape, const v1::GroupStatus& group, std::int64_t now_ms,
                             std::int64_t queue_wait_ms) {
    JobsAtServer counts;
    const auto phase = phase_of(group);
    const auto& policy = group.policy();
    std::set<std::string_view> with_healthy_node;
    std::set<std::string_view> with_lost_node;
    const auto count = [&](const v1::Member& job, bool is_busy) {
        const bool is_ours = job.job().submission() == shape.submission();
        const bool is_healthy = is_present(job) && job.state() != v1::Member::UNREACHABLE && job.interrupted_by() == 0;
        counts.has_any |= is_ours && is_healthy;
        if (job.job().shape() != shape.shape()) {
            return;
        }
        if (is_ours && job.job().nodes() > 1 && (is_healthy || !is_present(job))) {
            (is_healthy ? with_healthy_node : with_lost_node).insert(job.job().scheduler_job());
        }
        if (!is_healthy) {
            (is_ours ? counts.unhealthy : counts.foreign) += is_present(job) ? 1 : 0;
            counts.unreachable += is_ours && job.state() == v1::Member::UNREACHABLE ? 1 : 0;
            return;
        }
        ++(is_ours ? counts.healthy : counts.foreign);
        const auto margin_ms = static_cast<std::int64_t>(is_busy ? policy.warn_ms() : need_ms_of(job.job(), policy));
        if (phase != GroupPhase::last_attempt &&
            needs_successor(job, std::max(margin_ms, shape.early_end_ms()), now_ms, queue_wait_ms)) {
            ++counts.expiring;
        }
        counts.last_arrival_ms = std::max(counts.last_arrival_ms, is_ours ? job.arrived_ms() : 0);
    };
    for (const auto& job : group.members()) {
        count(job, phase != GroupPhase::waiting);
    }
    for (const auto& job : group.late_jobs()) {
        count(job, false);
    }

    // So far these have counted members.
    const auto nodes = nodes_of(shape);
    counts.unhealthy = (counts.healthy % nodes + counts.unhealthy + nodes - 1) / nodes;
    counts.unreachable = (counts.unreachable + nodes - 1) / nodes;
    counts.healthy /= nodes;
    counts.foreign /= nodes;
    counts.expiring = std::min((counts.expiring + nodes - 1) / nodes, counts.healthy + counts.foreign);
    counts.incomplete = static_cast<std::uint32_t>(
        std::ranges::count_if(with_lost_node, [&](auto job) { return with_healthy_node.contains(job); }));
    return counts;
}

JobsAtScheduler count_at_scheduler(const v1::Ledger& ledger, const Queue& queue, std::optional<std::uint32_t> shape) {
    JobsAtScheduler counts;
    for (const auto& batch : ledger.batches()) {
        if (shape && batch.shape() != shape) {
            continue;
        }
        const auto jobs = jobs_of(batch, queue);
        for (const auto& job : jobs) {
            if (job.is_pending()) {
                counts.pending.push_back(job.id);
                if (job.obstacle != batch::Obstacle::none) {
                    counts.obstructed[job.obstacle].push_back(job);
                }
            } else if (job.state == batch::JobState::running) {
                counts.running.push_back(job.id);
            } else if (job.state == batch::JobState::failed) {
                counts.failed.push_back(job.id);
            } else if (job.state == batch::JobState::ending) {
                ++counts.ending;
            }
        }
        counts.unconfirmed +=
            is_unconfirmed(batch) ? batch.jobs() - std::min<std::size_t>(batch.jobs(), jobs.size()) : 0;
    }
    return counts;
}

} // namespace rdv::submit
