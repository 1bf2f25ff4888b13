#include "launcher/placement/apps.h"

#include <catch2/catch.hpp>

using namespace rdv::launch;

TEST_CASE("a command's program is found behind interpreters and wrappers") {
    CHECK(program_of({"/scratch/7/ocean", "ice"}) == "ocean");
    CHECK(program_of({"/usr/bin/python3.11", "-u", "-m", "mpi4py", "models/ice.py", "--seed", "3"}) == "ice.py");
    CHECK(program_of({"env", "A=/b", "timeout", "5m", "taskset", "-c", "0-3,8", "./ocean"}) == "ocean");
    CHECK(program_of({"sh", "-c", "./ice --in=/a/b"}) == "ice");
    CHECK(program_of({"python3", "3d.py"}) == "3d.py");
    CHECK(program_of({"./wrapper.sh", "ocean"}) == "wrapper.sh");
}

TEST_CASE("a program that recurs keeps its number") {
    const auto runs = number_programs({"ocean", "ocean", "ice", "ocean"}, Layout({2, 1, 2, 1}));
    CHECK(runs.size() == 3);
    std::vector<std::uint32_t> numbers;
    for (Rank rank = 0; rank < 6; ++rank) {
        numbers.push_back(app_number(runs, rank));
    }
    CHECK(numbers == std::vector<std::uint32_t>{0, 0, 0, 1, 1, 0});
}
