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
    CHECK(std::get<pmi::Send>(effects.at(1)).line == "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0\n");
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
