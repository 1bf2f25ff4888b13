#include <algorithm>

#include "tests/benchmarks/hours/ways.h"

namespace rdv::hours {

Outcome with_plain_jobs(ModelScheduler scheduler, const Work& work) {
    const auto began = scheduler.now();
    const auto useful = stretch - time_to_start - (work.is_long() ? warning : 0);
    std::optional<Seconds> first_start;
    auto left = work.length;
    while (left > 0 && scheduler.now() - began < longest_way) {
        const auto id = scheduler.submit(work.hosts, stretch);
        while (std::ranges::count(scheduler.running(), id, &Job::id) == 0) {
            scheduler.advance_to(scheduler.next_event());
        }
        first_start = first_start.value_or(scheduler.now() - began);
        scheduler.advance_to(scheduler.now() + time_to_start + (left > useful ? useful + time_to_save : left));
        scheduler.end(id);
        left -= useful;
    }
    return {first_start.value_or(0), scheduler.now() - began, scheduler.host_seconds(), left <= 0};
}

} // namespace rdv::hours
