// The core's clock and its alarms. Time moves only when the owner says so.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <utility>

namespace rdv::core {

using Duration = std::chrono::milliseconds;
using Time = std::chrono::sys_time<Duration>;

[[nodiscard]] inline std::int64_t to_ms(Time time) {
    return time.time_since_epoch().count();
}

[[nodiscard]] inline Time from_ms(std::int64_t ms) {
    return Time(Duration(ms));
}

/// Cuts a duration from the wire down to a century, so that adding it to a time cannot overflow.
[[nodiscard]] inline Duration to_duration(std::uint64_t ms) {
    constexpr std::uint64_t century = 100ULL * 365 * 24 * 3600 * 1000;
    return Duration(std::min(ms, century));
}

class Agenda {
    using Key = std::pair<Time, std::uint64_t>;

public:
    /// A handle to a scheduled action. Destroying or overwriting the handle cancels the action.
    class Alarm {
    public:
        Alarm() = default;
        Alarm(Agenda* agenda, Key key) : agenda_(agenda), key_(std::move(key)) {}
        Alarm(Alarm&& other) noexcept : agenda_(std::exchange(other.agenda_, nullptr)), key_(std::move(other.key_)) {}
        Alarm& operator=(Alarm&& other) noexcept {
            std::swap(agenda_, other.agenda_);
            std::swap(key_, other.key_);
            return *this;
        }
        ~Alarm() {
            if (agenda_ != nullptr) {
                agenda_->actions_.erase(key_);
            }
        }
        [[nodiscard]] bool pending() const { return agenda_ != nullptr && agenda_->actions_.contains(key_); }

    private:
        Agenda* agenda_ = nullptr;
        Key key_;
    };

    explicit Agenda(Time now) : now_(now) {}
    Agenda(const Agenda&) = delete;
    Agenda& operator=(const Agenda&) = delete;

    [[nodiscard]] Time now() const { return now_; }

    [[nodiscard]] Alarm at(Time time, std::function<void()> action) {
        const Key key{time, ++alarms_made_};
        actions_.emplace(key, std::move(action));
        return {this, key};
    }
    [[nodiscard]] Alarm after(Duration delay, std::function<void()> action) {
        return at(now_ + delay, std::move(action));
    }

    [[nodiscard]] std::optional<Time> next() const {
        return actions_.empty() ? std::nullopt : std::optional(actions_.begin()->first.first);
    }

    void advance_to(Time now) {
        now_ = std::max(now_, now);
        while (!actions_.empty() && actions_.begin()->first.first <= now_) {
            actions_.extract(actions_.begin()).mapped()();
        }
    }

private:
    Time now_;
    std::uint64_t alarms_made_ = 0;
    std::map<Key, std::function<void()>> actions_;
};

using Alarm = Agenda::Alarm;

} // namespace rdv::core
