// usage: hours_model HOSTS RESERVATIONS told|untold LEAST MOST WORK_SECONDS MOMENT... < LOG
// Each line of the log has a job's submission, run time, limit and hosts. For each moment it prints the plain way's
// outcome and then rdv's. hours_measure.py is its caller.
#include <iostream>

#include <fmt/core.h>

#include "tests/benchmarks/hours/ways.h"

int main(int count, char** arguments) try {
    using namespace rdv::hours;
    constexpr std::size_t first_moment = 7;
    const std::vector<std::string> words(arguments, arguments + count);
    const auto number = [&](std::size_t at) { return static_cast<std::uint32_t>(std::stoul(words.at(at))); };
    std::vector<Job> log;
    for (Job job; std::cin >> job.submitted >> job.run_time >> job.limit >> job.hosts;) {
        log.push_back(job);
    }
    ModelScheduler scheduler(log, number(1), number(2));
    const auto reserves = words.at(3) == "told" ? std::optional(number(2) > 0) : std::nullopt;
    const Work work{number(4), number(5), number(6)};
    for (auto at = first_moment; at < words.size(); ++at) {
        scheduler.advance_to(std::stoll(words[at]));
        for (const auto& way : {with_plain_jobs(scheduler, work), with_rdv(scheduler, work, reserves)}) {
            fmt::print("{} {} {} {:d}\n", way.first_start, way.end, way.host_seconds, way.has_finished);
        }
    }
    return 0;
} catch (const std::exception& error) {
    std::cerr << "hours_model: " << error.what() << '\n';
    return 1;
}
