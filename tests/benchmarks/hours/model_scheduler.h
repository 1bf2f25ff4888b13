// A batch scheduler that hands out whole hosts, first come first served, and replays a log of other people's jobs.
// A copy goes on by itself, so each way of asking can begin at the same moment. Times are in seconds.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace rdv::hours {

using Seconds = std::int64_t;
inline constexpr Seconds minute = 60;
inline constexpr Seconds hour = 60 * minute;
inline constexpr Seconds never = INT64_MAX / 2;

struct Job {
    Seconds submitted = 0;
    Seconds run_time = 0;
    Seconds limit = 0;
    std::uint32_t hosts = 0;
    /// 0 for a job of the log.
    std::uint32_t id = 0;
    /// For a queued job, when its reservation begins.
    Seconds start = never;
};

class ModelScheduler {
public:
    /// The first `reservations` jobs that have to wait get one. A later job passes them only if it delays none.
    /// `log` is in order of submission, and must outlive all copies.
    ModelScheduler(std::span<const Job> log, std::uint32_t hosts, std::size_t reservations)
        : log_(log), free_hosts_(hosts), reservations_(reservations) {}

    [[nodiscard]] Seconds now() const { return now_; }
    /// When a job next comes or ends.
    [[nodiscard]] Seconds next_event() const;
    void advance_to(Seconds time);

    /// The job runs until its limit, unless it is ended. Returns its id.
    std::uint32_t submit(std::uint32_t hosts, Seconds limit);
    /// For a job that is queued or runs.
    void end(std::uint32_t id);

    [[nodiscard]] const std::vector<Job>& queued() const { return queued_; }
    [[nodiscard]] const std::vector<Job>& running() const { return running_; }
    /// What the jobs of `submit` have held so far.
    [[nodiscard]] double host_seconds() const { return host_seconds_; }

private:
    void schedule();

    std::span<const Job> log_;
    std::uint32_t free_hosts_;
    std::size_t reservations_;
    Seconds now_ = 0;
    std::uint32_t last_id_ = 0;
    double host_seconds_ = 0;
    std::vector<Job> queued_;
    std::vector<Job> running_;
};

} // namespace rdv::hours
