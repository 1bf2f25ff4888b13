#include "client-lib/src/membership.h"

#include <atomic>
#include <csignal>
#include <future>

#include <unistd.h>

namespace rdv::client {
namespace {

using namespace std::chrono_literals;

constexpr auto kill_grace = 2s;
constexpr auto leave_timeout = 2s;
/// A little more than the server's default time for a broken connection to come back.
constexpr auto failure_report_timeout = 7s;

std::atomic<bool> expects_failure_report{false};
std::atomic<bool> has_failure_report{false};

void wait_for_report(const std::function<bool()>& still_expected) {
    const auto start = Clock::now();
    while (still_expected() && Clock::now() - start < failure_report_timeout) {
        std::this_thread::sleep_for(poll_interval(start));
    }
}

void react_to_failure(const std::string& message, const DeathPolicy& policy, bool is_root) {
    if (is_root) {
        tell_user(policy.ends_process ? message + "; ending this job" : message);
    }
    has_failure_report = true;
    if (policy.ends_process) {
        background_thread(end_process).detach();
    } else if (policy.handler) {
        background_thread([handler = policy.handler, message] { handler(message); }).detach();
    }
}

} // namespace

void end_process() {
    ::kill(::getpid(), SIGTERM);
    std::this_thread::sleep_for(kill_grace);
    ::kill(::getpid(), SIGKILL);
}

void expect_failure_reports() {
    expects_failure_report = true;
}

void wait_for_failure_report() {
    wait_for_report([] { return expects_failure_report && !has_failure_report; });
}

/// Shared with the handlers of parked calls, which may outlive the membership.
struct Membership::Updates {
    std::mutex mutex;
    std::optional<Error> failure;
    bool left = false;
    std::uint32_t late_jobs = 0;
    CallId late_call = 0;
    /// Replies to an AwaitLateJobs from before the latest admission are out of date.
    std::uint64_t admissions = 0;
};

Membership::Membership(std::shared_ptr<AgentClient> agent, GroupId group, DeathPolicy policy, bool is_root)
    : agent_(std::move(agent)), group_(group), is_root_(is_root), updates_(std::make_shared<Updates>()) {
    const auto on_end = [updates = updates_, policy = std::move(policy), is_root](const Reply& reply) {
        const std::lock_guard lock(updates->mutex);
        if (reply.error && reply.error->status() == RDV_GROUP_FAILED && !updates->left) {
            updates->failure = reply.error;
            react_to_failure(reply.error->what(), policy, is_root);
        }
    };
    end_call_ = agent_->start({operation::await_group_end(group)}, on_end);
}

void Membership::check() const {
    const std::lock_guard lock(updates_->mutex);
    if (updates_->failure) {
        throw Error(*updates_->failure);
    }
}

void Membership::check_after_peer_error() const {
    wait_for_report([this] {
        const std::lock_guard lock(updates_->mutex);
        return !updates_->failure && !updates_->left;
    });
    check();
}

void Membership::follow_late_jobs() {
    const std::lock_guard lock(updates_->mutex);
    await_late_jobs(*agent_, group_, updates_);
}

/// The caller holds the mutex of `updates`.
void Membership::await_late_jobs(AgentClient& agent, GroupId group, const std::shared_ptr<Updates>& updates) {
    const auto on_change = [&agent, group, updates, admissions = updates->admissions](const Reply& reply) {
        const std::lock_guard lock(updates->mutex);
        if (!updates->left && updates->admissions == admissions) {
            updates->late_jobs = reply.late_jobs;
            if (!reply.error) {
                await_late_jobs(agent, group, updates);
            }
        }
    };
    updates->late_call = agent.start({operation::await_late_jobs(group, updates->late_jobs)}, on_change);
}

std::uint32_t Membership::late_jobs() const {
    const std::lock_guard lock(updates_->mutex);
    return updates_->late_jobs;
}

Seat Membership::admit_late_jobs(const Waiting& waiting) {
    auto seat = agent_->call(operation::admit_late_jobs(group_), waiting).seat;
    const std::lock_guard lock(updates_->mutex);
    ++updates_->admissions;
    updates_->late_jobs = 0;
    agent_->cancel(updates_->late_call);
    await_late_jobs(*agent_, group_, updates_);
    return seat;
}

void Membership::leave(std::string_view failure) {
    if (agent_->inherited()) {
        return;
    }
    std::unique_lock lock(updates_->mutex);
    if (std::exchange(updates_->left, true)) {
        return;
    }
    agent_->cancel(updates_->late_call);
    lock.unlock();
    agent_->cancel(end_call_);
    if (is_root_) {
        const auto answered = std::make_shared<std::promise<void>>();
        const auto answer = answered->get_future();
        agent_->start({operation::leave_group(group_, failure)}, [answered](const Reply&) { answered->set_value(); });
        answer.wait_for(leave_timeout);
    }
}

} // namespace rdv::client
