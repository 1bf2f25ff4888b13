#include "supervisor/job_script.h"

#include "tests/unit/launchers.h"

namespace rdv::test {
namespace {

/// One master and two workers, all of two ranks.
struct ShapedGroup {
    FakeLauncher& add(int shape) {
        const auto index = jobs.size();
        return jobs.emplace_back(world, fmt::format("node{}", index), "jobs: 3 policy {max_restarts: 3}",
                                 fmt::format("array_index: {} shape: {} shape_places: {}", index, shape, shape));
    }

    World world;
    std::deque<FakeLauncher> jobs;
};

TEST_CASE_METHOD(ShapedGroup, "shapes: a place goes only to a job of its own shape") {
    for (int worker = 0; worker < 3; ++worker) {
        add(2);
    }
    world.pass(1min);
    CHECK(jobs[0].waits());
    CHECK(add(1).next_part().part() == 0);
    CHECK(jobs[0].next_part().part() == 1);
    CHECK(jobs[1].next_part().part() == 2);

    jobs[3].tell_group("leave_group", "cause {kind: INTERRUPTED signal: 15}");
    jobs[0].report("done: true");
    jobs[1].report("done: true");
    world.pass(1min);
    CHECK(jobs[2].waits());
    CHECK(jobs[0].news() == nullptr);
    CHECK(add(1).next_part().part() == 0);
    CHECK(jobs[2].waits());
}

TEST_CASE_METHOD(ShapedGroup, "shapes: a job without one is refused") {
    add(1);
    const FakeLauncher stranger(world, "other", "jobs: 3 policy {max_restarts: 3}");
    CHECK_THAT(stranger.refusal().message(), Catch::Contains("--shape"));
}

TEST_CASE("shapes: each scheduler is asked for the nodes and the CPUs, and starts rdv on each node") {
    const auto request_to = [](const std::string& scheduler) {
        submit::Recipe recipe;
        recipe.set_scheduler(scheduler);
        recipe.set_nodes(3);
        recipe.set_ranks(2);
        recipe.set_cpus_per_rank(4);
        const auto request = submit::job_request(recipe, 0, 5);
        return batch::text_of(submit::scheduler_of(recipe)->submit_commands(request).at(0)) +
               submit::job_script(recipe, request);
    };
    using Catch::Contains;
    CHECK_THAT(request_to("slurm"), Contains("--nodes=3 --ntasks=6 ") && Contains("\n#SBATCH --cpus-per-task=4\n") &&
                                        Contains("\n#SBATCH --ntasks-per-node=2\n") &&
                                        Contains("\nsrun --nodes=3 --ntasks=3 "));
    CHECK_THAT(request_to("lsf"), Contains("-n 24\n") && Contains("ptile=8]") && Contains("\nexec blaunch "));
    CHECK_THAT(request_to("pbs"), Contains("select=3:ncpus=8:ompthreads=4\n") && Contains(" pbsdsh -n "));
    CHECK_THAT(request_to("torque"), Contains("nodes=3:ppn=8\n") && Contains("\nexec pbsdsh -u "));
    CHECK_THAT(request_to("flux"), Contains("--ntasks=3 --cores-per-task=8 ") && Contains(" --nodes=3 "));
}

} // namespace
} // namespace rdv::test
