#include "server/store/writer.h"

namespace rdv::store {

Writer::Writer(EventLoop& loop, Store& store, Handlers handlers)
    : loop_(loop), store_(store), handlers_(std::make_shared<const Handlers>(std::move(handlers))),
      thread_([this] { work(); }) {}

Writer::~Writer() {
    {
        const std::lock_guard lock(mutex_);
        stopping_ = true;
        if (committing_) {
            store_.interrupt();
        }
    }
    wake_.notify_one();
    thread_.join();
}

void Writer::commit(Changes changes) {
    {
        const std::lock_guard lock(mutex_);
        batch_ = std::move(changes);
    }
    wake_.notify_one();
}

void Writer::work() {
    constexpr std::chrono::seconds ownership_check_interval{1};
    try {
        for (;;) {
            std::unique_lock lock(mutex_);
            wake_.wait_for(lock, ownership_check_interval, [this] { return batch_ || stopping_; });
            if (stopping_) {
                return;
            }
            const auto batch = std::exchange(batch_, std::nullopt);
            committing_ = batch.has_value();
            lock.unlock();
            if (batch) {
                store(*batch);
            } else {
                store_.check_ownership();
                store_.wipe_erased();
            }
        }
    } catch (const std::exception& error) {
        const bool deposed = dynamic_cast<const Deposed*>(&error) != nullptr;
        report([why = std::string(error.what()), deposed](const Handlers& handlers) { handlers.lost(why, deposed); });
    }
}

void Writer::store(const Changes& changes) {
    try {
        store_.commit(changes);
        report([](const Handlers& handlers) { handlers.stored(); });
    } catch (const WriteFailed& error) {
        report([why = std::string(error.what()), records = std::make_shared<Records>(store_.load())](
                   const Handlers& handlers) { handlers.failed(why, *records); });
    }
}

void Writer::report(std::function<void(const Handlers&)> outcome) {
    {
        const std::lock_guard lock(mutex_);
        committing_ = false;
    }
    loop_.post([weak = std::weak_ptr(handlers_), outcome = std::move(outcome)] {
        if (const auto handlers = weak.lock()) {
            outcome(*handlers);
        }
    });
}

} // namespace rdv::store
