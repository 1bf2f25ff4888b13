#include <catch2/catch.hpp>

#include "launcher/output/lines.h"
#include "launcher/placement/layout.h"
#include "launcher/process/rank_environment.h"

using namespace rdv::launch;

TEST_CASE("a layout maps uneven jobs for both protocols") {
    const Layout layout({2, 2, 1, 3});
    CHECK(layout.size() == 8);
    CHECK(layout.part_of(3) == 1);
    CHECK(layout.part_of(4) == 2);
    CHECK(layout.proc_map() == "0,1;2,3;4;5,6,7");
    CHECK(layout.process_mapping() == "(vector,(0,2,2),(2,1,1),(3,1,3))");
}

TEST_CASE("two jobs on one host are two nodes, and only the own one has the host's name") {
    CHECK(node_map({"a.site", "a.site", "b,c"}, 1, "w") == "a-job0-w,a.site,b_c-job2-w");
}

TEST_CASE("a splitter lets only whole lines through, up to a bound") {
    LineSplitter splitter;
    CHECK(splitter.add("on").empty());
    CHECK(splitter.add("e\ntwo\nthr") == "one\ntwo\n");
    CHECK(splitter.add(std::string(LineSplitter::longest_line, 'e')).size() == LineSplitter::longest_line + 3);
    CHECK(splitter.rest().empty());
}

TEST_CASE("a merger labels each line once and never joins two sources in one") {
    LineMerger merger;
    CHECK(merger.merge(0, "[0] ", "a\nb") == "[0] a\n[0] b");
    CHECK(merger.merge(1, "[1] ", "").empty());
    CHECK(merger.merge(0, "[0] ", "c") == "c");
    CHECK(merger.merge(1, "[1] ", "d\n") == "\n[1] d\n");
    CHECK(merger.end_line().empty());
}

TEST_CASE("a rank gets its place, and none from an outer launcher") {
    const JobSetting setting{.inherited = {{"PMI_FD", "9"},
                                           {"PMIX_SERVER_URI21", "outer"},
                                           {"OMPI_MCA_orte_hnp_uri", "outer"},
                                           {"RDV_DEVICE", "5"},
                                           {"PMIX_MCA_psec", "native"},
                                           {"OMPI_MCA_btl_sm_backing_directory", "/mine"}},
                             .layout = Layout({3, 2}),
                             .part = 1,
                             .shared_memory = "/shm"};
    const auto variables = rank_environment(setting, 1, {{"PMIX_RANK", "4"}});
    CHECK(matching(variables, {"RDV_*RANK", "RDV_*SIZE", "RDV_DEVICE"}) ==
          Variables{{"RDV_RANK", "4"}, {"RDV_SIZE", "5"}, {"RDV_LOCAL_RANK", "1"}, {"RDV_LOCAL_SIZE", "2"}});
    CHECK(matching(variables, {"PMI_FD", "PMIX_*", "OMPI_*_uri", "RANK"}) ==
          Variables{{"PMIX_MCA_psec", "native"}, {"PMIX_RANK", "4"}});
    CHECK(variables.at("OMPI_MCA_btl_sm_backing_directory") == "/mine");
    CHECK(variables.at("OMPI_MCA_btl_vader_backing_directory") == "/shm");
}
