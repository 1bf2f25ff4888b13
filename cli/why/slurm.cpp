#include "cli/why/slurm.h"

#include <algorithm>
#include <array>
#include <map>

#include "support/text.h"

namespace rdv::slurm {
namespace {

using Stage = ListedJob::Stage;

Stage stage_of(std::string_view state) {
    constexpr std::array<std::string_view, 5> started{"RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "RESIZING"};
    return state == "PENDING" ? Stage::queued : std::ranges::count(started, state) > 0 ? Stage::running : Stage::ended;
}

std::int64_t milliseconds_of(std::string_view seconds) {
    return std::clamp<std::int64_t>(parse_integer(trim(seconds)).value_or(0), 0, UINT32_MAX) * 1000;
}

ListedJob job_in(const std::vector<std::string_view>& fields) {
    return {.job = std::string(trim(fields[0])),
            .id = std::string(trim(fields[1])),
            .stage = stage_of(trim(fields[2])),
            .state = std::string(trim(fields[2]))};
}

} // namespace

std::vector<ListedJob> read_jobs(std::string_view listing) {
    std::vector<ListedJob> jobs;
    for (const auto line : split(listing, '\n')) {
        if (const auto fields = split(line, '|'); fields.size() >= 8) {
            auto& job = jobs.emplace_back(job_in(fields));
            job.restarts = static_cast<std::uint32_t>(parse_integer(trim(fields[3])).value_or(0));
            job.start_ms = milliseconds_of(fields[4]);
            job.end_ms = job.stage == Stage::ended ? milliseconds_of(fields[5]) : 0;
            // A queued job may have a range.
            job.nodes = static_cast<std::uint32_t>(parse_integer(split(trim(fields[6]), '-').front()).value_or(1));
            job.reason = trim(fields[7]) == "None" ? "" : trim(fields[7]);
        }
    }
    return jobs;
}

std::vector<ListedJob> read_accounts(std::string_view listing) {
    std::vector<ListedJob> jobs;
    std::map<std::string, std::uint32_t> runs;
    for (const auto line : split(listing, '\n')) {
        if (const auto fields = split(line, '|'); fields.size() == 4 && stage_of(fields[2]) == Stage::ended) {
            auto& job = jobs.emplace_back(job_in(fields));
            job.restarts = runs[job.job]++;
            job.end_ms = milliseconds_of(fields[3]);
        }
    }
    return jobs;
}

SchedulerWord word_on(const v1::Job& job, const std::vector<ListedJob>& listing) {
    const auto run = std::ranges::find_if(listing, [&](const ListedJob& listed) {
        return listed.job == job.scheduler_job() && listed.restarts >= job.restarts();
    });
    if (run == listing.end()) {
        return {};
    }
    if (run->restarts > job.restarts()) {
        return read_scheduler_word("REQUEUED");
    }
    // While a job is being ended its state is COMPLETING, whatever the cause.
    auto word = read_scheduler_word(run->reason == "TimeLimit" ? "TIMEOUT" : run->state);
    word.time_ms = run->end_ms;
    return word;
}

} // namespace rdv::slurm
