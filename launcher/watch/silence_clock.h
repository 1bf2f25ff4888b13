// How long one part of a step has shown no sign of life, and when the server is to hear of that. It is handed the time.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

namespace rdv::launch {

class SilenceClock {
public:
    using Time = std::chrono::steady_clock::time_point;
    using Duration = std::chrono::milliseconds;

    /// `limit` is that of --stall, or 0.
    SilenceClock(Duration limit, Time now) : limit_(limit), alive_(now), ticked_(now) {}

    /// How often tick is to be called.
    [[nodiscard]] Duration interval() const {
        return limit_ == Duration{} ? longest_interval : std::clamp(limit_ / 10, shortest_interval, longest_interval);
    }

    /// Returns the silence to report now, if any. `is_alive` is for the time since the last tick, and also holds if the
    /// ranks had a good reason to be silent.
    [[nodiscard]] std::optional<Duration> tick(Time now, bool is_alive) {
        // The launcher has been suspended, and probably its ranks too.
        const bool is_late = now - std::exchange(ticked_, now) > 2 * interval() + std::chrono::seconds(1);
        if (is_alive || is_late) {
            alive_ = now;
            return std::exchange(reported_, std::nullopt) ? std::optional(Duration{}) : std::nullopt;
        }
        if (limit_ == Duration{} && reported_ && now - *reported_ < reminder) {
            return std::nullopt;
        }
        reported_ = now;
        return std::chrono::ceil<Duration>(now - alive_);
    }

private:
    static constexpr Duration shortest_interval{100};
    static constexpr Duration longest_interval = std::chrono::seconds(10);
    /// Without a limit the silence is only shown, and is repeated for a server that has restarted.
    static constexpr Duration reminder = std::chrono::minutes(2);

    Duration limit_;
    Time alive_;
    Time ticked_;
    std::optional<Time> reported_;
};

} // namespace rdv::launch
