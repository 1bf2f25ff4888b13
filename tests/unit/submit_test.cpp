#include <catch2/catch.hpp>

#include "cli/submit/script.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

using Catch::Contains;

const Scheduler& scheduler(std::string_view name) {
    const auto* found = find_scheduler(name);
    REQUIRE(found != nullptr);
    return *found;
}

Plan plan_for(const Scheduler& chosen) {
    return {.scheduler = chosen,
            .group = "ocean",
            .submission = "ab",
            .jobs = 3,
            .ranks = 2,
            .folder = "/my work",
            .uri_file = "/home/uri",
            .autostart = true,
            .rdv = "/bin/rdv",
            .run_arguments = {"--", "./app", "a b"}};
}

TEST_CASE("a job script asks for an array and becomes rdv run") {
    CHECK(job_script(plan_for(scheduler("slurm"))) ==
          "#!/bin/sh\n"
          "#SBATCH --job-name=rdv-ocean --nodes=1 --ntasks=2 --open-mode=append\n"
          "#SBATCH --array=1-3 --output=rdv-ocean.%A.%a.out\n"
          "cd '/my work' || exit\n"
          "export RDV_URI=/home/uri RDV_AUTOSTART=1 RDV_SUBMISSION=ab\n"
          "exec /bin/rdv run --group=ocean -- ./app 'a b'\n");
    CHECK_THAT(job_script(plan_for(scheduler("sge"))), Contains("\n#$ -t 1-3 "));
    CHECK_THAT(job_script(plan_for(scheduler("lsf"))), Contains("\n#BSUB -J \"rdv-ocean[1-3]\"\n"));
    CHECK_THAT(job_script(plan_for(scheduler("pbs"))), Contains("\n#PBS -J 1-3\n"));
    CHECK_THAT(job_script(plan_for(scheduler("torque"))), Contains("\n#PBS -t 1-3\n"));
    CHECK_THAT(submit_commands(plan_for(scheduler("flux"))).at(0),
               Contains("--cc=1-3 ") && Contains("'{{id}}'") && Contains("/bin/sh '/my work/rdv-ocean.ab.sh'"));
}

TEST_CASE("a single job is no array") {
    auto plan = plan_for(scheduler("pbs"));
    plan.jobs = 1;
    CHECK_THAT(job_script(plan), !Contains("-J"));
}

TEST_CASE("users' text cannot become a directive") {
    for (const auto& each : schedulers()) {
        auto plan = plan_for(each);
        plan.group = plan.folder = plan.run_arguments.back() = "x\r\n#$ -hostile\n#BSUB -hostile";
        const auto script = job_script(plan);
        for (const auto line : split(script, '\n')) {
            CHECK_FALSE((line.starts_with('#') && line.find(" -hostile") != std::string_view::npos));
        }
        CHECK_THAT(script, !Contains("\r\n"));
        CHECK(submit_commands(plan).size() == 1);
    }
}

TEST_CASE("options are split as a shell splits them, and never expanded") {
    CHECK(split_words(" -pe  smp 4") == Words{"-pe", "smp", "4"});
    CHECK(split_words(R"(-R "a[b] \"c\" \d" '' e\ f $HOME)") == Words{"-R", R"(a[b] "c" \d)", "", "e f", "$HOME"});
    CHECK_THROWS_WITH(split_words("-N 'x"), Contains("left open"));
    const Words awkward{"", "it's", "a\nb", "\\", "*", "\"", "ƒ"};
    CHECK(split_words(shell_words(awkward)) == awkward);
}

TEST_CASE("a template runs once for each job, unless it makes the array itself") {
    auto plan = plan_for({.submit = "go {index}/{jobs} ${name} {x} {options}"});
    plan.scheduler_options = {"{name}", "a;b"};
    CHECK(submit_commands(plan).size() == 3);
    CHECK(submit_commands(plan).back() == "go 3/3 ${name} {x} '{name}' 'a;b'");
    CHECK(script_file(plan).empty());
    plan.scheduler.submit = "go -t {jobs} {script}";
    CHECK(submit_commands(plan) == Words{"go -t 3 '/my work/rdv-ocean.ab.sh'"});
}

TEST_CASE("job ids are found among a scheduler's other words") {
    CHECK(submitted_ids(scheduler("slurm"), "Billing account 7\n12\n") == Words{"12"});
    CHECK(submitted_ids(scheduler("slurm"), "12;elsewhere\n").empty());
    CHECK(submitted_ids(scheduler("sge"), "12.1-3:1\n") == Words{"12"});
    CHECK(submitted_ids(scheduler("lsf"), "Job <12> is submitted to queue <normal>.\n") == Words{"12"});
    CHECK(submitted_ids(scheduler("pbs"), "12[].head\n") == Words{"12[].head"});
    CHECK(submitted_ids(scheduler("flux"), "ƒa\nƒb\n") == Words{"ƒa", "ƒb"});
    CHECK(submitted_ids({}, "12\n").empty());
}

TEST_CASE("only the submission's queued and running jobs are counted") {
    const auto count = [](std::string_view name, const Outcome& listing) {
        return count_live_jobs(scheduler(name), {"12"}, listing);
    };
    CHECK(count("sge", {0, "job-ID prior\n-----\n  12 0.5 a r\n  12 0.5 a qw\n 120 0.5 b r\n"}) == 2U);
    CHECK(count("lsf", {0, "RUN\nPEND\nDONE\nEXIT\nSSUSP\n"}) == 3U);
    CHECK(count("flux", {0, "SCHED\nINACTIVE\n"}) == 1U);
    CHECK(count("pbs", {0, "12[].h a u 0 B q\n12[1].h a u 0 X q\n12[2].h a u 0 R q\n12[3].h a u 0 Q q\n"}) == 2U);
    CHECK(count("pbs", {0, "12[].h a u 0 Q q\n12[1].h a u 0 Q q\n"}) == 1U);
    CHECK(count("slurm", {1, "", "slurm_load_jobs error: Invalid job id specified\n"}) == 0U);
    CHECK_FALSE(count("slurm", {1, "", "Unable to contact slurm controller\n"}));
    CHECK_FALSE(count("sge", {1, "", "error: commlib error\n"}));
}

} // namespace
} // namespace rdv::submit
