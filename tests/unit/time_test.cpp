#include <filesystem>
#include <map>

#include <catch2/catch.hpp>
#include <fmt/ranges.h>

#include "batch/job.h"
#include "support/duration.h"
#include "support/system.h"

namespace rdv {
namespace {

using namespace std::chrono_literals;
using TextByName = std::map<std::string, std::string>;

Environment environment_of(const TextByName& variables) {
    return
        [=](const char* name) { return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt; };
}

batch::RunCommand answering(const TextByName& answers) {
    return [=](const batch::Command& command) {
        const auto found = answers.find(fmt::format("{}", fmt::join(command.words, " ")));
        return found != answers.end() ? SubprocessResult{.output = found->second} : SubprocessResult{.status = 1};
    };
}

/// Rounded to minutes; -1 if it is not known.
std::int64_t minutes_left(const TextByName& variables, const TextByName& answers = {}) {
    return std::chrono::round<std::chrono::minutes>(
               time_left(environment_of(variables), answering(answers)).value_or(-1min))
        .count();
}

TEST_CASE("a time is seconds, amounts with units, or a clock's reading") {
    const std::map<std::string, std::chrono::milliseconds> readings{
        {"90", 90s}, {"0.5", 500ms},   {"1e3", 1000s},     {" 90s\n", 90s},     {"15m", 15min},    {"1.5h", 90min},
        {"2d", 48h}, {"1h30m", 90min}, {"1:30:00", 90min}, {"2-12:00:00", 60h}, {"0:10:0", 10min}, {"0.0001", 1ms}};
    for (const auto& [text, length] : readings) {
        CHECK(parse_duration(text) == length);
    }
    for (const auto* text : {"", "s", "-1", "-1m", "1x", "30m1h", "1h30", "1:30", "1::0", "1:2:3:", "1:2:3:4", "2-12",
                             "-1:00:00", "1.5:00:00", "nan", "inf", "1e30", "99999d"}) {
        CAPTURE(text);
        CHECK_FALSE(parse_duration(text));
    }
}

TEST_CASE("a time with one colon is refused with both its readings") {
    CHECK_THAT(why_no_duration("--need", "1:30"), Catch::StartsWith("--need") && Catch::EndsWith("1m30s or 1h30m"));
}

TEST_CASE("a job learns its time limit from a variable, or else from its scheduler") {
    const TextByName element{{"SLURM_JOB_ID", "9"}, {"SLURM_ARRAY_JOB_ID", "9"}, {"SLURM_ARRAY_TASK_ID", "3"}};
    CHECK(minutes_left(element, {{"scontrol show job 9_3", "x\n   RunTime=00:10:00 TimeLimit=1-00:00:00 T"}}) == 1430);
    CHECK(minutes_left(element, {{"scontrol show job 9_3", "x\n   RunTime=00:10:00 TimeLimit=UNLIMITED T"}}) == -1);
    CHECK(minutes_left(element) == -1);
    const auto in = [](std::time_t seconds) { return std::to_string(std::time(nullptr) + seconds); };
    CHECK(minutes_left({{"SLURM_JOB_ID", "9"}, {"SLURM_JOB_END_TIME", in(600)}}) == 10);
    CHECK(minutes_left({{"SLURM_JOB_ID", "9"}, {"SLURM_JOB_END_TIME", in(std::time_t{365} * 86400)}}) == -1);
    CHECK(minutes_left({{"SLURM_JOB_ID", "9"}, {"SLURM_JOB_END_TIME", in(600)}, {"RDV_TIME_LEFT", "6h"}}) > 300);
    CHECK_THROWS_WITH(minutes_left({{"RDV_TIME_LEFT", "soon"}}), Catch::Contains("RDV_TIME_LEFT"));
    CHECK(minutes_left({{"LSB_JOBID", "9"}, {"LSB_JOBINDEX", "3"}},
                       {{"bjobs -noheader -o time_left 9[3]", "1:30 L\n"}}) == 90);
    CHECK(minutes_left({{"LSB_JOBID", "9"}}, {{"bjobs -noheader -o time_left 9", "1:30 E\n"}}) == -1);
    CHECK(minutes_left({{"PBS_JOBID", "9.h"}}, {{"qstat -f 9.h", " Resource_List.walltime = 04:00:00\n"}}) == 240);
    CHECK(minutes_left({{"FLUX_JOB_ID", "f"}}, {{"flux job timeleft", "120\n"}}) == 2);
    CHECK(minutes_left({{"FLUX_JOB_ID", "f"}}, {{"flux job timeleft", "4294967295\n"}}) == -1);
}

TEST_CASE("Grid Engine's limit is the least of the job's and the queue's, from the job's start") {
    const auto spool = std::filesystem::temp_directory_path() / fmt::format("rdv-spool-{}", random_id());
    std::filesystem::create_directory(spool);
    replace_file(spool / "config", "");
    std::filesystem::last_write_time(spool / "config", std::filesystem::file_time_type::clock::now() - 5min);
    const TextByName job{{"JOB_ID", "9"}, {"SGE_JOB_SPOOL_DIR", spool}, {"QUEUE", "q"}};
    const std::string queue = "qname q\ns_rt    INFINITY\nh_rt    01:00:00\n";
    CHECK(minutes_left(job, {{"qstat -j 9", "hard resource_list:  h_rt=1200,s_rt=900\n"},
                             {"qconf -sq q@" + host_name(), queue}}) == 10);
    CHECK(minutes_left(job, {{"qstat -j 9", "env_list: h_rt=60\n"}, {"qconf -sq q@" + host_name(), queue}}) == 55);
    std::filesystem::remove_all(spool);
}

TEST_CASE("an array that is the group must be able to run all at once") {
    const auto slurm = environment_of({{"SLURM_JOB_ID", "12"},
                                       {"SLURM_ARRAY_JOB_ID", "9"},
                                       {"SLURM_ARRAY_TASK_ID", "3"},
                                       {"SLURM_ARRAY_TASK_COUNT", "4"}});
    const auto ask = answering({{"scontrol show job 9_3", "JobId=12 ArrayTaskId=3 ArrayTaskThrottle=2 JobName=a"},
                                {"qstat -j 9", "job_number: 9\nmaximum concurrency:   2\n"}});
    CHECK_THAT(why_array_cannot_gather(4, 4, slurm, ask).value_or(""), Catch::EndsWith("without %2"));
    CHECK_FALSE(why_array_cannot_gather(2, 4, slurm, ask));
    CHECK_FALSE(why_array_cannot_gather(8, 8, slurm, ask));
    CHECK_FALSE(why_array_cannot_gather(4, 4, slurm, answering({})));
    const auto sge =
        environment_of({{"JOB_ID", "9"}, {"SGE_TASK_ID", "2"}, {"SGE_TASK_FIRST", "2"}, {"SGE_TASK_LAST", "4"}});
    CHECK_THAT(why_array_cannot_gather(3, 3, sge, ask).value_or(""), Catch::EndsWith("without -tc 2"));
}

TEST_CASE("an array's first index is the scheduler's, and rdv submit's arrays count on from each other") {
    const auto indices = [](const TextByName& variables) {
        const auto job = identify_job(environment_of(variables));
        return std::pair(job.first_index.value_or(-1), job.array_index.value_or(-1));
    };
    using Indices = std::pair<std::int64_t, std::int64_t>;
    CHECK(indices({{"SLURM_ARRAY_TASK_ID", "4"}, {"SLURM_ARRAY_TASK_MIN", "0"}}) == Indices{0, 4});
    CHECK(indices({{"LSB_JOBID", "9"}, {"LSB_JOBINDEX", "3"}}) == Indices{-1, 3});
    CHECK(indices({{"LSB_JOBID", "9"}, {"LSB_JOBINDEX", "3"}, {"RDV_ARRAY_OFFSET", "0"}}) == Indices{1, 3});
    CHECK(indices({{"LSB_JOBID", "9"}, {"LSB_JOBINDEX", "3"}, {"RDV_ARRAY_OFFSET", "8"}}) == Indices{1, 11});
    CHECK(indices({{"SLURM_JOB_ID", "9"}, {"RDV_ARRAY_OFFSET", "8"}}) == Indices{1, 9});
}

} // namespace
} // namespace rdv
