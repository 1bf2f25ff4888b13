// The ways of getting a piece of work done on a model scheduler: with plain jobs, and with `rdv submit --nodes`.
#pragma once

#include <optional>

#include "tests/benchmarks/hours/model_scheduler.h"

namespace rdv::hours {

/// The program scales perfectly. It computes nothing while it starts, and saves its state when it is warned.
inline constexpr Seconds time_to_start = 4 * minute;
inline constexpr Seconds time_to_save = minute;
inline constexpr Seconds warning = 2 * minute;
/// Its --time.
inline constexpr Seconds stretch = 4 * hour;
/// A way that has not finished by then is stopped.
inline constexpr Seconds longest_way = 60 * 24 * hour;

struct Work {
    std::uint32_t least_hosts = 0;
    std::uint32_t hosts = 0;
    /// On all its hosts.
    Seconds length = 0;

    /// It needs checkpoints, and its site takes no job that is longer than the stretch.
    [[nodiscard]] bool is_long() const { return length > stretch; }
    [[nodiscard]] double host_seconds() const { return static_cast<double>(length * hosts); }
};

/// Times count from the submission.
struct Outcome {
    Seconds first_start = 0;
    Seconds end = 0;
    double host_seconds = 0;
    bool has_finished = false;
};

/// One large job, and the next as soon as that has ended.
[[nodiscard]] Outcome with_plain_jobs(ModelScheduler scheduler, const Work& work);

/// The real planner and the real core of the server. `reserves` is what the scheduler reveals about that.
[[nodiscard]] Outcome with_rdv(ModelScheduler scheduler, const Work& work, std::optional<bool> reserves);

} // namespace rdv::hours
