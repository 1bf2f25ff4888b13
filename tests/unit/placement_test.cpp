#include <fstream>

#include <catch2/catch.hpp>

#include "batch/job.h"
#include "host/devices.h"
#include "launcher/placement/hardware.h"
#include "launcher/placement/shares.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

using CpuLists = std::vector<std::string>;

CpuSet cpu_range(unsigned first, unsigned last, CpuSet more = {}) {
    for (auto cpu = first; cpu <= last; ++cpu) {
        more.insert(cpu);
    }
    return more;
}

const Topology& two_sockets() {
    static const auto topology = read_topology("package:2 numa:1 l3:1 core:8 pu:1");
    return topology;
}

/// Two sockets of two NUMA nodes of two cores. As Linux has it, core N has the threads N and N+8.
const Topology& threaded() {
    static const auto topology =
        read_topology("package:2 numa:2 core:2 pu:2(indexes=0,8,1,9,2,10,3,11,4,12,5,13,6,14,7,15)");
    return topology;
}

CpuLists bound(const Topology& topology, const CpuSet& portion, Demand demand, const CpuSet& busy = {}) {
    demand.slots = std::max(demand.slots, demand.ranks);
    CpuLists lists;
    for (const auto& rank : place_ranks(topology, portion, busy, demand)) {
        lists.push_back(to_list(rank.bound));
    }
    return lists;
}

CpuLists portions(const Topology& topology, const std::vector<Tenant>& tenants) {
    CpuLists lists;
    for (std::size_t own = 0; own < tenants.size(); ++own) {
        lists.push_back(to_list(portion_of(topology, tenants, own)));
    }
    return lists;
}

const CpuSet sixteen = cpu_range(0, 15);

/// A folder that goes when the test ends.
struct MadeUpFiles {
    ~MadeUpFiles() { std::filesystem::remove_all(root); }

    std::string write(const std::string& name, const std::string& content) const {
        std::filesystem::create_directories((root / name).parent_path());
        std::ofstream(root / name) << content;
        return root / name;
    }

    std::filesystem::path root = std::filesystem::temp_directory_path() / ("rdv-test-" + to_hex(random_bytes(6)));
};

Environment made_up(std::map<std::string, std::string> variables) {
    return [variables = std::move(variables)](const char* name) {
        return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
    };
}

TEST_CASE("placement: ranks get even shares that do not straddle a socket or a cache") {
    CHECK(bound(two_sockets(), sixteen, {.ranks = 1}) == CpuLists{"0-15"});
    CHECK(bound(two_sockets(), sixteen, {.ranks = 4}) == CpuLists{"0-3", "4-7", "8-11", "12-15"});
    CHECK(bound(two_sockets(), sixteen, {.ranks = 3}) == CpuLists{"0-7", "8-11", "12-15"});
    const auto chiplets = read_topology("package:1 l3:4 core:3 pu:1");
    CHECK(bound(chiplets, cpu_range(1, 11), {.ranks = 4}) == CpuLists{"1-2", "3-5", "6-8", "9-11"});
}

TEST_CASE("placement: a core's threads stay together until the cores are too few") {
    CHECK(bound(threaded(), sixteen, {.ranks = 4}) == CpuLists{"0-1,8-9", "2-3,10-11", "4-5,12-13", "6-7,14-15"});
    CHECK(bound(threaded(), {0, 1, 8, 9}, {.ranks = 2}) == CpuLists{"0,8", "1,9"});
    CHECK(bound(threaded(), {0, 1, 8, 9}, {.ranks = 4}) == CpuLists{"0", "8", "1", "9"});
    CHECK(bound(threaded(), {0, 1, 8, 9}, {.ranks = 5}).empty());
}

TEST_CASE("placement: a ragged cpuset is cut at a socket only where that is nearly even") {
    CHECK(bound(two_sockets(), {1, 4, 5, 8, 9, 12, 13, 15}, {.ranks = 2}) == CpuLists{"1,4-5", "8-9,12-13,15"});
    CHECK(bound(two_sockets(), cpu_range(9, 15, {2}), {.ranks = 2}) == CpuLists{"2,9-11", "12-15"});
}

TEST_CASE("placement: any cpuset is used up by shares that are disjoint and nearly even") {
    for (unsigned mask = 1; mask < 1U << 16U; mask += 257) {
        const auto allowed = from_mask(std::string{static_cast<char>(mask), static_cast<char>(mask >> 8U)});
        REQUIRE(from_mask(to_mask(allowed)) == allowed);
        for (std::uint32_t count = 1; count <= allowed.size(); ++count) {
            std::multiset<unsigned> used;
            for (const auto& rank : place_ranks(two_sockets(), allowed, {}, {.ranks = count, .slots = count})) {
                REQUIRE(4 * rank.bound.size() >= 3 * (allowed.size() / count));
                used.insert(rank.bound.begin(), rank.bound.end());
            }
            REQUIRE(std::ranges::equal(used, allowed));
        }
    }
}

TEST_CASE("placement: the unit and the CPUs for each rank narrow or widen a share") {
    const auto two = [](const Topology& topology, Binding binding) {
        return bound(topology, sixteen, {.binding = binding, .ranks = 2});
    };
    CHECK(two(threaded(), {BindTo::core}) == CpuLists{"0,8", "4,12"});
    CHECK(two(two_sockets(), {.cpus_per_rank = 3}) == CpuLists{"0-2", "8-10"});
    CHECK(two(two_sockets(), {BindTo::share, 3}) == CpuLists{"0-7", "8-15"});
    CHECK(two(threaded(), {.cpus_per_rank = 6}) == CpuLists{"0-2,8-10", "4-6,12-14"});
    CHECK(two(two_sockets(), {.cpus_per_rank = 9}).empty());
    CHECK(bound(two_sockets(), cpu_range(2, 13), {.binding = {BindTo::numa}, .ranks = 4}) ==
          CpuLists{"2-7", "2-7", "8-13", "8-13"});
}

TEST_CASE("placement: a rank gets a share near its GPU, and no smaller one for that") {
    const auto first = cpu_range(0, 7);
    const auto second = cpu_range(8, 15);
    CHECK(bound(two_sockets(), sixteen, {.ranks = 4, .near = {second, first, second, first}}) ==
          CpuLists{"8-11", "0-3", "12-15", "4-7"});
    CHECK(bound(two_sockets(), sixteen, {.ranks = 2, .near = {second, second}}) == CpuLists{"8-15", "0-7"});
    CHECK(portions(two_sockets(), {{sixteen, 1, 1, {second}}, {sixteen, 1, 1, {first}}}) == CpuLists{"8-15", "0-7"});
}

TEST_CASE("placement: jobs on one machine divide what their cpusets have in common") {
    CHECK(portions(two_sockets(), {{sixteen, 1}, {sixteen, 3}}) == CpuLists{"0-3", "4-15"});
    CHECK(portions(two_sockets(), {{sixteen, 1, 4}, {sixteen, 4}}) == CpuLists{"0-7", "8-15"});
    CHECK(portions(two_sockets(), {{cpu_range(0, 2), 1}, {cpu_range(3, 15), 1}}) == CpuLists{"0-2", "3-15"});
    CHECK(portions(two_sockets(), {{cpu_range(0, 9), 2}, {cpu_range(2, 11), 2}}) == CpuLists{"0-5", "6-11"});
    CHECK(portions(two_sockets(), {{sixteen, 4}, {cpu_range(0, 3), 4}}) == CpuLists{"4-15", "0-3"});
    CHECK(portions(two_sockets(), {{{0, 1}, 2}, {{0, 1}, 1}, {{2, 3}, 2}}) == CpuLists{"", "", "2-3"});
}

TEST_CASE("placement: steps side by side get different CPUs, or none") {
    CHECK(bound(two_sockets(), sixteen, {.ranks = 2, .slots = 8}) == CpuLists{"0-1", "2-3"});
    CHECK(bound(two_sockets(), sixteen, {.ranks = 2, .slots = 8}, cpu_range(0, 3)) == CpuLists{"4-5", "6-7"});
    const Demand wide{.binding = {.cpus_per_rank = 4}, .ranks = 2, .slots = 16};
    CHECK(bound(two_sockets(), sixteen, wide, {0}) == CpuLists{"4-7", "8-11"});
    CHECK(bound(two_sockets(), sixteen, wide, cpu_range(0, 8)).empty());
    CHECK(bound(two_sockets(), sixteen, {.ranks = 2, .slots = 16, .threads = 8}) == CpuLists{"0-7", "8-15"});
    CHECK(bound(two_sockets(), sixteen, {.ranks = 2, .slots = 16, .threads = 8}, {0}) == CpuLists{"1", "2"});
}

TEST_CASE("placement: a locality names each kind of thing that a rank's CPUs lie in") {
    CHECK(threaded().locality_of({2, 3, 10, 11}) == "CR2-3:HT4-7:NM1:SK0");
    CHECK(two_sockets().locality_of({7, 8}) == "CR7-8:HT7-8:L30-1:NM0-1:SK0-1");
}

TEST_CASE("placement: the kernel's files tell which CPUs are near a GPU") {
    const MadeUpFiles files;
    files.write("proc/driver/nvidia/gpus/0000:3b:00.0/information",
                "Model: \t\t Some GPU\nGPU UUID: \t GPU-12ab\nBus Location: \t 0000:3b:00.0\nDevice Minor: \t 2\n");
    files.write("sys/bus/pci/devices/0000:3b:00.0/local_cpulist", "4-5,12\n");
    files.write("sys/class/drm/renderD129/device/local_cpulist", "0-1\n");
    CHECK(cpus_near_devices(files.root) ==
          std::map<std::string, CpuSet>{{"GPU-12ab", {4, 5, 12}}, {"nvidia2", {4, 5, 12}}, {"renderD129", {0, 1}}});
}

TEST_CASE("placement: AMD's GPUs are those that the driver lists, and HIP chooses among ROCr's") {
    const MadeUpFiles files;
    files.write("dev/kfd", "");
    for (int minor = 128; minor < 152; ++minor) {
        files.write("dev/dri/renderD" + std::to_string(minor), "");
    }
    for (int node = 0; const auto* minor : {"0", "136", "128", "144"}) {
        files.write("sys/class/kfd/kfd/topology/nodes/" + std::to_string(node++) + "/properties",
                    std::string("cpu_cores_count 0\ndrm_render_minor ") + minor + "\nhive_id 0\n");
    }
    const auto seen = [&](std::map<std::string, std::string> variables) {
        return visible_devices(made_up(std::move(variables)), files.root);
    };
    CHECK(seen({}) == DeviceList{"renderD136", "renderD128", "renderD144"});
    CHECK(seen({{"HIP_VISIBLE_DEVICES", "1"}, {"CUDA_VISIBLE_DEVICES", "0"}}) == DeviceList{"renderD128"});
    CHECK(seen({{"ROCR_VISIBLE_DEVICES", "1,2"}, {"HIP_VISIBLE_DEVICES", "1"}}) == DeviceList{"renderD144"});
    CHECK(seen({{"ROCR_VISIBLE_DEVICES", "2"}, {"CUDA_VISIBLE_DEVICES", "2"}}).empty());
    CHECK(seen({{"ROCR_VISIBLE_DEVICES", ""}, {"HIP_VISIBLE_DEVICES", "0"}}).empty());
}

TEST_CASE("allocation: a launcher knows which of its job's nodes it is on, and whether the others are used") {
    const auto on = [](std::string_view host, std::map<std::string, std::string> variables,
                       std::map<std::string, std::string> more = {}) {
        variables.merge(more);
        const auto given = allocation_of(made_up(variables), host);
        return std::vector{given.nodes, given.nodes_in_use, given.task, given.tasks};
    };
    using Facts = std::vector<std::uint32_t>;
    CHECK(on("a", {}) == Facts{1, 1, 0, 1});
    const std::map<std::string, std::string> slurm{{"SLURM_JOB_ID", "7"}, {"SLURM_JOB_NUM_NODES", "3"}};
    CHECK(on("a", slurm, {{"SLURM_PROCID", "0"}}) == Facts{3, 1, 0, 1});
    CHECK(on("b", slurm,
             {{"SLURM_STEP_ID", "0"},
              {"SLURM_PROCID", "1"},
              {"SLURM_STEP_NUM_NODES", "2"},
              {"SLURM_STEP_NUM_TASKS", "2"}}) == Facts{3, 2, 1, 2});
    const std::map<std::string, std::string> lsf{{"LSB_JOBID", "7"}, {"LSB_MCPU_HOSTS", "a 4 b.site 4 c 2 "}};
    CHECK(on("a", lsf) == Facts{3, 1, 0, 1});
    CHECK(on("a", lsf, {{"LSF_PM_TASKID", "1"}}) == Facts{3, 3, 0, 3});
    CHECK(on("b", lsf, {{"LSF_PM_TASKID", "2"}}) == Facts{3, 3, 1, 3});
    const MadeUpFiles files;
    const std::map<std::string, std::string> pbs{{"PBS_JOBID", "7"},
                                                 {"PBS_NODEFILE", files.write("nodes", "a\na\nb\nb\n")}};
    CHECK(on("a", pbs, {{"PBS_TASKNUM", "1"}}) == Facts{2, 1, 0, 1});
    CHECK(on("a", pbs, {{"PBS_TASKNUM", "2"}}) == Facts{2, 2, 0, 2});
    CHECK(on("b", {{"PBS_JOBID", "7"}, {"PBS_NODENUM", "1"}}) == Facts{2, 2, 1, 2});
}

TEST_CASE("allocation: a thread count is the scheduler's only if the user has asked for none") {
    const auto under_pbs = [](const std::string& threads, const std::string& request) {
        return schedulers_thread_count(made_up({{"PBS_JOBID", "7"}, {"NCPUS", "8"}, {"OMP_NUM_THREADS", threads}}),
                                       [&](const auto& /*command*/) { return SubprocessResult{.output = request}; });
    };
    CHECK(under_pbs("8", "    Resource_List.select = 1:ncpus=8\n") == 8);
    CHECK(!under_pbs("2", "    Resource_List.select = 1:ncpus=8\n"));
    CHECK(!under_pbs("8", "    Resource_List.select = 1:ncpus=32:omp\n\tthreads=8\n"));
    CHECK(!under_pbs("8", ""));
}

} // namespace
} // namespace rdv::launch
