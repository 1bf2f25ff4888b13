#include "launcher/pmi/pmi_engine.h"

#include <catch2/catch.hpp>

using namespace rdv::launch;
using Catch::Contains;

namespace {

PmiEngine engine_of_job(std::uint32_t job) {
    return {"world", Layout({2, 1}), job};
}

template <typename Effect> Effect only(const pmi::Effects& effects) {
    REQUIRE(effects.size() == 1);
    return std::get<Effect>(effects.front());
}

std::string ask(PmiEngine& engine, const std::string& line) {
    return only<pmi::Send>(engine.receive(0, line + "\n")).line;
}

} // namespace

TEST_CASE("PMI-1 tells a rank about its world") {
    auto engine = engine_of_job(0);
    const auto effects = engine.receive(1, "cmd=init pmi_version=1 pmi_subversion=1\n");
    CHECK(std::get<pmi::Initialized>(effects.at(0)).rank == 1);
    CHECK(std::get<pmi::Send>(effects.at(1)).line == "cmd=response_to_init pmi_version=1 pmi_subversion=2 rc=0\n");
    CHECK_THAT(ask(engine, "cmd=get_universe_size"), Contains("size=3 "));
    CHECK_THAT(ask(engine, "cmd=get_my_kvsname"), Contains("kvsname=world "));
    CHECK_THAT(ask(engine, "cmd=get kvsname=world key=PMI_process_mapping"),
               Contains("value=(vector,(0,1,2),(1,1,1))\n"));
}

TEST_CASE("PMI-1 leaves out a process mapping that is too long for a value") {
    std::vector<std::uint32_t> uneven;
    for (std::uint32_t job = 0; job < 200; ++job) {
        uneven.push_back(1 + job % 2);
    }
    PmiEngine engine("world", Layout(uneven), 0);
    CHECK_THAT(ask(engine, "cmd=get key=PMI_process_mapping"), Contains("rc=-1"));
}

TEST_CASE("PMI-1 requests may come in pieces, or several at once") {
    auto engine = engine_of_job(0);
    CHECK(engine.receive(0, "cmd=get_").empty());
    CHECK(engine.receive(1, "cmd=get_maxes\n").size() == 1);
    const auto effects = engine.receive(0, "appnum\ncmd=get_maxes\ncmd=");
    REQUIRE(effects.size() == 2);
    CHECK_THAT(std::get<pmi::Send>(effects[0]).line, Contains("appnum=0"));
}

TEST_CASE("a PMI-1 barrier waits for the job's ranks and carries puts to other jobs") {
    auto first = engine_of_job(0);
    auto second = engine_of_job(1);
    CHECK_THAT(ask(first, "cmd=put kvsname=world key=card value=a b=c"), Contains("rc=0"));
    CHECK(first.receive(0, "cmd=barrier_in\n").empty());
    const std::vector puts{only<pmi::Barrier>(first.receive(1, "cmd=barrier_in\n")).puts,
                           only<pmi::Barrier>(second.receive(0, "cmd=barrier_in\n")).puts};
    CHECK_THAT(ask(second, "cmd=get key=card"), Contains("rc=-1"));

    CHECK(first.release_barrier(puts).size() == 2);
    CHECK(only<pmi::Send>(second.release_barrier(puts)).line == "cmd=barrier_out rc=0\n");
    CHECK_THAT(ask(second, "cmd=get key=card"), Contains("value=a b=c\n"));

    CHECK(first.receive(1, "cmd=barrier_in\n").empty());
    CHECK(only<pmi::Barrier>(first.receive(0, "cmd=barrier_in\n")).puts.empty());
}

TEST_CASE("a rank that enters a PMI-1 barrier twice does not release it") {
    auto engine = engine_of_job(0);
    CHECK_THAT(only<pmi::Violation>(engine.receive(0, "cmd=barrier_in\ncmd=barrier_in\n")).what, Contains("already"));
}

TEST_CASE("a PMI-1 abort carries its status and its whole message") {
    auto engine = engine_of_job(0);
    const auto aborted = only<pmi::Aborted>(engine.receive(1, "cmd=abort exitcode=7 message=out of cheese\n"));
    CHECK(aborted.status == 7);
    CHECK(aborted.message == "out of cheese");
}

TEST_CASE("a PMI-1 spawn of several programs is one request, after the last") {
    auto engine = engine_of_job(0);
    CHECK(engine
              .receive(0, "mcmd=spawn\nnprocs=2\nexecname=a\ntotspawns=2\nspawnssofar=1\narg1= x=y \narg2=\n"
                          "preput_key_0=PORT\npreput_val_0=tag#0$\nendcmd\n")
              .empty());
    const auto request =
        only<pmi::Spawn>(engine.receive(0, "mcmd=spawn\nnprocs=1\nexecname=b\ntotspawns=2\nspawnssofar=2\n"
                                           "info_key_0=wdir\ninfo_val_0=/a b\nendcmd\n"))
            .request;
    REQUIRE(request.apps_size() == 2);
    CHECK(std::vector(request.apps(0).words().begin(), request.apps(0).words().end()) ==
          std::vector<std::string>{"a", " x=y ", ""});
    CHECK(request.apps(0).ranks() == 2);
    CHECK(request.apps(1).folder() == "/a b");
    CHECK(request.contact().keys(0).value() == "tag#0$");

    const auto* with_newline =
        "mcmd=spawn\nnprocs=1\nexecname=a\narg1=two\nlines\ntotspawns=1\nspawnssofar=1\nendcmd\n";
    CHECK(only<pmi::Spawn>(engine.receive(0, with_newline)).request.apps().empty());
}

TEST_CASE("a name's value cannot break out of its PMI-1 answer") {
    auto engine = engine_of_job(0);
    const auto call = only<pmi::NameCall>(engine.receive(0, "cmd=lookup_name service=ocean\n"));
    CHECK(call.name == "ocean");
    CHECK_THAT(pmi::name_answer(call, true, "tag#0$port#1$").line, Contains("port=tag#0$port#1$ "));
    CHECK(pmi::name_answer(call, true, "two\nlines").line == "cmd=lookup_result rc=1 msg=not_a_port\n");
}

TEST_CASE("what is not PMI-1 is a violation, after which the rank is not heard") {
    auto engine = engine_of_job(0);
    const auto input = GENERATE(std::string("cmd=dance\n"), std::string("\n"), std::string(70000, 'x'));
    CHECK(only<pmi::Violation>(engine.receive(1, input)).rank == 1);
    CHECK(engine.receive(1, "cmd=get_maxes\n").empty());
}

TEST_CASE("a barrier of a group waits for its members alone, and names their parts") {
    PmiEngine engine("world", Layout({3, 1, 1}), 0);
    CHECK(engine.receive(0, "cmd=barrier_in group=0,2,4:7\ncmd=barrier_in group=0,1:7\n").empty());
    const auto barrier = only<pmi::Barrier>(engine.receive(2, "cmd=barrier_in group=4,2,0:7\n"));
    CHECK(barrier.group.parts == std::vector<std::uint32_t>{0, 2});
    const auto released = engine.release_barrier({}, barrier.group.name);
    REQUIRE(released.size() == 2);
    CHECK(std::get<pmi::Send>(released[1]).rank == 2);
    CHECK(std::get<pmi::Send>(released[1]).line == "cmd=barrier_out tag=7\n");
    CHECK(only<pmi::Barrier>(engine.receive(1, "cmd=barrier_in group=0,1:7\n")).group.parts.size() == 1);
}

TEST_CASE("a put goes with each barrier until one has brought it to that part") {
    PmiEngine engine("world", Layout({1, 1, 1}), 0);
    const auto enter = [&](const std::string& group) {
        return only<pmi::Barrier>(engine.receive(0, "cmd=barrier_in group=" + group + "\n"));
    };
    CHECK_THAT(ask(engine, "cmd=put key=card value=1"), Contains("rc=0"));
    const auto first = enter("0,1:1");
    CHECK_THAT(first.puts, Contains("card"));
    CHECK_THAT(enter("0,1:2").puts, Contains("card"));
    static_cast<void>(engine.release_barrier({}, first.group.name));
    CHECK(enter("0,1:3").puts.empty());
    CHECK_THAT(enter("0,2:3").puts, Contains("card"));
    CHECK_THAT(enter("WORLD:3").puts, Contains("card"));
    CHECK(enter("NODE:3").puts.empty());
}

TEST_CASE("a barrier's group must lie in the world and have the caller") {
    auto engine = engine_of_job(0);
    const std::string group = GENERATE("1,2:0", "0,3:0", "0,-1:0", "0,,1:0", "0:x", "ALL:0");
    CHECK_THAT(only<pmi::Violation>(engine.receive(0, "cmd=barrier_in group=" + group + "\n")).what, Contains(group));
}

TEST_CASE("PMI-2 requests may come in pieces, and each answer names its thread") {
    auto engine = engine_of_job(1);
    CHECK(engine.receive(0, "cmd=init pmi_version=2 pmi_subversion=0\n    3").size() == 2);
    CHECK(engine.receive(0, "7cmd=kvs-put;thrid=9;key=k;value=a;").empty());
    CHECK(only<pmi::Send>(engine.receive(0, ";b;")).line == "34    cmd=kvs-put-response;thrid=9;rc=0;");
    CHECK_THAT(only<pmi::Send>(engine.receive(0, "18    cmd=kvs-get;key=k;")).line, Contains("value=a;;b;rc=0;"));
}

TEST_CASE("a PMI-2 rank that waits for an attribute of its node gets it when another puts it") {
    auto engine = engine_of_job(0);
    for (const Rank rank : {0U, 1U}) {
        static_cast<void>(engine.receive(rank, "cmd=init pmi_version=2\n"));
    }
    CHECK(engine.receive(1, "37    cmd=info-getnodeattr;key=k;wait=TRUE;").empty());
    const auto effects = engine.receive(0, "35    cmd=info-putnodeattr;key=k;value=v;");
    CHECK(std::get<pmi::Send>(effects.at(1)).rank == 1);
    CHECK_THAT(std::get<pmi::Send>(effects.at(1)).line, Contains("found=TRUE;value=v;"));
}

TEST_CASE("what is not PMI-2 is a violation") {
    auto engine = engine_of_job(0);
    static_cast<void>(engine.receive(0, "cmd=init pmi_version=2\n"));
    const std::string input = GENERATE("cmd=get_maxes\n", "999999", "-1    ", "3     cmd", "5     cmd=x");
    CHECK(only<pmi::Violation>(engine.receive(0, input)).rank == 0);
}
