#include <catch2/catch.hpp>
#include <fmt/ranges.h>

#include "cli/submit/scheduler_options.h"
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

Recipe recipe_for(std::string_view scheduler_name) {
    Recipe recipe;
    recipe.set_scheduler(std::string(scheduler_name));
    recipe.set_group("ocean");
    recipe.set_submission("ab");
    recipe.set_ranks(2);
    recipe.set_folder("/my work");
    recipe.set_uri_file("/home/uri");
    recipe.set_autostart(true);
    recipe.set_rdv("/bin/rdv");
    for (const auto* word : {"--", "./app", "a b"}) {
        recipe.add_run_arguments(word);
    }
    return recipe;
}

Environment only_variable(const std::string& name, const std::string& value) {
    return [=](const char* asked) { return asked == name ? std::optional(value) : std::nullopt; };
}

TEST_CASE("a job script asks for an array and becomes rdv run") {
    CHECK(job_script(recipe_for("slurm"), 3) == "#!/bin/sh\n"
                                                "#SBATCH --job-name=rdv-ocean --nodes=1 --ntasks=2 --open-mode=append\n"
                                                "#SBATCH --array=1-3 --output=rdv-ocean.%A.%a.out\n"
                                                "cd '/my work' || exit\n"
                                                "export RDV_URI=/home/uri RDV_AUTOSTART=1 RDV_SUBMISSION=ab\n"
                                                "export RDV_SUPERVISE=1 RDV_ARRAY_OFFSET=0\n"
                                                "exec /bin/rdv run --group=ocean -- ./app 'a b'\n");
    CHECK_THAT(job_script(recipe_for("sge"), 3), Contains("\n#$ -t 1-3 "));
    CHECK_THAT(job_script(recipe_for("lsf"), 3), Contains("\n#BSUB -J \"rdv-ocean[1-3]\"\n"));
    CHECK_THAT(job_script(recipe_for("pbs"), 3), Contains("\n#PBS -J 1-3\n"));
    CHECK_THAT(job_script(recipe_for("torque"), 3), Contains("\n#PBS -t 1-3\n"));
    CHECK_THAT(submit_commands(recipe_for("flux"), 3).at(0),
               Contains("--cc=1-3 ") && Contains("'{{id}}'") && Contains("/bin/sh '/my work/rdv-ocean.ab.sh'"));
}

TEST_CASE("a single job is no array") {
    CHECK_THAT(job_script(recipe_for("pbs"), 1), !Contains("-J"));
}

TEST_CASE("further jobs count on from the first, and do not take the size of the user's array") {
    auto recipe = recipe_for("slurm");
    for (const auto* word : {"--array", "0-7", "-p", "long"}) {
        recipe.add_scheduler_options(word);
    }
    CHECK(submit_commands(recipe, 8) == Words{"sbatch --parsable --array 0-7 -p long"});
    recipe.set_submitted_jobs(8);
    CHECK(submit_commands(recipe, 2) == Words{"sbatch --parsable -p long"});
    CHECK_THAT(job_script(recipe, 2), Contains("--array=1-2 ") && Contains("RDV_ARRAY_OFFSET=8\n"));
}

TEST_CASE("users' text cannot become a directive") {
    for (const auto& each : schedulers()) {
        const std::string text = "x\r\n#$ -hostile\n#BSUB -hostile";
        auto recipe = recipe_for(each.name);
        recipe.set_group(text);
        recipe.set_folder(text);
        recipe.add_run_arguments(text);
        recipe.add_functions(text);
        const auto script = job_script(recipe, 3);
        for (const auto line : split(script, '\n')) {
            CHECK_FALSE((line.starts_with('#') && line.find(" -hostile") != std::string_view::npos));
        }
        CHECK_THAT(script, !Contains("\r\n"));
        CHECK(submit_commands(recipe, 3).size() == 1);
    }
}

TEST_CASE("a throttle is found in each scheduler's spelling") {
    const auto at_once = [](std::string_view name, std::string_view options, const std::string& variable = "") {
        return array_throttle(name, split_words(options), only_variable("SBATCH_ARRAY_INX", variable))
            .value_or(Throttle{})
            .jobs_at_once;
    };
    for (const auto* options : {"--array=1-8%2", "-p a --array 1-8%2", "-a 1-8%2", "-a1-8%2"}) {
        CHECK(at_once("slurm", options) == 2);
    }
    CHECK(at_once("slurm", "", "1-8%3") == 3);
    CHECK(at_once("slurm", "--array=1-8 --output=x%2", "1-8%3") == 0);
    CHECK(at_once("sge", "-t 1-8 -tc 2") == 2);
    CHECK(at_once("lsf", "-J a[1-8]%2") == 2);
    CHECK(at_once("pbs", "-W max_run_subjobs=2") == 2);
    CHECK(at_once("htcondor", "request_memory=2G max_materialize=2") == 2);
    CHECK(at_once("torque", "-t 1-8%2") == 2);
}

TEST_CASE("a time limit is read as its scheduler reads it") {
    const auto minutes = [](std::string_view name, std::string_view options, const std::string& variable = "") {
        const auto limit =
            requested_time_limit(name, split_words(options), only_variable("SBATCH_TIMELIMIT", variable));
        return limit.value_or(std::chrono::milliseconds{}) / std::chrono::minutes(1);
    };
    CHECK(minutes("slurm", "--time=90") == 90);
    CHECK(minutes("slurm", "-t 1:30") == 2);
    CHECK(minutes("slurm", "-t1:30:00 --time-min=5", "10") == 90);
    CHECK(minutes("slurm", "", "1-2") == 26 * 60);
    CHECK(minutes("slurm", "--time=UNLIMITED") == 0);
    CHECK(minutes("lsf", "-W 1:30") == 90);
    CHECK(minutes("sge", "-l mem=1G,h_rt=1:30:00 -l s_rt=3600") == 60);
    CHECK(minutes("pbs", "-l walltime=01:30:00") == 90);
    CHECK(minutes("htcondor", "allowed_execute_duration=5400") == 90);
    CHECK(minutes("flux", "--time-limit=1.5h") == 90);

    const std::string_view partitions = "short* 30:00 1:00:00\nlong n/a 2-00:00:00\nany n/a infinite\n";
    const auto nothing = only_variable("", "");
    CHECK(partition_time_limit(partitions, {}, nothing) == std::chrono::minutes(30));
    CHECK(partition_time_limit(partitions, {"-p", "long"}, nothing) == std::chrono::hours(48));
    CHECK_FALSE(partition_time_limit(partitions, {"-pany"}, nothing));
}

TEST_CASE("options are split as a shell splits them, and never expanded") {
    CHECK(split_words(" -pe  smp 4") == Words{"-pe", "smp", "4"});
    CHECK(split_words(R"(-R "a[b] \"c\" \d" '' e\ f $HOME)") == Words{"-R", R"(a[b] "c" \d)", "", "e f", "$HOME"});
    CHECK_THROWS_WITH(split_words("-N 'x"), Contains("left open"));
    const Words awkward{"", "it's", "a\nb", "\\", "*", "\"", "ƒ"};
    CHECK(split_words(shell_words(awkward)) == awkward);
}

TEST_CASE("a template runs once for each job, unless it makes the array itself") {
    auto recipe = recipe_for("");
    recipe.set_submit_command("go {index}/{jobs} ${name} {x} {options}");
    recipe.add_scheduler_options("{name}");
    recipe.add_scheduler_options("a;b");
    CHECK(submit_commands(recipe, 3).size() == 3);
    CHECK(submit_commands(recipe, 3).back() == "go 3/3 ${name} {x} '{name}' 'a;b'");
    CHECK(script_file(recipe).empty());
    recipe.set_submit_command("go -t {jobs} {script}");
    CHECK(submit_commands(recipe, 3) == Words{"go -t 3 '/my work/rdv-ocean.ab.sh'"});
}

TEST_CASE("job ids are found among a scheduler's other words") {
    CHECK(submitted_ids(scheduler("slurm"), "Billing account 7\n12\n") == Words{"12"});
    CHECK(submitted_ids(scheduler("slurm"), "12;elsewhere\n") == Words{"12;elsewhere"});
    CHECK(submitted_ids(scheduler("sge"), "12.1-3:1\n") == Words{"12"});
    CHECK(submitted_ids(scheduler("lsf"), "Job <12> is submitted to queue <normal>.\n") == Words{"12"});
    CHECK(submitted_ids(scheduler("pbs"), "12[].head\n") == Words{"12[].head"});
    CHECK(submitted_ids(scheduler("flux"), "ƒa\nƒb\n") == Words{"ƒa", "ƒb"});
    CHECK(submitted_ids(scheduler("htcondor"), "12.0 - 12.7\n") == Words{"12"});
    CHECK(submitted_ids({}, "12\n").empty());
}

TEST_CASE("only the submission's queued and running jobs are counted") {
    const auto list = [](std::string_view name, const Outcome& listing) -> std::string {
        const auto queue = read_queue(scheduler(name), {"12"}, listing);
        return queue ? fmt::format("{} run, {} pass, queued: {}", queue->running, queue->in_transit,
                                   fmt::join(queue->queued, " "))
                     : "no answer";
    };
    CHECK(list("slurm", {0, "12 12_1 RUNNING\n12 12_2 COMPLETING\n12 12_3 PENDING\n13 13 PENDING\n"}) ==
          "1 run, 1 pass, queued: 12_3");
    CHECK(list("sge", {0, "job-ID prior\n-----\n"
                          "  12 0.5 a u r   12/25/2026 19:15:57 all.q@node1  1 1\n"
                          "  12 0.5 a u dr  12/25/2026 19:15:57 all.q@node2  1 2\n"
                          "  12 0.0 a u Rq  12/25/2026 19:15:57              1 3\n"
                          "  12 0.0 a u hqw 12/25/2026 19:15:57              1\n"
                          " 120 0.5 b u r   12/25/2026 19:15:57 all.q@node3  1\n"}) ==
          "1 run, 1 pass, queued: 12.3 12");
    CHECK(list("lsf", {0, "RUN 12 1\nPEND 12 2\nDONE 12 3\nEXIT 12 4\nSSUSP 12 5\nPEND 14 0\n"}) ==
          "2 run, 0 pass, queued: 12[2] 14");
    // The last two are held: by the user, and for using too much memory.
    CHECK(list("htcondor", {0, "12 0 2 undefined\n12 1 3 undefined\n12 2 4 undefined\n12 3 1 undefined\n"
                               "12 4 5 1\n12 5 5 34\n"}) == "1 run, 1 pass, queued: 12.3 12.4");
    CHECK(list("flux", {0, "SCHED f1\nINACTIVE f2\n"}) == "0 run, 0 pass, queued: f1");
    CHECK(list("pbs", {0, "12[].h a u 0 B q\n12[1].h a u 0 X q\n12[2].h a u 0 R q\n12[3].h a u 0 Q q\n"}) ==
          "1 run, 0 pass, queued: 12[3]");
    CHECK(list("pbs", {0, "12[].h a u 0 Q q\n12[1].h a u 0 Q q\n"}) == "0 run, 0 pass, queued: 12[1]");
    CHECK(list("slurm", {1, "", "slurm_load_jobs error: Invalid job id specified\n"}) == "0 run, 0 pass, queued: ");
    CHECK(list("slurm", {1, "", "Unable to contact slurm controller\n"}) == "no answer");
    CHECK(list("sge", {1, "", "error: commlib error\n"}) == "no answer");
}

} // namespace
} // namespace rdv::submit
