#include <catch2/catch.hpp>
#include <fmt/ranges.h>

#include "supervisor/job_script.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

using batch::scheduler_named;
using Catch::Contains;

std::string script_for(const Recipe& recipe, std::uint32_t jobs, std::uint32_t offset = 0) {
    return job_script(recipe, job_request(recipe, offset, jobs));
}

Words submit_commands(const Recipe& recipe, std::uint32_t jobs, std::uint32_t offset = 0) {
    Words commands;
    for (const auto& command : scheduler_of(recipe)->submit_commands(job_request(recipe, offset, jobs))) {
        commands.push_back(batch::text_of(command));
    }
    return commands;
}

/// Gives these answers to the commands, one after another.
batch::RunCommand answers(std::vector<SubprocessResult> results) {
    return [results = std::move(results), next = std::size_t{}](const auto&) mutable { return results.at(next++); };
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
    CHECK(script_for(recipe_for("slurm"), 3) == "#!/bin/sh\n"
                                                "# rdv.ab.0.batch\n"
                                                "#SBATCH --job-name=rdv-ocean --nodes=1 --ntasks=2 --open-mode=append\n"
                                                "#SBATCH --array=1-3 --output=rdv-ocean.%A.%a.out\n"
                                                "cd '/my work' || exit\n"
                                                "unset RDV_TAG\n"
                                                "export RDV_URI=/home/uri RDV_AUTOSTART=1 RDV_SUBMISSION=ab\n"
                                                "export RDV_SUPERVISE=1 RDV_ARRAY_OFFSET=0\n"
                                                "exec /bin/rdv run --group=ocean -- ./app 'a b'\n");
    CHECK_THAT(script_for(recipe_for("sge"), 3), Contains("\n#$ -t 1-3 "));
    CHECK_THAT(script_for(recipe_for("lsf"), 3), Contains("\n#BSUB -J \"rdv-ocean[1-3]\"\n"));
    CHECK_THAT(script_for(recipe_for("pbs"), 3), Contains("\n#PBS -J 1-3\n"));
    CHECK_THAT(script_for(recipe_for("torque"), 3), Contains("\n#PBS -t 1-3\n"));
    CHECK_THAT(submit_commands(recipe_for("flux"), 3).at(0),
               Contains("--cc=1-3 ") && Contains(".{{id}}.out'") && Contains("/bin/sh '/my work/rdv-ocean.ab.sh'"));
}

TEST_CASE("a single job is no array") {
    CHECK_THAT(script_for(recipe_for("pbs"), 1), !Contains("-J"));
    CHECK_THAT(submit_commands(recipe_for("flux"), 1).at(0), Contains(" --cc=1 "));
}

TEST_CASE("further jobs count on from the first, and do not take the size of the user's array") {
    auto recipe = recipe_for("slurm");
    for (const auto* word : {"--array", "0-7", "-p", "long"}) {
        recipe.add_scheduler_options(word);
    }
    CHECK(submit_commands(recipe, 8) == Words{"sbatch --parsable --array 0-7 -p long /tmp/rdv.ab.0.batch"});
    CHECK(submit_commands(recipe, 2, 8) == Words{"sbatch --parsable -p long /tmp/rdv.ab.8.batch"});
    CHECK_THAT(script_for(recipe, 2, 8), Contains("--array=1-2 ") && Contains("RDV_ARRAY_OFFSET=8\n"));
}

TEST_CASE("users' text cannot become a directive") {
    for (const auto* each : batch::submit_schedulers()) {
        const std::string text = "x\r\n#$ -hostile\n#BSUB -hostile";
        auto recipe = recipe_for(each->name());
        recipe.set_group(text);
        recipe.set_folder(text);
        recipe.add_run_arguments(text);
        recipe.add_functions(text);
        const auto script = script_for(recipe, 3);
        for (const auto line : split(script, '\n')) {
            CHECK_FALSE((line.starts_with('#') && line.find(" -hostile") != std::string_view::npos));
        }
        CHECK_THAT(script, !Contains("\r\n"));
        CHECK(submit_commands(recipe, 3).size() == 1);
    }
}

TEST_CASE("a throttle is found in each scheduler's spelling") {
    const auto at_once = [](std::string_view name, std::string_view options, const std::string& variable = "") {
        return scheduler_named(name)
            .read_options({.options = split_words(options)}, only_variable("SBATCH_ARRAY_INX", variable))
            .throttle.value_or(batch::Throttle{})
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
            scheduler_named(name)
                .read_options({.options = split_words(options)}, only_variable("SBATCH_TIMELIMIT", variable))
                .time_limit;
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

    const auto by_default = [](const Words& options) {
        return scheduler_named("slurm").default_time_limit(
            options, only_variable("", ""),
            answers({{0, "short* 30:00 1:00:00\nlong n/a 2-00:00:00\nany n/a infinite\n"}}));
    };
    CHECK(by_default({}) == std::chrono::minutes(30));
    CHECK(by_default({"-p", "long"}) == std::chrono::hours(48));
    CHECK_FALSE(by_default({"-pany"}));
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
    CHECK(job_request(recipe, 0, 3).script_file.empty());
    recipe.set_submit_command("go -t {jobs} {script}");
    CHECK(submit_commands(recipe, 3) == Words{"go -t 3 '/my work/rdv-ocean.ab.sh'"});
}

TEST_CASE("job ids are found among a scheduler's other words") {
    CHECK(scheduler_named("slurm").submitted_ids("Billing account 7\n12\n") == Words{"12"});
    CHECK(scheduler_named("slurm").submitted_ids("12;elsewhere\n") == Words{"12;elsewhere"});
    CHECK(scheduler_named("sge").submitted_ids("12.1-3:1\n") == Words{"12"});
    CHECK(scheduler_named("lsf").submitted_ids("Job <12> is submitted to queue <normal>.\n") == Words{"12"});
    CHECK(scheduler_named("pbs").submitted_ids("12[].head\n") == Words{"12[].head"});
    CHECK(scheduler_named("flux").submitted_ids("ƒa\nƒb\n") == Words{"fa", "fb"});
    CHECK(scheduler_named("htcondor").submitted_ids("12.0 - 12.7\n") == Words{"12"});
    CHECK(scheduler_of(recipe_for(""))->submitted_ids("12\n").empty());
}

TEST_CASE("every scheduler finds jobs by their tag, and tells finding none from not answering") {
    const batch::JobRequest request{.tag = "rdv.ab.2.batch"};
    const auto find = [&](std::string_view name, std::vector<SubprocessResult> results) {
        return scheduler_named(name).find(request, answers(std::move(results)));
    };
    CHECK(find("slurm", {{0, "11|/tmp/rdv.ab.22.batch\n12|/tmp/rdv.ab.2.batch\n"}}) == Words{"12"});
    CHECK(find("slurm", {{0, "CLUSTER: far\nARRAY_JOB_ID|COMMAND\n12|/tmp/rdv.ab.2.batch\n"}}) == Words{"12;far"});
    CHECK(find("sge",
               {{0, "11 0.0 a u qw 12/25/2026 19:15:57 1\n12 0.0 a u qw 12/25/2026 19:15:57 1\n"},
                {0, "===\njob_number: 11\nenv_list: A=b\n===\njob_number: 12\nenv_list: RDV_TAG=rdv.ab.2.batch\n"}}) ==
          Words{"12"});
    CHECK(find("lsf", {{0, "\nJob <11>, Command <a>\n\nJob <12[1]>, Command <#!/bin/sh;# rdv.ab.2.batch;#BSUB>\n"}}) ==
          Words{"12"});
    CHECK(find("lsf", {{255, "", "No unfinished job found\n"}}) == Words{});
    CHECK(find("pbs", {{0, "11.h\n12[].h\n"},
                       {0, "Job Id: 11.h\n\nJob Id: 12[].h\n    Variable_List = RDV_TAG=rdv.a\n\tb.2.batch\n"}}) ==
          Words{"12[].h"});
    CHECK(find("flux", {{0, "ƒ1\nƒ2\n"}, {0, "{}"}, {0, R"({"RDV_TAG":"rdv.ab.2.batch"})"}}) == Words{"f2"});
    CHECK(find("htcondor", {{0, "12\n"}}) == Words{"12"});
    for (const auto* each : batch::submit_schedulers()) {
        CHECK(find(each->name(), {{0}}) == Words{});
        CHECK_FALSE(find(each->name(), {{1, "", "cannot reach the controller\n"}}));
    }
}

TEST_CASE("the largest array is the least that a scheduler's settings allow") {
    const auto largest = [](std::string_view name, const std::string& settings) {
        return scheduler_named(name).largest_array(answers({{0, settings}}));
    };
    CHECK(largest("slurm", "MaxArraySize            = 5001\n") == 5000);
    CHECK(largest("slurm", "MaxArraySize  = 5001\nSchedulerParameters = bf_continue,max_array_tasks=20,x\n") == 20);
    CHECK(largest("slurm", "MaxArraySize  = 0\n") == 1);
    CHECK(largest("slurm", "") == 1000);
    CHECK(largest("sge", "max_aj_instances  2000\nmax_aj_tasks      75000\n") == 75000);
    CHECK(largest("torque", "") == 0);
}

} // namespace
} // namespace rdv::submit
