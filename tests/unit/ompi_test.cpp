#include <catch2/catch.hpp>

#include "ompi/handshakes.h"
#include "ompi/job_ids.h"
#include "ompi/participants.h"
#include "ompi/service_name.h"
#include "proto/pair_wait.h"

namespace rdv::ompi::test {

using namespace std::chrono_literals;
using Step = Swap::Step;

const std::string port = "rdv7@16391.0:1234";

Swap swap_of(Handshakes& handshakes, const std::string& own, const std::string& wanted,
             Handshakes::Requester rank = 0) {
    REQUIRE(handshakes.defer_publish(rank, port + own, "from" + own));
    return handshakes.begin(rank, port + wanted).value();
}

TEST_CASE("ompi: both roots name the same place in each step of a handshake") {
    const auto [acceptors, connectors, step] =
        GENERATE(table<std::string, std::string, Step>({{":accept", ":connect", Step::members},
                                                        {":nextcid:recv:12", ":nextcid:send:12", Step::context},
                                                        {":activate:recv:0", ":activate:send:0", Step::activation}}));
    Handshakes handshakes;
    const auto acceptor = swap_of(handshakes, acceptors, connectors);
    const auto connector = swap_of(handshakes, connectors, acceptors);
    CHECK(acceptor.place == "rdv/port/" + port + acceptors);
    CHECK(connector.place == acceptor.place);
    CHECK((acceptor.accepts && !connector.accepts));
    CHECK((acceptor.step == step && connector.step == step));
    CHECK((acceptor.port == port && connector.port == port));
    CHECK(connector.offer == "from" + connectors);
}

TEST_CASE("ompi: other keys are no part of a handshake, and an offer belongs to its caller") {
    Handshakes handshakes;
    for (const char* key : {"ocean", "", "123", "p:accept7", "p:nextcid:send:", "p:connects"}) {
        CHECK_FALSE(handshakes.defer_publish(0, key, "v"));
    }
    REQUIRE(handshakes.defer_publish(1, "p:connect", "one"));
    REQUIRE(handshakes.defer_publish(2, "p:connect", "two"));
    CHECK_FALSE(handshakes.begin(3, "p:accept"));
    CHECK_FALSE(handshakes.begin(1, "q:accept"));
    CHECK(handshakes.begin(2, "p:accept").value().offer == "two");
    CHECK_FALSE(handshakes.begin(2, "p:accept"));
}

TEST_CASE("ompi: the later steps depend on the partner of their own side, until the last") {
    Handshakes handshakes;
    handshakes.succeeded(swap_of(handshakes, ":accept", ":connect"), 7);
    handshakes.succeeded(swap_of(handshakes, ":connect", ":accept", 1), 8);
    CHECK(swap_of(handshakes, ":nextcid:recv:0", ":nextcid:send:0").partner == 7U);
    CHECK(swap_of(handshakes, ":nextcid:send:0", ":nextcid:recv:0", 1).partner == 8U);
    CHECK(swap_of(handshakes, ":activate:recv:0", ":activate:send:0").partner == 7U);
    CHECK_FALSE(swap_of(handshakes, ":nextcid:recv:0", ":nextcid:send:0").partner);
}

TEST_CASE("ompi: a connector depends on whoever has published its port") {
    Handshakes handshakes;
    handshakes.found_port("another", 4);
    CHECK_FALSE(swap_of(handshakes, ":connect", ":accept").partner);
    handshakes.found_port(port, 5);
    CHECK(swap_of(handshakes, ":connect", ":accept").partner == 5U);
    CHECK_FALSE(swap_of(handshakes, ":accept", ":connect").partner);
    handshakes.found_port(port, 0);
    CHECK_FALSE(swap_of(handshakes, ":connect", ":accept").partner);
}

TEST_CASE("ompi: a failed first step fails the call, and a later one gives the root its own values") {
    Handshakes handshakes;
    const auto first = swap_of(handshakes, ":accept", ":connect");
    CHECK_FALSE(handshakes.failed(first, {4, "timed out"}).answer);
    CHECK_FALSE(handshakes.take_failure(port, true));

    handshakes.succeeded(first, 7);
    const auto second = swap_of(handshakes, ":nextcid:recv:0", ":nextcid:send:0");
    const auto reaction = handshakes.failed(second, {10, "it died"});
    CHECK(reaction.answer == second.offer);
    CHECK_THAT(reaction.notice, Catch::Contains("it died") && Catch::Contains(port));
    CHECK(swap_of(handshakes, ":nextcid:recv:1", ":nextcid:send:1").abandoned);

    SECTION("the failure is reported once") {
        CHECK(handshakes.take_failure(port, true).value().code == 10);
        CHECK_FALSE(handshakes.take_failure(port, true));
    }
    SECTION("the next connector starts afresh") {
        const auto next = swap_of(handshakes, ":accept", ":connect");
        CHECK_FALSE(next.abandoned);
        handshakes.succeeded(next, 9);
        CHECK_FALSE(swap_of(handshakes, ":nextcid:recv:0", ":nextcid:send:0").abandoned);
    }
}

TEST_CASE("ompi: a wait for a partner has one timeout, and only an acceptor outlasts a mismatch") {
    const rdv::PairWait::Clock::time_point start{1h};
    const rdv::PairWait acceptor(true, 10s, start);
    CHECK(acceptor.time_left(start + 4s) == 6s);
    CHECK(acceptor.time_left(start + 11s) == 1ms);
    CHECK(acceptor.after_mismatch("differs"));
    const rdv::PairWait connector(false, std::nullopt, start);
    CHECK_FALSE(connector.time_left(start + 11s));
    CHECK_FALSE(connector.after_mismatch("differs"));
}

TEST_CASE("ompi: lists of the same processes name the same fence") {
    const auto two_ranks = [](const std::string&) { return 2U; };
    const Participants whole({{"b", ProcessName::whole_job}, {"a", 3}, {"b", 1}}, two_ranks);
    const Participants spelled({{"a", 3}, {"b", 1}, {"b", 0}, {"a", 3}}, two_ranks);
    CHECK(whole.size() == 3);
    CHECK(whole.index_of({"b", 1}) == 2);
    CHECK(whole.fence_name("connect") == spelled.fence_name("connect"));
    CHECK(whole.fence_name("connect") != Participants({{"a", 3}, {"b", 1}}, two_ranks).fence_name("connect"));
}

TEST_CASE("ompi: no rank may use a reserved name, even within its job") {
    const bool job_only = GENERATE(false, true);
    for (const auto& name : {std::string("rdv/job/1"), std::string(), std::string("\xff"), std::string(2048, 'x')}) {
        CHECK_THROWS_AS(ServiceName(name, "j", job_only), std::invalid_argument);
    }
}

TEST_CASE("ompi: a service is sought among all jobs first, unless it is the job's own") {
    const ServiceName shared("ocean", "j", false);
    CHECK(shared.candidates() == std::vector<std::string>{"ocean", "rdv/private/j/ocean"});
    CHECK((shared.to_publish() == "ocean" && shared.may_persist()));
    const ServiceName own("ocean", "j", true);
    CHECK(own.candidates() == std::vector<std::string>{"rdv/private/j/ocean"});
    CHECK_FALSE(own.may_persist());
}

TEST_CASE("ompi: a drawn namespace is told from a launcher's") {
    for (const auto version : {Version::v4, Version::v5_or_later}) {
        for (const auto random : {0U, 0x12345678U, UINT32_MAX}) {
            const auto drawn = random_namespace(random, version);
            CHECK(is_random_namespace(drawn, version));
            CHECK((job_id(drawn, version) & 0xc000U) == 0x4000U);
        }
    }
    CHECK_FALSE(is_random_namespace(std::to_string(0x12340001), Version::v4));
    CHECK_FALSE(is_random_namespace("prterun-node1-77@1", Version::v5_or_later));
}

TEST_CASE("ompi: a job id is what Open MPI 5.0's opal_pmix_convert_nspace gives") {
    CHECK(job_id("rdv7@16391", Version::v5_or_later) == 4197072903U);
}

TEST_CASE("ompi: a namespace names its step, also inside Open MPI's list of members") {
    CHECK(step_of_namespace(namespace_of(0xabc)) == 0xabc);
    CHECK_FALSE(step_of_namespace(namespace_of(0xabc) + "0"));
    CHECK_FALSE(step_of_namespace("rdv-"));
    CHECK(steps_named_in(namespace_of(1) + ".0:" + namespace_of(1) + ".1:rdv-x:" + namespace_of(2) + ".*:4") ==
          std::vector<std::uint64_t>{1, 2});
}

TEST_CASE("ompi: namespaces with one job id are told apart") {
    // These all have the same number, so only 16 bits of a hash differ.
    JobIds ids;
    std::uint64_t step = 0;
    while (ids.add(namespace_of(step))) {
        step += 0x7fff;
    }
    CHECK(step / 0x7fff > 1);
    CHECK(step / 0x7fff <= 0x10000);
    CHECK(ids.add(namespace_of(0)));
}

} // namespace rdv::ompi::test
