#include "launcher/step/step_life.h"

#include <csignal>

#include <catch2/catch.hpp>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <google/protobuf/text_format.h>

#include "status/failure.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

template <typename Message> Message step_message(const std::string& text) {
    Message message;
    REQUIRE(google::protobuf::TextFormat::ParseFromString(text, &message));
    return message;
}

struct StepEffectInWords {
    std::string operator()(StepLife::Order order) const {
        return std::array{"end ranks",
                          "watch for singletons",
                          "check for singletons",
                          "hurry capture",
                          "drain",
                          "collect",
                          "hurry collecting",
                          "deliver",
                          "deliver capture"}
            .at(static_cast<std::size_t>(order));
    }
    std::string operator()(const StepLife::SetAlarm& order) const {
        const std::array names{"last lines", "run limit", "delivery"};
        return fmt::format("{} in {}ms", names.at(static_cast<std::size_t>(order.alarm)), order.delay.count());
    }
    std::string operator()(const StepLife::Follow& order) const {
        return fmt::format("follow {}", order.known_revision);
    }
    std::string operator()(const StepLife::SignalRanks& order) const {
        return (order.is_warning ? "warn with " : "") + signal_name(order.signal);
    }
    std::string operator()(const StepLife::FailRanks& order) const {
        return "fail " + v1::Failure::Kind_Name(order.failure.kind());
    }
    std::string operator()(const Reprieve& terms) const {
        return fmt::format("{} leaves {}ms", signal_name(terms.announced_by), terms.grace.count());
    }
    std::string operator()(const StepLife::Report& order) const { return "report " + order.news.ShortDebugString(); }
};

struct Part {
    explicit Part(const std::string& options = "")
        : life("node2", step_message<wire::StepOptions>(options), false, SIGXCPU) {
        CHECK(effects() == "follow 0");
    }

    /// Those since the last call, in words.
    std::string effects() {
        std::vector<std::string> words;
        for (const auto& effect : life.take_effects()) {
            words.push_back(std::visit(StepEffectInWords{}, effect));
        }
        return fmt::format("{}", fmt::join(words, "; "));
    }

    void start(bool collects = false) {
        life.ranks_started(collects);
        effects();
    }

    void run_until_drained(bool collects = false) {
        start(collects);
        life.ranks_gone();
        life.singletons_checked();
        effects();
        life.output_drained(0);
    }

    void hear(const std::string& status) { life.status_changed(step_message<v1::StepStatus>(status)); }
    void fail(const std::string& failure) { life.failed(step_message<v1::Failure>(failure)); }

    StepLife life;
};

TEST_CASE("step life: the ranks get the grace that the scheduler gives the job which it has interrupted") {
    Part part;
    part.start();
    part.life.status_changed(step_message<v1::StepStatus>("failure {kind: INTERRUPTED announced_by: 15 grace_ms: 9}"));
    CHECK(part.effects() == "SIGTERM leaves 9ms; end ranks");
}

TEST_CASE("step life: a part is done only when its output is drained, its files collected and all delivered") {
    Part part;
    part.start(/*collects=*/true);
    part.life.ranks_gone();
    CHECK(part.effects() == "check for singletons");
    part.life.singletons_checked();
    CHECK(part.effects() == "drain");
    part.life.output_drained(0);
    CHECK(part.effects() == "collect");
    part.life.collected();
    CHECK(part.effects() == "deliver");
    CHECK_FALSE(part.life.is_done());
    part.life.delivered();
    CHECK(part.effects() == "report done: true");
    CHECK((part.life.is_done() && !part.life.outcome().failure));
}

TEST_CASE("step life: a part whose ranks never started has no output to wait for") {
    Part part("capture: true");
    part.fail("kind: CANNOT_START");
    part.life.ranks_gone();
    CHECK(part.effects() == "report failure { kind: CANNOT_START }; report done: true");
}

TEST_CASE("step life: the failure that the server had first counts, whenever this part's own comes") {
    Part part;
    part.start();
    const bool own_comes_first = GENERATE(true, false);
    if (own_comes_first) {
        part.fail("kind: RANK_ABORTED");
    }
    part.hear("failure {kind: RANK_KILLED}");
    CHECK_THAT(part.effects(), Catch::EndsWith("end ranks"));
    if (!own_comes_first) {
        part.fail("kind: RANK_ABORTED");
    }
    CHECK(part.life.outcome().failure.value_or(v1::Failure{}).kind() == v1::Failure::RANK_KILLED);
}

TEST_CASE("step life: each signal from the server reaches the ranks once") {
    Part part;
    part.hear(fmt::format("revision: 3 signal_count: 1 signals: [{}]", SIGUSR1));
    CHECK(part.effects() == "SIGUSR1; follow 3");
    part.hear(fmt::format("revision: 4 signal_count: 2 signals: [{}, {}]", SIGUSR1, SIGUSR2));
    CHECK(part.effects() == "SIGUSR2; follow 4");
    part.hear(fmt::format("revision: 9 signal_count: 7 signals: [{}] state: FINISHED", SIGURG));
    CHECK(part.effects() == "SIGURG");
}

TEST_CASE("step life: the run limit counts from SIGCONT for stopped ranks, and ends with them") {
    Part part("start_stopped: true run_limit_ms: 5000");
    part.life.ranks_started(false);
    CHECK(part.effects().empty());
    part.life.signalled(SIGCONT);
    CHECK(part.effects() == "SIGCONT; watch for singletons; run limit in 5000ms");
    SECTION("ranks that still run fail") {
        part.life.ring(StepLife::Alarm::run_limit);
        CHECK(part.effects() == "fail RAN_TOO_LONG");
    }
    SECTION("a slow reader does not count") {
        part.life.ranks_gone();
        part.effects();
        part.life.ring(StepLife::Alarm::run_limit);
        CHECK(part.effects().empty());
    }
}

TEST_CASE("step life: SIGCONT releases ranks that have yet to start") {
    Part part("start_stopped: true");
    part.life.signalled(SIGCONT);
    CHECK(part.effects() == "SIGCONT");
    CHECK_FALSE(part.life.starts_stopped());
}

TEST_CASE("step life: ranks that exit with 0 on a signal are interrupted, whichever the launcher hears of first") {
    Part part;
    part.start();
    const bool signal_comes_first = GENERATE(true, false);
    signal_comes_first ? part.life.signalled(SIGTERM) : part.life.ranks_gone();
    signal_comes_first ? part.life.ranks_gone() : part.life.signalled(SIGTERM);
    CHECK_THAT(part.effects(), Catch::EndsWith("SIGTERM; fail INTERRUPTED; drain"));
}

TEST_CASE("step life: the policy's signal is the warning only once the server says so") {
    Part part;
    part.hear(fmt::format("revision: 3 signal_count: 1 signals: [{}]", SIGXCPU));
    CHECK(part.effects() == "SIGXCPU; follow 3");
    part.hear(fmt::format("revision: 4 signal_count: 2 signals: [{0}, {0}] warned: true", SIGXCPU));
    CHECK(part.effects() == "warn with SIGXCPU; follow 4");
    CHECK(part.life.outcome().was_warned);
}

TEST_CASE("step life: files are collected however the ranks have ended") {
    Part part;
    part.start(/*collects=*/true);
    int error = 0;
    SECTION("a signal") {
        part.life.signalled(SIGTERM);
    }
    SECTION("a failure here") {
        part.fail("kind: RANK_EXITED");
    }
    SECTION("a failure elsewhere") {
        part.hear("failure {kind: MEMBER_LOST}");
    }
    SECTION("lost output") {
        error = ENOSPC;
    }
    part.life.ranks_gone();
    part.life.singletons_checked();
    part.life.output_drained(error);
    CHECK_THAT(part.effects(), Catch::EndsWith("collect; hurry collecting"));
}

TEST_CASE("step life: collecting is cut short only by a second SIGINT, or by a stall once the job is told to end") {
    Part part("grace_ms: 5000");
    part.run_until_drained(/*collects=*/true);
    part.life.signalled(SIGINT);
    CHECK(part.effects() == "collect; SIGINT");
    SECTION("a second SIGINT") {
        part.life.signalled(SIGINT);
    }
    SECTION("a stall") {
        part.life.hurry();
        part.life.collecting_progressed();
        CHECK(part.effects() == "delivery in 20000ms; delivery in 20000ms");
        part.life.ring(StepLife::Alarm::delivery);
    }
    CHECK_THAT(part.effects(), Catch::Contains("fail LAUNCHER_FAILED") && Catch::EndsWith("deliver"));
}

TEST_CASE("step life: lost output fails a part whose ranks succeeded") {
    Part part;
    part.start();
    part.life.ranks_gone();
    part.life.singletons_checked();
    part.effects();
    part.life.output_drained(ENOSPC);
    CHECK(part.effects() == "fail LAUNCHER_FAILED; deliver");
}

TEST_CASE("step life: with capture a failure is reported after the last lines, and exactly once") {
    Part part("capture: true");
    part.start();
    part.fail("kind: RANK_EXITED");
    CHECK(part.effects() == "hurry capture; last lines in 150ms");
    part.life.ranks_gone();
    part.life.output_drained(0);
    part.effects();
    part.life.delivered();
    CHECK(part.effects() == "delivery in 1000ms; deliver capture");
    SECTION("when their time is up") {
        part.life.ring(StepLife::Alarm::last_lines);
        part.life.capture_delivered();
        CHECK(part.effects() == "report failure { kind: RANK_EXITED }; report done: true");
    }
    SECTION("when they have arrived") {
        part.life.capture_delivered();
        part.life.ring(StepLife::Alarm::last_lines);
        CHECK_THAT(part.effects(), Catch::Contains("RANK_EXITED") && Catch::Contains("done") && !Catch::Contains(";"));
    }
}

TEST_CASE("step life: a stuck reader holds a part up only until the job is told to end") {
    Part part;
    part.start();
    part.life.hurry();
    CHECK(part.effects().empty());
    part.life.ranks_gone();
    part.life.singletons_checked();
    CHECK(part.effects() == "check for singletons; delivery in 1000ms; drain");
    part.life.ring(StepLife::Alarm::delivery);
    part.life.output_drained(0);
    part.life.delivered();
    CHECK(part.effects() == "report done: true");
}

} // namespace
} // namespace rdv::launch
