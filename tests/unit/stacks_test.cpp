#include <catch2/catch.hpp>

#include "cli/inspect/merged_stacks.h"
#include "launcher/inspection/stack_text.h"
#include "support/range_list.h"

namespace rdv {
namespace {

struct GivenFrame {
    std::string function;
    std::string module;
    std::uint64_t offset = 0;
};

inspect::MergedStacks merged_from(const std::vector<std::vector<GivenFrame>>& ranks) {
    v1::StepStatus step;
    step.add_parts()->set_host("node1");
    inspect::MergedStacks merged(step, false);
    for (std::uint32_t rank = 0; rank < ranks.size(); ++rank) {
        launch::wire::Answer answer;
        answer.set_rank(rank);
        auto& thread = *answer.add_threads();
        for (const auto& given : ranks[rank]) {
            auto& frame = *thread.add_frames();
            frame.set_function(given.function);
            frame.set_module(given.module);
            frame.set_offset(given.offset);
        }
        merged.add(answer);
    }
    return merged;
}

TEST_CASE("stacks: a list of ranges is sorted and joined, and anything else is refused") {
    const auto list = RangeList::parse("9,4-6,0,7,5,2147483647").value_or(RangeList{});
    CHECK(list.text() == "0,4-7,9,2147483647");
    CHECK(list.size() == 7);
    CHECK((list.chooses(7) && !list.chooses(8) && list.chooses(1, 4) && !list.chooses(1, 3)));
    CHECK(RangeList{}.chooses(3));
    for (const char* text : {"", ",", "1,", "-1", "1-", "3-2", "1--2", "x", "2147483648"}) {
        CHECK_FALSE(RangeList::parse(text));
    }
}

TEST_CASE("stacks: ranks in one MPI call merge, and ranks in two calls of one function do not") {
    const GivenFrame barrier{"PMPI_Barrier", "libmpi.so.40", 1};
    const auto merged =
        merged_from({{{"poll", "libc.so.6"}, {"opal_progress", "libopen-pal.so"}, barrier, {"main", "a", 16}},
                     {barrier, {"main", "a", 32}},
                     {{"PMPI_Barrier", "libmpi.so.40", 2}, {"main", "a", 16}}});
    CHECK(merged.text() == "3 ranks have 2 different stacks. Rank 1 on node1 differs from all others.\n"
                           "\nRank 1 on node1:\n    MPI_Barrier in libmpi.so.40\n    main in a+0x20\n"
                           "\n2 ranks (0,2) on node1:\n    MPI_Barrier in libmpi.so.40\n    main in a+0x10\n");
}

TEST_CASE("stacks: ranks anywhere in one loop merge, and the user's code is never hidden") {
    CHECK(merged_from({{{"mpi_loop\x1b", "a", 1}, {"main", "a", 16}}, {{"mpi_loop\x1b", "a", 2}, {"main", "a", 16}}})
              .text() ==
          "2 ranks have one stack.\n\n2 ranks (0-1) on node1:\n    mpi_loop\\x1b in a\n    main in a+0x10\n");
    const auto text =
        merged_from({{{"my_sum", "a"}, {"reduce", "libmpi.so"}, {"PMPI_Reduce", "libmpi.so"}, {"main", "a"}}}).text();
    CHECK_THAT(text, Catch::Contains("my_sum in a\n    MPI_Reduce in libmpi.so\n    main"));
}

TEST_CASE("stacks: the two tools' ways to print a frame come to the same") {
    const auto mappings = launch::parse_mappings("1000-2000 r--p 00000000 08:01 5   /my dir/a.out\n"
                                                 "2000-3000 r-xp 00001000 08:01 5   /my dir/a.out (deleted)\n");
    for (auto threads :
         {launch::parse_eu_stack("PID 7 - process\nTID 7:\n#0  0x0000000000002010 Grid::operator()\n"
                                 "    /my dir/grid.cc:12:5\n#1  0x0000000000002020\n"
                                 "#2  0x0000000000009000 poll@@GLIBC_2.2.5\n"),
          launch::parse_gdb_backtrace("[New LWP 8]\n\nThread 1 (Thread 0x7f (LWP 7) \"a.out\"):\n"
                                      "#0  0x0000000000002010 in Grid::operator() (this=...) at /my dir/grid.cc:12\n"
                                      "#1  0x0000000000002020 in ?? ()\n"
                                      "#2  0x0000000000009000 in poll () from /lib/libc.so.6\n")}) {
        REQUIRE(threads.size() == 1);
        launch::locate_frames(threads[0], mappings);
        std::string text = std::to_string(threads[0].id());
        for (const auto& frame : threads[0].frames()) {
            text += "|" + frame.function() + "," + frame.source() + "," + frame.module() + "," +
                    std::to_string(frame.offset());
        }
        CHECK(text == "7|Grid::operator(),grid.cc:12,a.out,4112|,,a.out,4128|poll,,,0");
    }
}

} // namespace
} // namespace rdv
