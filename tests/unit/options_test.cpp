#include <set>

#include <catch2/catch.hpp>

#include "cli/options/launcher_options.h"
#include "cli/options/parsing.h"
#include "cli/options/table.h"
#include "cli/submit/arguments.h"
#include "support/manual.h"
#include "support/shell_words.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

LaunchArguments arguments_of(Commands command, Words words) {
    LaunchArguments arguments;
    CommandLine line("rdv", "");
    add_options(line, command, arguments);
    line.program(arguments.launcher.command, CommandLine::Need::optional);
    line.action([] { return 0; });
    std::vector<const char*> pointers{"rdv"};
    std::ranges::transform(words, std::back_inserter(pointers), [](const auto& word) { return word.c_str(); });
    REQUIRE(line.run(static_cast<int>(pointers.size()), pointers.data()) == 0);
    return arguments;
}

submit::Request request_of(const std::string& line) {
    return submit::read_request(arguments_of(for_command::submit, split_words(line)), std::nullopt);
}

Words launcher_words_in(const submit::Recipe& recipe) {
    return {recipe.run_arguments().begin(), recipe.run_arguments().end()};
}

constexpr auto options_for_any_step =
    "--torch --bind-to socket --cpus-per-rank 2 --report-bindings --share-devices --require-devices --label "
    "--label-host --output-from 0,1 --capture --start-stopped --grace 5";
constexpr auto options_for_one_step = " --stage a --stage 'b c' --collect 'c*' --export 'E*' --stdin 1";

TEST_CASE("options: no command has two options of one name") {
    using namespace for_command;
    const auto command = GENERATE(run, hold, for_command::submit, shape, for_command::mpiexec);
    std::set<std::string_view> seen;
    for (const auto& section : option_table()) {
        for (const auto& option : section.options) {
            for (const auto names : {option.names, option.mpirun_names}) {
                for (const auto name : split(names, ',')) {
                    if (!name.empty() && (option.commands & command) != 0) {
                        CHECK(seen.insert(name.substr(name.find_first_not_of('-'))).second);
                    }
                }
            }
        }
    }
}

TEST_CASE("options: run, mpiexec and the jobs of submit describe a step alike") {
    const auto line = std::string(options_for_any_step) + options_for_one_step + " -- ./app";
    const auto step = arguments_of(for_command::run, split_words(line)).launcher.step;
    CHECK(step.ShortDebugString() ==
          R"(stage: "a" stage: "b c" collect: "c*" exports: "E*" torch: true bind_to: "numa" cpus_per_rank: 2 )"
          R"(report_bindings: true share_devices: true require_devices: true label: true label_host: true )"
          R"(output_from: "0-1" capture: true stdin_rank: 1 start_stopped: true grace_ms: 5000)");
    CHECK(parse_mpiexec(split_words(line)).launcher.step.DebugString() == step.DebugString());
    const auto job = arguments_of(for_command::run, launcher_words_in(request_of("--jobs 2 " + line).recipe));
    CHECK(job.launcher.step.DebugString() == step.DebugString());
    CHECK(job.launcher.command == Words{"./app"});
}

TEST_CASE("options: submit --hold hands on the defaults for steps, and refuses what is about one step") {
    const auto recipe = request_of(std::string("--jobs 2 --hold ") + options_for_any_step).recipe;
    CHECK(arguments_of(for_command::hold, launcher_words_in(recipe)).launcher.step.DebugString() ==
          arguments_of(for_command::run, split_words(options_for_any_step)).launcher.step.DebugString());
    CHECK_THROWS_WITH(request_of("--jobs 2 --hold --stage a"), Catch::Contains("give it to `rdv mpiexec`"));
    CHECK_THROWS_WITH(request_of("--jobs 2 --hold --slots 2"), "--slots does not go with --hold");
    CHECK_THROWS_WITH(request_of("--jobs 2 --keep-mpirun -- a"), Catch::Contains("needs --hold"));
}

TEST_CASE("options: a launcher of submit counts nodes where the user counts jobs") {
    const auto recipe =
        request_of("--jobs 2:3 --nodes-per-job 4 --spares 1 --group g --uri u --wait --need 1m --cpus-per-rank 2 -- a")
            .recipe;
    CHECK(launcher_words_in(recipe) ==
          split_words("--jobs 8:12 --ranks 1 --spares=4 --bind-to=share --cpus-per-rank=2 --need=1m -- a"));
    CHECK((recipe.least_jobs() == 2 && recipe.jobs() == 3 && recipe.spares() == 1 && recipe.most_replacements() == 8));
}

TEST_CASE("options: a shape has its own options on top of those for all") {
    const auto recipe =
        request_of(R"(-n 3 --bind-to core -o -A --shape '--jobs 1' --shape "--jobs=8 -n 4 )"
                   R"(--nodes-per-job 2 --bind-to none --require-devices -o '-pe smp 4' -- b 'c d' --" -- a)")
            .recipe;
    REQUIRE(recipe.shapes_size() == 2);
    CHECK(recipe.jobs() == 9);
    CHECK(launcher_words_in(recipe.shapes(0)) == split_words("--jobs 17 --ranks 3 --bind-to=core -- a"));
    CHECK(launcher_words_in(recipe.shapes(1)) ==
          split_words("--jobs 17 --ranks 4 --bind-to=none --require-devices -- b 'c d' --"));
    CHECK((recipe.scheduler_options_size() == 1 && recipe.shapes(1).scheduler_options_size() == 3));
    CHECK_THROWS_WITH(request_of("--shape '-n 4' -- a"), Catch::Contains("needs --jobs"));
    CHECK_THROWS_WITH(request_of("--shape '--jobs 2:4' -- a"), Catch::Contains("has a range"));
    CHECK_THROWS_WITH(request_of("--shape '--jobs 2 ./app'"), Catch::Contains("not \"./app\""));
}

TEST_CASE("options: what is not given has its default") {
    const auto options = launcher_options(arguments_of(for_command::run, {"--jobs", "2:4", "-n", "3", "--", "a"}), {});
    CHECK((options.min_jobs == 2 && options.jobs == 4 && options.last_call_ms == 30'000 && options.slots == 3));
    CHECK(options.policy.ShortDebugString() == "grace_ms: 30000");
    CHECK(early_end(options).count() == 0);
    CHECK(request_of("--jobs 1 --hold").launchers.at(0).policy.idle_exit_ms() == 30 * 60'000);
    CHECK(request_of("--jobs 1 --hold --idle-exit 0").launchers.at(0).policy.idle_exit_ms() == 0);
}

TEST_CASE("a manual gives help in sections, a man page and completions") {
    const Manual manual{.command = "rdv go",
                        .summary = "Go",
                        .entries = {{"-n,--ranks", "N", "How many", "Common"},
                                    {"--log", "FILE", ".rdv's log", "Rare"},
                                    {"--fast", "", "Hurry", "Common"}}};
    CHECK(in_one_line(manual.help()) ==
          "Go Usage: rdv go [OPTIONS] Common: -n,--ranks N How many --fast Hurry Rare: --log FILE .rdv's log");
    CHECK_THAT(manual.man_page("1", ""), Catch::StartsWith(".TH RDV-GO 1") && Catch::Contains("\n\\&.rdv\\(aqs log\n"));
    CHECK(manual.completions("--fast") == "-n\n--ranks\n--log\n--fast\n");
    CHECK(manual.completions("-n") == "");
    CHECK_FALSE(manual.completions("--log"));
}

} // namespace
} // namespace rdv::cli
