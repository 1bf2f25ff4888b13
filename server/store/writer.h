// Runs a store on a thread of its own, so that a slow disk never holds up heartbeats or reads.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "server/store/store.h"
#include "support/event_loop.h"

namespace rdv::store {

class Writer {
public:
    /// Called on the event loop.
    struct Handlers {
        Action stored;
        /// The batch was not stored. `records` is what the store holds.
        std::function<void(const std::string& why, const Records& records)> failed;
        /// The store has failed for good, or another server has taken it over.
        std::function<void(const std::string& why, bool deposed)> lost;
    };

    Writer(EventLoop& loop, Store& store, Handlers handlers);
    Writer(const Writer&) = delete;
    Writer& operator=(const Writer&) = delete;
    /// Interrupts a commit that is under way.
    ~Writer();

    /// One batch at a time: the next may follow when a handler has been called.
    void commit(Changes changes);

private:
    void work();
    void store(const Changes& changes);
    void report(std::function<void(const Handlers&)> outcome);

    EventLoop& loop_;
    Store& store_;
    std::shared_ptr<const Handlers> handlers_;
    std::mutex mutex_;
    std::condition_variable wake_;
    std::optional<Changes> batch_;
    bool committing_ = false;
    bool stopping_ = false;
    std::thread thread_;
};

} // namespace rdv::store
