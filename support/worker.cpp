#include "support/worker.h"

#include <condition_variable>
#include <csignal>
#include <deque>
#include <thread>

namespace rdv {
namespace {

/// One lock serves all workers, since it is never held during work.
struct Threads {
    std::mutex mutex;
    std::condition_variable one_has_ended;
    std::size_t running = 0;
};

Threads& threads() {
    // It is never destroyed, because a blocked thread may outlast main().
    static auto* const instance = new Threads;
    return *instance;
}

} // namespace

struct Worker::State : std::enable_shared_from_this<State> {
    void post(Action action) {
        const std::lock_guard lock(threads().mutex);
        if (loop != nullptr) {
            loop->post([self = shared_from_this(), action = std::move(action)] {
                if (self->loop != nullptr) {
                    action();
                }
            });
        }
    }

    void work_off_queue() {
        // A signal would interrupt a call that waits for a file system.
        sigset_t all{};
        ::sigfillset(&all);
        ::pthread_sigmask(SIG_SETMASK, &all, nullptr);
        std::unique_lock lock(threads().mutex);
        while (!queue.empty()) {
            auto [work, then] = std::move(queue.front());
            queue.pop_front();
            lock.unlock();
            std::exchange(work, {})();
            if (then) {
                post(std::move(then));
            }
            lock.lock();
        }
        has_thread = false;
        --threads().running;
        threads().one_has_ended.notify_all();
    }

    /// Null once the worker has been destroyed.
    EventLoop* loop = nullptr;
    std::deque<std::pair<Action, Action>> queue;
    bool has_thread = false;
};

Worker::Worker(EventLoop& loop) : state_(std::make_shared<State>()) {
    state_->loop = &loop;
}

Worker::~Worker() {
    {
        const std::lock_guard lock(threads().mutex);
        state_->loop = nullptr;
        state_->queue.clear();
    }
    if (!kept_.empty()) {
        enqueue(
            [kept = std::move(kept_)]() mutable {
                while (!kept.empty()) {
                    kept.pop_back();
                }
            },
            {});
    }
}

void Worker::enqueue(Action work, Action then) {
    const std::lock_guard lock(threads().mutex);
    state_->queue.emplace_back(std::move(work), std::move(then));
    if (!std::exchange(state_->has_thread, true)) {
        ++threads().running;
        std::thread([state = state_] { state->work_off_queue(); }).detach();
    }
}

std::function<void(Action)> Worker::poster() const {
    return [state = state_](Action action) { state->post(std::move(action)); };
}

void await_workers() {
    std::unique_lock lock(threads().mutex);
    threads().one_has_ended.wait_for(lock, std::chrono::seconds(2), [] { return threads().running == 0; });
}

} // namespace rdv
