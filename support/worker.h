// Keeps work that may block for ever, as on a file system that does not answer, off the event loop.
#pragma once

#include <future>
#include <memory>

#include "support/event_loop.h"

namespace rdv {

/// Runs its work on another thread, one piece after another. Destroying it drops the work that has not begun, and does
/// not wait for the rest. So work may use only what it has copied, or what the worker keeps.
class Worker {
public:
    explicit Worker(EventLoop& loop);
    Worker(const Worker&) = delete;
    Worker& operator=(const Worker&) = delete;
    ~Worker();

    /// `then` runs on the loop, unless the worker has been destroyed. Its future has the result or the exception.
    template <typename Work, typename Then> void run(Work work, Then then) {
        auto task = std::make_shared<std::packaged_task<std::invoke_result_t<Work>()>>(std::move(work));
        enqueue([task] { (*task)(); }, [task, then = std::move(then)] { then(task->get_future()); });
    }

    /// Makes an object for the work to use. It is destroyed on the other thread, after the last work, newest first.
    template <typename Object, typename... Arguments> [[nodiscard]] Object& keep(Arguments&&... arguments) {
        auto object = std::make_shared<Object>(std::forward<Arguments>(arguments)...);
        kept_.push_back(object);
        return *object;
    }

    /// Returns a function for any thread, which has an action run on the loop unless the worker has been destroyed.
    [[nodiscard]] std::function<void(Action)> poster() const;

private:
    struct State;

    void enqueue(Action work, Action then);

    std::shared_ptr<State> state_;
    std::vector<std::shared_ptr<void>> kept_;
};

/// For a process that is about to exit: gives the work that is under way a moment, since it may be removing files.
void await_workers();

} // namespace rdv
