#include <csignal>

#include <catch2/catch.hpp>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/wait.h>

#include "launcher/process/life_cycle.h"
#include "status/failure.h"

namespace {

using namespace rdv;
using namespace rdv::launch;

/// The effects since the last call, in words.
std::string effects_of(LifeCycle& life) {
    std::vector<std::string> words;
    for (const auto& effect : life.take_effects()) {
        if (const auto* order = std::get_if<life::Signal>(&effect)) {
            words.push_back(fmt::format("{} to {}", signal_name(order->signal), order->rank));
        } else if (const auto* to_orphans = std::get_if<life::SignalOrphans>(&effect)) {
            words.push_back(signal_name(to_orphans->signal) + " to orphans");
        } else if (std::holds_alternative<life::AwaitOrphans>(effect)) {
            words.emplace_back("await orphans");
        } else if (const auto* news = std::get_if<life::Failed>(&effect)) {
            words.push_back(describe(news->failure));
        } else if (const auto* alarm = std::get_if<life::SetAlarm>(&effect)) {
            words.emplace_back(alarm->alarm == life::Alarm::grace ? "grace" : "abort delay");
        } else if (std::holds_alternative<life::ShutDown>(effect)) {
            words.emplace_back("shut down");
        } else if (std::holds_alternative<life::Gone>(effect)) {
            words.emplace_back("gone");
        }
    }
    return fmt::format("{}", fmt::join(words, "; "));
}

/// Ranks 4 and 5 of a world.
LifeCycle two_running_ranks() {
    LifeCycle life("node2", 4, 2);
    for (const Rank rank : {0U, 1U}) {
        life.starting(rank, "solver");
        life.started(rank, 100);
    }
    static_cast<void>(life.take_effects());
    return life;
}

} // namespace

TEST_CASE("ranks that succeed get no signal") {
    auto life = two_running_ranks();
    life.exited(0, 0);
    CHECK(effects_of(life).empty());
    life.exited(1, 0);
    life.keeper_ended();
    CHECK(effects_of(life) == "shut down; gone");
}

TEST_CASE("the first failure counts, and the other ranks get the grace") {
    auto life = two_running_ranks();
    life.exited(1, W_EXITCODE(42, 0));
    CHECK(effects_of(life) == "rank 5 on node2 exited with status 42; SIGTERM to 0; SIGCONT to 0; grace");
    life.ring(life::Alarm::grace);
    life.exited(0, W_EXITCODE(0, SIGKILL));
    CHECK(effects_of(life) == "shut down");
}

TEST_CASE("a rank that has finalized may finish writing") {
    auto life = two_running_ranks();
    life.finalized(0);
    life.end();
    CHECK(effects_of(life) == "SIGTERM to 1; SIGCONT to 1; grace");
}

TEST_CASE("an abort stops its rank, and is reported unless a death elsewhere explains it") {
    auto life = two_running_ranks();
    life.aborted(0, 7, "");
    CHECK(effects_of(life) == "SIGSTOP to 0; abort delay");
    const bool explained = GENERATE(false, true);
    if (explained) {
        life.end();
    }
    life.ring(life::Alarm::abort);
    CHECK(effects_of(life) == std::string(explained ? "" : "rank 4 on node2 aborted with status 7; ") +
                                  "SIGKILL to 0; SIGTERM to 1; SIGCONT to 1; grace");
}

TEST_CASE("ranks get SIGTERM once, and are killed if they outlast its grace") {
    auto life = two_running_ranks();
    life.forward(SIGTERM);
    life.forward(SIGTERM);
    CHECK(effects_of(life) == "SIGTERM to 0; SIGCONT to 0; SIGTERM to 1; SIGCONT to 1; grace");
    life.ring(life::Alarm::grace);
    CHECK(effects_of(life) == "the job on node2 was ended by SIGTERM (status 143); shut down");
}

TEST_CASE("a program whose wrapper dies of SIGTERM has the whole grace") {
    auto life = two_running_ranks();
    life.forward(SIGTERM);
    effects_of(life);
    life.exited(0, W_EXITCODE(0, SIGTERM));
    life.exited(1, W_EXITCODE(0, SIGTERM));
    CHECK_THAT(effects_of(life), Catch::Contains("await orphans") && !Catch::Contains("shut down"));
    const bool ends_in_time = GENERATE(true, false);
    ends_in_time ? life.orphans_gone(0) : life.ring(life::Alarm::grace);
    CHECK(effects_of(life) == "shut down");
}

TEST_CASE("a program whose wrapper dies of the warning may save until it is told to end") {
    auto life = two_running_ranks();
    life.initialized(0);
    life.initialized(1);
    life.warn(SIGUSR1);
    effects_of(life);
    life.exited(0, W_EXITCODE(0, SIGUSR1));
    life.exited(1, W_EXITCODE(0, SIGUSR1));
    CHECK(effects_of(life) == "await orphans; await orphans");
    SECTION("it saves") {
        life.finalized(0);
        life.finalized(1);
        life.orphans_gone(0);
        CHECK(effects_of(life) == "shut down");
        CHECK(life.has_ended_in_order());
    }
    SECTION("its time is up") {
        life.forward(SIGTERM);
        CHECK(effects_of(life) == "SIGTERM to orphans; grace");
        CHECK_FALSE(life.has_ended_in_order());
    }
}

TEST_CASE("ranks that die of their signal have ended in order only if each has left a program that did") {
    auto life = two_running_ranks();
    life.warn(SIGUSR1);
    life.exited(0, W_EXITCODE(0, SIGUSR1));
    life.exited(1, W_EXITCODE(0, SIGUSR1));
    const int exited = GENERATE(0, 1, 2);
    life.orphans_gone(exited);
    CHECK(life.has_ended_in_order() == (exited == 2));
}

TEST_CASE("after the warning a rank's failure ends the others only if they could be waiting for it") {
    auto life = two_running_ranks();
    life.initialized(0);
    life.initialized(1);
    life.warn(SIGTERM);
    CHECK_THAT(effects_of(life), !Catch::Contains("grace"));
    const bool has_finalized = GENERATE(true, false);
    if (has_finalized) {
        life.finalized(0);
    }
    life.exited(0, W_EXITCODE(1, 0));
    life.orphans_gone(0);
    CHECK(effects_of(life) ==
          (has_finalized ? "await orphans" : "await orphans; rank 4 on node2 exited with status 1; grace"));
}

TEST_CASE("a second SIGINT ends ranks that ignore the first") {
    auto life = two_running_ranks();
    life.forward(SIGINT);
    CHECK(effects_of(life) == "SIGINT to 0; SIGCONT to 0; SIGINT to 1; SIGCONT to 1");
    life.forward(SIGINT);
    CHECK_THAT(effects_of(life),
               Catch::StartsWith("the job on node2 was ended by SIGINT") && Catch::EndsWith("shut down"));
}

TEST_CASE("a step that ends before its ranks start has nothing to wait for") {
    LifeCycle life("node2", 0, 2);
    life.end();
    CHECK_THAT(effects_of(life), Catch::EndsWith("shut down") && !Catch::Contains("SIG"));
}

TEST_CASE("a keeper that is killed fails the step by its host") {
    auto life = two_running_ranks();
    life.keeper_ended();
    CHECK_THAT(effects_of(life), Catch::StartsWith("the launcher failed on node2") && Catch::EndsWith("gone"));
}

TEST_CASE("a failure's data gives every launcher the same exit status") {
    const auto status = [](v1::Failure::Kind kind, int code, int signal) {
        v1::Failure failure;
        failure.set_kind(kind);
        failure.set_status(code);
        failure.set_signal(signal);
        failure.set_detail("status 9");
        return exit_status_of(failure);
    };
    CHECK(status(v1::Failure::RANK_EXITED, 42, 0) == 42);
    CHECK(status(v1::Failure::RANK_KILLED, 0, SIGSEGV) == 128 + SIGSEGV);
    CHECK(status(v1::Failure::RANK_ABORTED, -1, 0) == 255);
    CHECK(status(v1::Failure::RANK_ABORTED, 256, 0) == 1);
    CHECK(status(v1::Failure::CANCELLED, 0, 0) == 1);
}
