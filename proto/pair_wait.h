// How a client waits for a partner with the Pair call.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>

namespace rdv {

/// One wait for a partner. It may take several calls, because an acceptor goes on waiting after a connector that it
/// cannot serve.
class PairWait {
public:
    using Clock = std::chrono::steady_clock;
    using Timeout = std::optional<std::chrono::milliseconds>;

    PairWait(bool accepts, Timeout timeout, Clock::time_point now)
        : accepts_(accepts), timeout_(timeout), began_(now) {}

    /// For the next call: what is left of the one timeout. Never 0, which would mean no limit.
    [[nodiscard]] Timeout time_left(Clock::time_point now) const {
        using std::chrono::milliseconds;
        if (!timeout_) {
            return std::nullopt;
        }
        return std::max(*timeout_ - std::chrono::duration_cast<milliseconds>(now - began_), milliseconds(1));
    }

    /// After MISMATCH: what to tell the user before calling again. Nothing if the wait has failed.
    [[nodiscard]] std::optional<std::string> after_mismatch(const std::string& message) const {
        return accepts_ ? std::optional(message + "; waiting for the next") : std::nullopt;
    }

private:
    bool accepts_;
    Timeout timeout_;
    Clock::time_point began_;
};

} // namespace rdv
