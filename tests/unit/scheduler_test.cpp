#include "batch/job.h"

#include <csignal>
#include <filesystem>
#include <map>

#include <catch2/catch.hpp>
#include <fmt/core.h>

#include "support/system.h"

namespace rdv {
namespace {

/// "SCHEDULER|JOB|SUBMISSION|ARRAY INDEX|RESTARTS".
std::string identify(const std::map<std::string, std::string>& variables) {
    const auto job = identify_job(
        [&](const char* name) { return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt; });
    return fmt::format("{}|{}|{}|{}|{}", job.scheduler, job.scheduler_job, job.submission,
                       job.array_index ? std::to_string(*job.array_index) : "", job.restarts);
}

TEST_CASE("an array's element has a name of its own and shares its submission") {
    CHECK(identify({{"SLURM_JOB_ID", "12"}, {"SLURM_ARRAY_JOB_ID", "9"}, {"SLURM_ARRAY_TASK_ID", "0"}}) ==
          "slurm|12|9|0|0");
    CHECK(identify({{"JOB_ID", "9"}, {"SGE_TASK_ID", "3"}, {"RESTARTED", "0"}}) == "sge|9.3|9|3|0");
    CHECK(identify({{"LSB_JOBID", "9"}, {"LSB_JOBINDEX", "3"}}) == "lsf|9.3|9|3|0");
    CHECK(identify({{"PBS_JOBID", "9[3].head-1"}, {"PBS_ARRAY_INDEX", "3"}}) == "pbs|9[3].head-1|9|3|0");
    CHECK(identify({{"PBS_JOBID", "9[3].head"}}) == "pbs|9[3].head|9|3|0");
    CHECK(identify({{"PBS_JOBID", "9[3].head"}, {"PBS_ARRAYID", "3"}}) == "torque|9[3].head|9|3|0");
    CHECK(identify({{"AWS_BATCH_JOB_ID", "a-b:3"}, {"AWS_BATCH_JOB_ARRAY_INDEX", "3"}}) == "aws-batch|a-b:3|a-b|3|0");
}

TEST_CASE("Flux and Kubernetes give an index but no submission") {
    CHECK(identify({{"FLUX_JOB_ID", "ƒ3ETx"}, {"FLUX_JOB_CC", "3"}}) == "flux|ƒ3ETx||3|0");
    CHECK(identify({{"JOB_COMPLETION_INDEX", "3"}}) == "kubernetes|||3|0");
}

TEST_CASE("a job outside an array has no index") {
    CHECK(identify({{"SLURM_JOB_ID", "12"}}) == "slurm|12|||0");
    CHECK(identify({{"JOB_ID", "9"}, {"SGE_TASK_ID", "undefined"}}) == "sge|9|||0");
    CHECK(identify({{"LSB_JOBID", "9"}, {"LSB_JOBINDEX", "0"}}) == "lsf|9|||0");
    CHECK(identify({{"PBS_JOBID", "9.head"}}) == "pbs|9.head|||0");
    CHECK(identify({{"AZ_BATCH_JOB_ID", "ocean"}, {"AZ_BATCH_TASK_ID", "t1"}}) == "azure-batch|ocean.t1|||0");
}

TEST_CASE("every variable is optional") {
    CHECK(identify({}) == "||||0");
    CHECK(identify({{"SLURM_ARRAY_TASK_ID", "4"}}) == "slurm|||4|0");
    CHECK(identify({{"SLURM_JOB_ID", "12"}, {"SLURM_ARRAY_TASK_ID", "4"}}) == "slurm|12||4|0");
    CHECK(identify({{"SLURM_JOB_ID", "12"}, {"SLURM_ARRAY_TASK_ID", "x"}}) == "slurm|12|||0");
}

TEST_CASE("a requeued job keeps its name and counts its restarts") {
    CHECK(identify({{"SLURM_JOB_ID", "12"}, {"SLURM_RESTART_COUNT", "2"}}) == "slurm|12|||2");
    CHECK(identify({{"SLURM_JOB_ID", "12"}, {"SLURM_RESTART_COUNT", "-2"}}) == "slurm|12|||0");
    CHECK(identify({{"LSB_JOBID", "9"}, {"LSB_RESTART", "Y"}}) == "lsf|9|||1");
    CHECK(identify({{"AWS_BATCH_JOB_ID", "a"}, {"AWS_BATCH_JOB_ATTEMPT", "1"}}) == "aws-batch|a|||0");
    CHECK(identify({{"AWS_BATCH_JOB_ID", "a"}, {"AWS_BATCH_JOB_ATTEMPT", "3"}}) == "aws-batch|a|||2");
}

TEST_CASE("a bare JOB_ID is not Grid Engine's") {
    CHECK(identify({{"JOB_ID", "9"}, {"SGE_ROOT", "/opt/sge"}}) == "||||0");
    CHECK(identify({{"JOB_ID", "9"}, {"JOB_COMPLETION_INDEX", "3"}}) == "kubernetes|||3|0");
    CHECK(identify({{"JOB_ID", "9"}, {"SGE_JOB_SPOOL_DIR", "/spool"}}) == "sge|9|||0");
}

TEST_CASE("a job inside another scheduler's job takes nothing from the outer one") {
    CHECK(identify({{"FLUX_JOB_ID", "f1"}, {"SLURM_JOB_ID", "12"}, {"SLURM_ARRAY_TASK_ID", "4"}}) == "flux|f1|||0");
    CHECK(identify({{"SLURM_JOB_ID", "12"}, {"JOB_COMPLETION_INDEX", "3"}, {"PBS_JOBID", "12"}}) == "slurm|12|||0");
}

TEST_CASE("HTCondor's job is read from its ad") {
    const auto ad = std::filesystem::temp_directory_path() / fmt::format("rdv-ad-{}", random_id());
    replace_file(ad, "AutoClusterId = 1\nClusterId = 9\nArgs = \"a=b\"\nProcId = 3\nNumJobStarts = 1\n");
    CHECK(identify({{"_CONDOR_JOB_AD", ad}, {"SLURM_JOB_ID", "12"}}) == "htcondor|9.3|||1");
    std::filesystem::remove(ad);
    CHECK(identify({{"_CONDOR_JOB_AD", ad}, {"ClusterId", "9"}}) == "||||0");
    CHECK(identify({{"_CONDOR_JOB_AD", "/"}}) == "||||0");
}

TEST_CASE("RDV_SUBMISSION overrides the array, and RDV_INDEX must be a number") {
    CHECK(identify({{"LSB_JOBID", "9"}, {"LSB_JOBINDEX", "3"}, {"RDV_SUBMISSION", "ab"}}) == "lsf|9.3|ab|3|0");
    CHECK_THROWS_WITH(identify({{"RDV_INDEX", "one"}}), Catch::Contains("RDV_INDEX"));
}

TEST_CASE("a signal ends a job only under the scheduler that means it so, and only near the limit") {
    using namespace std::chrono_literals;
    const auto ends = [](std::string variable, int signal, std::optional<std::chrono::milliseconds> left) {
        return means_end(
            signal, [left] { return left; },
            [&](const char* name) { return name == variable ? std::optional<std::string>("1") : std::nullopt; });
    };
    for (const auto& [variable, signal] :
         {std::pair("LSB_JOBID", SIGUSR2), {"FLUX_JOB_ID", SIGALRM}, {"SGE_TASK_ID", SIGUSR1}}) {
        CHECK(ends(variable, signal, 10s));
        CHECK(ends(variable, signal, std::nullopt));
        CHECK_FALSE(ends(variable, signal, 1h));
        CHECK_FALSE(ends("SLURM_JOB_ID", signal, 10s));
    }
}

TEST_CASE("a job's identity is told from its scheduler's settings") {
    for (const char* name : {"SLURM_ARRAY_TASK_ID", "SLURM_MEM_PER_CPU", "LSB_JOBID", "_CONDOR_JOB_AD", "RDV_INDEX"}) {
        CHECK(identifies_job(name));
    }
    for (const char* name : {"SLURM_CONF", "SGE_ROOT", "FLUX_URI", "ClusterId", ""}) {
        CHECK_FALSE(identifies_job(name));
    }
}

} // namespace
} // namespace rdv
