// One server's time as the leader. The election keeps it going; the store works only while it lasts.
#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <string>

namespace rdv::etcd {

/// Below the prefix. Its value changes with every write, and every write is conditional on it.
inline constexpr const char* leader_key = "cluster/leader";
inline constexpr const char* format_key = "cluster/format";

/// Safe from any thread.
class Term {
public:
    using Clock = std::chrono::steady_clock;

    Term(std::int64_t held, std::string token, Clock::time_point valid_until)
        : lease(held), first_token(std::move(token)), valid_until_(valid_until) {}

    /// Does nothing if the term has already expired.
    void extend(Clock::time_point until) {
        const std::lock_guard lock(mutex_);
        if (Clock::now() < valid_until_) {
            valid_until_ = until;
            last_error_.clear();
        }
    }
    void note_error(const std::string& error) {
        const std::lock_guard lock(mutex_);
        last_error_ = error;
    }
    void end(const std::string& why) {
        const std::lock_guard lock(mutex_);
        valid_until_ = {};
        last_error_ = why;
    }

    [[nodiscard]] bool is_over() const {
        const std::lock_guard lock(mutex_);
        return Clock::now() >= valid_until_;
    }
    [[nodiscard]] std::string last_error() const {
        const std::lock_guard lock(mutex_);
        return last_error_.empty() ? "etcd has no quorum or is slow" : last_error_;
    }

    const std::int64_t lease;
    const std::string first_token;

private:
    mutable std::mutex mutex_;
    Clock::time_point valid_until_;
    std::string last_error_;
};

} // namespace rdv::etcd
