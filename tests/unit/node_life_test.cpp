#include "launcher/node/node_life.h"

#include <csignal>

#include <catch2/catch.hpp>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <google/protobuf/text_format.h>

#include "status/failure.h"

namespace rdv::launch {
namespace {

template <typename Message> Message node_message(const std::string& text) {
    Message message;
    REQUIRE(google::protobuf::TextFormat::ParseFromString(text, &message));
    return message;
}

struct NodeEffectInWords {
    std::string operator()(NodeLife::Order order) const {
        return std::array{"end daemons", "prepare sandbox", "hurry", "end all"}.at(static_cast<std::size_t>(order));
    }
    std::string operator()(const NodeLife::SetAlarm& order) const {
        const std::array names{"sandbox", "restart", "release", "last steps", "leaving"};
        return fmt::format("{} in {}s", names.at(static_cast<std::size_t>(order.alarm)), order.delay.count() / 1000);
    }
    std::string operator()(const NodeLife::Send& order) const {
        const auto text = order.request.ShortDebugString();
        return text.substr(0, text.find(' ')) + (!order.request.leave_group().has_cause() ? "" : " with a cause");
    }
    std::string operator()(const NodeLife::StartStep& /*order*/) const { return "start step"; }
    std::string operator()(const NodeLife::Forward& order) const {
        return signal_name(order.signal) + (order.is_for_script ? " to the script" : "");
    }
    std::string operator()(const NodeLife::FailSteps& /*order*/) const { return "fail steps"; }
    std::string operator()(const Reprieve& /*terms*/) const { return "reprieve"; }
    std::string operator()(const NodeLife::Tell& news) const { return "say " + news.text; }
};

struct Launcher {
    /// The effects since the last call, in words.
    std::string effects() {
        std::vector<std::string> words;
        for (const auto& effect : life.take_effects()) {
            words.push_back(std::visit(NodeEffectInWords{}, effect));
        }
        return fmt::format("{}", fmt::join(words, "; "));
    }

    void answer_join(const std::string& reply) { life.joined(node_message<v1::Reply>(reply)); }
    void hear(const std::string& reply) { life.awaited(node_message<v1::Reply>(reply)); }

    void seat() {
        answer_join("seat {group_id: 7}");
        effects();
    }

    void run_a_step() {
        seat();
        hear("assignment {plan {sequence: 1}}");
        effects();
    }

    static v1::Failure exit_of_a_rank(int status) {
        return node_message<v1::Failure>(fmt::format("kind: RANK_EXITED status: {}", status));
    }

    Options options;
    NodeLife life{"node2", options};
};

TEST_CASE_METHOD(Launcher, "node life: a job that has succeeded leaves when the server says that no step follows") {
    answer_join("seat {group_id: 7}");
    hear("assignment {plan {sequence: 1}}");
    CHECK(effects() == "await_step; await_step; start step");
    life.steps_done({{}});
    CHECK(effects() == "release in 60s");
    hear("");
    CHECK(effects() == "leave_group; leaving in 60s");
    CHECK_FALSE(life.exit_status());
    life.left();
    CHECK(life.exit_status() == 0);
}

TEST_CASE_METHOD(Launcher, "node life: an absent server neither fails a job that has succeeded nor keeps it") {
    run_a_step();
    life.steps_done({{}});
    life.ring(NodeLife::Alarm::release);
    CHECK(effects() == "release in 60s; leave_group; leaving in 1s");
    life.ring(NodeLife::Alarm::leaving);
    CHECK_THAT(effects(), Catch::Contains("could not tell the server"));
    CHECK(life.exit_status() == 0);
}

TEST_CASE_METHOD(Launcher, "node life: a job gives up on a lost server, with the cause, unless its ranks run") {
    const bool runs = GENERATE(true, false);
    runs ? run_a_step() : seat();
    life.server_lost(std::chrono::minutes(2), "a server");
    CHECK(life.exit_status() == (runs ? std::nullopt : std::optional(1)));
    CHECK_THAT(effects(), Catch::Matches(runs ? "" : ".*waiting 2.* for a server.*--uri.*"));
}

TEST_CASE_METHOD(Launcher, "node life: a refused job exits with 0 only if the user expected too many") {
    const bool has_spares = GENERATE(true, false);
    const std::string code = GENERATE("GROUP_FULL", "INVALID");
    options.policy.set_spares(has_spares ? 1 : 0);
    answer_join("error {code: " + code + "}");
    CHECK(life.exit_status() == (has_spares && code == "GROUP_FULL" ? 0 : 1));
}

TEST_CASE_METHOD(Launcher, "node life: a job that comes after its group has failed is no success") {
    options.policy.set_spares(1);
    const bool has_failed = GENERATE(true, false);
    answer_join(fmt::format("error {{code: GROUP_ENDED {}}}", has_failed ? "failure {}" : ""));
    CHECK(life.exit_status() == (has_failed ? 1 : 0));
}

TEST_CASE_METHOD(Launcher, "node life: a signal ends the wait for a seat, and a late seat is not taken") {
    life.signalled(SIGUSR1);
    CHECK_FALSE(life.exit_status());
    life.signalled(SIGTERM);
    CHECK_THAT(effects(), Catch::Contains("stopped waiting because of") && !Catch::Contains("report_member"));
    answer_join("seat {group_id: 7}");
    CHECK(effects().empty());
    CHECK(life.exit_status() == 128 + SIGTERM);
}

TEST_CASE_METHOD(Launcher, "node life: a failed job exits with the group's first failure, or else with its own") {
    run_a_step();
    life.steps_done({{.failure = exit_of_a_rank(3)}});
    CHECK_THAT(effects(), Catch::EndsWith("leaving in 1s"));
    const bool server_answers = GENERATE(true, false);
    server_answers ? hear("error {code: GROUP_FAILED failure {kind: RANK_EXITED status: 9}}")
                   : life.ring(NodeLife::Alarm::leaving);
    CHECK_THAT(effects(), Catch::Contains("leave_group with a cause"));
    CHECK(life.exit_status() == (server_answers ? 9 : 3));
}

TEST_CASE_METHOD(Launcher, "node life: a failed group ends the ranks, and a server that has gone does not") {
    run_a_step();
    const bool has_failed = GENERATE(true, false);
    hear(has_failed ? "error {code: GROUP_FAILED failure {kind: MEMBER_LOST}}" : "error {code: STOPPED}");
    CHECK(effects() == (has_failed ? "end all" : ""));
    life.steps_done({{}});
    life.left();
    CHECK(life.exit_status() == (has_failed ? 1 : 0));
}

TEST_CASE_METHOD(Launcher, "node life: without restarts, SIGTERM fails the job only when its ranks have ended") {
    run_a_step();
    life.signalled(SIGTERM);
    CHECK(effects() == "report_member; hurry; SIGTERM");
    life.steps_done({{.failure = node_message<v1::Failure>(fmt::format("kind: INTERRUPTED signal: {}", SIGTERM))}});
    life.ring(NodeLife::Alarm::leaving);
    CHECK(life.exit_status() == 128 + SIGTERM);
}

TEST_CASE_METHOD(Launcher, "node life: a job that was warned stays to hear how the run has ended") {
    run_a_step();
    life.steps_done({{.was_warned = true}});
    CHECK(effects().empty());
    hear(GENERATE("error {code: GROUP_FAILED failure {kind: OUT_OF_TIME}}", "error {code: STOPPED}"));
    life.left();
    CHECK(life.exit_status() == 1);
}

TEST_CASE_METHOD(Launcher, "node life: a job that hands over exits with 0 only if rdv has submitted it") {
    options.policy.set_max_restarts(2);
    options.is_submitted = GENERATE(true, false);
    run_a_step();
    life.steps_done({{.was_warned = true, .failure = node_message<v1::Failure>("kind: OUT_OF_TIME")}});
    hear("error {code: GROUP_ENDED}");
    life.left();
    CHECK(life.exit_status() == (options.is_submitted ? 0 : 1));
}

TEST_CASE_METHOD(Launcher, "node life: with restarts, SIGTERM fails the step, and the job takes no other") {
    options.policy.set_max_restarts(2);
    run_a_step();
    life.signalled(SIGTERM);
    CHECK(effects() == "report_member; hurry; SIGTERM; fail steps");
    hear("assignment {plan {sequence: 2 restarts: 1}}");
    CHECK(effects() == "await_step");
    life.steps_done({{}});
    CHECK_THAT(effects(), Catch::StartsWith("leave_group with a cause"));
    CHECK(life.exit_status() == 128 + SIGTERM);
}

TEST_CASE_METHOD(Launcher, "node life: a job waits for a restart no longer than its timeout") {
    options.policy.set_max_restarts(2);
    options.timeout_ms = 5000;
    run_a_step();
    life.steps_done({{.failure = exit_of_a_rank(3)}});
    CHECK_THAT(effects(), Catch::Contains("keeps its host") && Catch::EndsWith("restart in 5s"));
    SECTION("a restart that succeeds makes up for the failure") {
        hear("assignment {plan {sequence: 2 restarts: 1}}");
        life.ring(NodeLife::Alarm::restart);
        CHECK_THAT(effects(), Catch::EndsWith("restart 1 of at most 2; start step; sandbox in 1s"));
        life.steps_done({{}});
        hear("");
        life.left();
        CHECK(life.exit_status() == 0);
    }
    SECTION("none comes") {
        life.ring(NodeLife::Alarm::restart);
        CHECK_THAT(effects(), Catch::Contains("waiting for the restart"));
        CHECK(life.exit_status() == 1);
    }
}

TEST_CASE_METHOD(Launcher, "node life: a spawned step fails the job only once it was ready") {
    run_a_step();
    hear("assignment {plan {sequence: 2 root: 1}}");
    const bool was_ready = GENERATE(true, false);
    life.steps_done({{.is_spawned = true, .was_ready = was_ready, .failure = exit_of_a_rank(3)}, {}});
    hear("error {code: STOPPED}");
    life.left();
    CHECK(life.exit_status() == (was_ready ? 3 : 0));
}

TEST_CASE_METHOD(Launcher, "node life: a job with no ranks of its own can leave without failing the group") {
    options.ranks = GENERATE(0U, 1U);
    seat();
    life.signalled(SIGTERM);
    life.ring(NodeLife::Alarm::leaving);
    CHECK(life.exit_status() == (options.ranks == 0 ? 0 : 128 + SIGTERM));
}

TEST_CASE_METHOD(Launcher, "node life: a held job outlasts a failed step, and has the next sandbox ready") {
    options.policy.set_held(true);
    run_a_step();
    life.steps_done({{.failure = exit_of_a_rank(3)}});
    CHECK(effects() == "prepare sandbox");
    hear("");
    life.left();
    CHECK(life.exit_status() == 0);
}

TEST_CASE_METHOD(Launcher, "node life: a job with a script") {
    options.policy.set_held(true);
    options.policy.set_grace_ms(30'000);
    options.command = {"./Allrun"};
    run_a_step();
    SECTION("gives a request to the script alone, and a stop to all") {
        life.signalled(SIGUSR1);
        life.signalled(SIGTSTP);
        CHECK(effects() == "SIGUSR1 to the script; SIGTSTP");
    }
    SECTION("has the script's status if the server has forgotten the group") {
        life.steps_done({{.kind = v1::SCRIPT, .failure = exit_of_a_rank(4)}});
        hear("error {code: NOT_FOUND}");
        CHECK(life.exit_status() == 4);
    }
    SECTION("takes the steps of its traps after SIGTERM, until the server lets it go") {
        life.signalled(SIGTERM);
        life.was_heard();
        CHECK(effects() == "report_member; hurry; SIGTERM; last steps in 1s; fail steps; last steps in 30s");
        life.steps_done({{}});
        hear("assignment {plan {sequence: 2 is_in_grace: true}}");
        CHECK_THAT(effects(), Catch::Contains("start step"));
        life.steps_done({{}});
        CHECK_FALSE(life.exit_status());
        GENERATE(true, false) ? hear("") : life.ring(NodeLife::Alarm::last_steps);
        CHECK(life.exit_status() == 128 + SIGTERM);
    }
    SECTION("ends the daemons of an earlier attempt") {
        hear("assignment {plan {sequence: 2 restarts: 1}}");
        CHECK_THAT(effects(), Catch::Contains("end daemons; start step"));
    }
}

TEST_CASE_METHOD(Launcher, "node life: a step that cannot be made is not waited for") {
    run_a_step();
    life.step_not_started(node_message<v1::Failure>("kind: LAUNCHER_FAILED"));
    life.ring(NodeLife::Alarm::leaving);
    CHECK(life.exit_status() == 1);
}

} // namespace
} // namespace rdv::launch
