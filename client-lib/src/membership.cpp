#include "client-lib/src/membership.h"

#include <atomic>
#include <csignal>
#include <future>

#include <unistd.h>

namespace rdv::client {
namespace {

using namespace std::chrono_literals;

constexpr auto time_to_clean_up = 2s;
constexpr auto time_to_say_goodbye = 2s;
/// A little more than the server's default time for a broken connection to come back.
constexpr auto time_to_hear_of_a_death = 7s;

std::atomic<bool> may_hear_of_a_death{false};
std::atomic<bool> has_heard_of_a_death{false};

void wait_for_news(const std::function<bool()>& still_expected) {
    const auto start = Clock::now();
    while (still_expected() && Clock::now() - start < time_to_hear_of_a_death) {
        std::this_thread::sleep_for(nap_after(start));
    }
}

void react_to_failure(const std::string& message, const DeathPolicy& policy, bool speaker) {
    if (speaker) {
        tell_user(policy.ends_process ? message + "; ending this job" : message);
    }
    has_heard_of_a_death = true;
    if (policy.ends_process) {
        background_thread(end_process).detach();
    } else if (policy.handler) {
        background_thread([handler = policy.handler, message] { handler(message); }).detach();
    }
}

} // namespace

void end_process() {
    ::kill(::getpid(), SIGTERM);
    std::this_thread::sleep_for(time_to_clean_up);
    ::kill(::getpid(), SIGKILL);
}

void expect_news_of_deaths() {
    may_hear_of_a_death = true;
}

void await_news_of_a_death() {
    wait_for_news([] { return may_hear_of_a_death && !has_heard_of_a_death; });
}

/// Shared with the handlers of parked calls, which may outlive the membership.
struct Membership::News {
    std::mutex mutex;
    std::optional<Error> failure;
    bool left = false;
    std::uint32_t late_jobs = 0;
    CallId late_call = 0;
    /// Replies to an AwaitLateJobs from before the latest admission are out of date.
    std::uint64_t admissions = 0;
};

Membership::Membership(std::shared_ptr<AgentClient> agent, GroupId group, DeathPolicy policy, bool speaker)
    : agent_(std::move(agent)), group_(group), speaker_(speaker), news_(std::make_shared<News>()) {
    const auto on_end = [news = news_, policy = std::move(policy), speaker](const Reply& reply) {
        const std::lock_guard lock(news->mutex);
        if (reply.error && reply.error->status() == RDV_GROUP_FAILED && !news->left) {
            news->failure = reply.error;
            react_to_failure(reply.error->what(), policy, speaker);
        }
    };
    end_call_ = agent_->start({operation::await_group_end(group)}, on_end);
}

void Membership::check() const {
    const std::lock_guard lock(news_->mutex);
    if (news_->failure) {
        throw Error(*news_->failure);
    }
}

void Membership::check_after_sign_of_death() const {
    wait_for_news([this] {
        const std::lock_guard lock(news_->mutex);
        return !news_->failure && !news_->left;
    });
    check();
}

void Membership::follow_late_jobs() {
    const std::lock_guard lock(news_->mutex);
    await_late_jobs(*agent_, group_, news_);
}

/// The caller holds the news' mutex.
void Membership::await_late_jobs(AgentClient& agent, GroupId group, const std::shared_ptr<News>& news) {
    const auto on_change = [&agent, group, news, admissions = news->admissions](const Reply& reply) {
        const std::lock_guard lock(news->mutex);
        if (!news->left && news->admissions == admissions) {
            news->late_jobs = reply.late_jobs;
            if (!reply.error) {
                await_late_jobs(agent, group, news);
            }
        }
    };
    news->late_call = agent.start({operation::await_late_jobs(group, news->late_jobs)}, on_change);
}

std::uint32_t Membership::late_jobs() const {
    const std::lock_guard lock(news_->mutex);
    return news_->late_jobs;
}

Seat Membership::admit_late_jobs(const Waiting& waiting) {
    auto seat = agent_->call(operation::admit_late_jobs(group_), waiting).seat;
    const std::lock_guard lock(news_->mutex);
    ++news_->admissions;
    news_->late_jobs = 0;
    agent_->cancel(news_->late_call);
    await_late_jobs(*agent_, group_, news_);
    return seat;
}

void Membership::leave(std::string_view failure) {
    if (agent_->inherited()) {
        return;
    }
    std::unique_lock lock(news_->mutex);
    if (std::exchange(news_->left, true)) {
        return;
    }
    agent_->cancel(news_->late_call);
    lock.unlock();
    agent_->cancel(end_call_);
    if (speaker_) {
        const auto answered = std::make_shared<std::promise<void>>();
        const auto answer = answered->get_future();
        agent_->start({operation::leave_group(group_, failure)}, [answered](const Reply&) { answered->set_value(); });
        answer.wait_for(time_to_say_goodbye);
    }
}

} // namespace rdv::client
