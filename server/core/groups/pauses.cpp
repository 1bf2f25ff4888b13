#include "server/core/groups/pauses.h"

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::core {
namespace {

using namespace std::chrono_literals;

/// An attempt that fails within this time has hardly started its work.
constexpr Duration quick_failure = 1min;
/// A program that exits with 0 after a short share of the work is more likely to be well than one that fails.
constexpr Duration quick_success = 10s;
constexpr Duration longest_pause = 1min;
/// rdv gives up after so many fruitless attempts in a row, once they have also taken this long.
constexpr std::uint32_t fewest_attempts = 3;
constexpr Duration shortest_trial = 5min;
/// A user who sets a long pause expects a long fault.
constexpr int fewest_own_pauses = 10;

enum class Yield { fruitful, unknown, fruitless };

Yield yield_of(const Group& group, const Step& attempt) {
    const auto kind = attempt.failure.value_or(v1::Failure{}).kind();
    const auto length = from_ms(attempt.ended_ms) - from_ms(attempt.started_ms);
    const bool is_stuck = group.terms.policy.watches_progress() && !group.has_progressed;
    if (kind == v1::Failure::NOT_DONE) {
        return is_stuck || (length < quick_success && !group.has_progressed) ? Yield::fruitless : Yield::fruitful;
    }
    if (length >= quick_failure && !is_stuck) {
        return Yield::fruitful;
    }
    // The program cannot help a lost host, nor an end that comes before it has got going.
    const bool is_cut_short = kind == v1::Failure::INTERRUPTED || kind == v1::Failure::OUT_OF_TIME;
    if (kind == v1::Failure::MEMBER_LOST || attempt.warned_early || (is_cut_short && length < quick_failure)) {
        return group.has_progressed ? Yield::fruitful : Yield::unknown;
    }
    return Yield::fruitless;
}

Duration pause_of(const Group& group) {
    constexpr std::uint32_t most_doublings = 16;
    if (group.terms.policy.has_restart_pause_ms()) {
        return to_duration(group.terms.policy.restart_pause_ms());
    }
    const auto count = group.fruitless_attempts;
    return count < 2 ? Duration{} : std::min<Duration>(1s * (1U << std::min(count - 2, most_doublings)), longest_pause);
}

} // namespace

void judge_attempt(Group& group) {
    const auto& attempt = *group.attempt();
    const auto yield = yield_of(group, attempt);
    group.restart_at_ms = attempt.ended_ms;
    if (yield == Yield::fruitful) {
        group.fruitless_attempts = 0;
        group.fruitless_ms = 0;
    } else if (yield == Yield::fruitless) {
        group.fruitless_ms += attempt.ended_ms - attempt.started_ms;
        group.fruitless_ms += group.fruitless_attempts == 0 ? 0 : pause_of(group).count();
        ++group.fruitless_attempts;
        group.restart_at_ms += pause_of(group).count();
    }
}

bool is_hopeless(const Group& group) {
    const auto trial = std::max(shortest_trial, fewest_own_pauses * to_duration(group.terms.policy.restart_pause_ms()));
    return group.fruitless_attempts >= fewest_attempts && group.fruitless_ms >= trial.count();
}

std::string why_hopeless(const Group& group) {
    return fmt::format("rdv gives up, since {} attempts in {} have {}", group.fruitless_attempts,
                       format_duration(Duration(group.fruitless_ms)),
                       group.terms.policy.watches_progress() && !group.has_progressed
                           ? "got nowhere, and the last has changed no file of --progress"
                           : "all ended soon after their start");
}

} // namespace rdv::core
