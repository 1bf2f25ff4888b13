#include "status/submission.h"
#include "tests/unit/launchers.h"

namespace rdv::test {
namespace {

using Catch::Contains;

/// Submission "9" of group "g" has just been made.
struct Submitted {
    explicit Submitted(const std::string& more = "") : submitter(world.client("login")) {
        REQUIRE_FALSE(create(submitter, "9", more).has_error());
    }

    static const v1::Reply& create(Client& client, const std::string& id, const std::string& more = "") {
        return client.ask(
            fmt::format("create_submission {{submission {{id: '{}' group: 'g' scheduler: 'slurm' {}}}}}", id, more));
    }

    [[nodiscard]] v1::Submission record() const { return world.core->status("g").submissions(0); }
    [[nodiscard]] bool is_closed() const { return world.core->status("g").submissions().empty(); }

    const v1::Reply& update(const std::string& change, std::optional<std::uint64_t> revision = {}) {
        return submitter.ask(fmt::format("update_submission {{id: '9' revision: {} {}}}",
                                         revision ? *revision : record().revision(), change));
    }

    World world;
    Client& submitter;
};

struct SubmittedHold : Submitted {
    SubmittedHold() : Submitted("held: true members: 3 slots_per_member: 2") {}

    std::uint64_t order(int ranks) {
        return submitter.call(
            fmt::format("start_step {{group: 'g' order {{apps {{program: 'a' ranks: {}}}}}}}", ranks));
    }
};

TEST_CASE_METHOD(Submitted, "submissions: of two writes that rest on one view, the second is refused") {
    const auto revision = record().revision();
    CHECK_FALSE(update("ledger {jobs: 2 batches {jobs: 2}}", revision).has_error());
    CHECK(update("ledger {jobs: 1 batches {jobs: 1}}", revision).error().code() == v1::Error::MISMATCH);
    world.crash_and_reconnect();
    CHECK(record().ledger().jobs() == 2);
    CHECK(record().ledger().batches(0).stored_ms() == core::to_ms(world.now));
}

TEST_CASE_METHOD(Submitted, "submissions: an end frees the name, takes no job, and stays until it is closed") {
    CHECK(create(submitter, "10").error().code() == v1::Error::EXISTS);
    CHECK(update("close: true").error().code() == v1::Error::INVALID);
    submitter.ask("cancel_group {name: 'g'}");
    world.crash_and_reconnect();
    CHECK((record().cancelled() && record().ended_ms() != 0));
    CHECK(update("ledger {jobs: 1 batches {jobs: 1}}").error().code() == v1::Error::INVALID);
    CHECK(submitter.ask("stop {}").error().code() == v1::Error::EXISTS);
    CHECK_FALSE(submitter.ask("cancel_group {name: 'g'}").has_error());
    world.pass(1s);
    CHECK_FALSE(create(submitter, "10").has_error());
    CHECK_FALSE(update("close: true").has_error());
    CHECK(record().id() == "10");
}

TEST_CASE_METHOD(Submitted, "submissions: one ends with its group, unless its jobs may have been requeued") {
    auto jobs = launchers(world, 1, "jobs: 1 policy {grace_ms: 5000}", "submitted: true");
    jobs[0].next_part();
    CHECK(record().has_started());
    SECTION("the program fails") {
        jobs[0].crash();
        jobs[0].report("done: true");
        CHECK(record().grace_over_ms() == record().ended_ms() + 5000);
        CHECK_FALSE(record().cancelled());
    }
    SECTION("its job is lost") {
        jobs[0].client.exit();
        REQUIRE(has_ended(group_in(world)));
        CHECK(record().ended_ms() == 0);
        submitter.ask("cancel_group {name: 'g'}");
        CHECK(record().cancelled());
        CHECK(group_in(world).cause().kind() == v1::Failure::MEMBER_LOST);
    }
}

TEST_CASE_METHOD(Submitted, "submissions: an end leaves alone a group that other jobs have formed under its name") {
    const FakeLauncher other(world, "other", "jobs: 2");
    update("end: 'no job is left'");
    CHECK(other.waits());
    const FakeLauncher own(world, "own", "jobs: 2", "submission: '9' submitted: true");
    CHECK(own.refusal().code() == v1::Error::GROUP_ENDED);
}

TEST_CASE("submissions: a job of one that the server has never had is refused, unless the server keeps no state") {
    const bool keeps_state = GENERATE(true, false);
    World world({.keeps_state = keeps_state});
    const FakeLauncher job(world, "a", "jobs: 2", "submission: '9' submitted: true");
    CHECK(job.waits() == !keeps_state);
}

TEST_CASE_METHOD(Submitted, "submissions: supervisors take turns, and one that is preferred need not wait") {
    auto& first = world.client("first");
    auto& second = world.client("second");
    const auto* const ask = "supervise {group: 'g'}";
    const auto first_call = first.call(ask);
    const auto second_call = second.call(ask);
    CHECK(first.waits(first_call));
    submitter.exit();
    CHECK((!first.waits(first_call) && second.waits(second_call)));
    const auto again = first.call(ask);
    CHECK((first.waits(again) && !second.waits(second_call)));
    auto& waiter = world.client("login");
    CHECK(waiter.ask("supervise {group: 'g' preferred: true}").submission().supervisor().host() == "login");
    waiter.ask("cancel_group {name: 'g'}");
    waiter.ask(fmt::format("update_submission {{id: '9' revision: {} withdrawn: true}}", record().revision()));
    CHECK(first.answers.at(again).submission().withdrawn());
}

TEST_CASE_METHOD(Submitted, "submissions: a supervisor takes the turn that another client has waited for") {
    auto& launcher = world.client("first");
    auto& rival = world.client("second");
    launcher.call("supervise {group: 'g'}");
    const auto rivals_call = rival.call("supervise {group: 'g'}");
    submitter.exit();
    const auto in_place_of = [](const Client& other) {
        return fmt::format("supervise {{group: 'g' in_place_of: {}}}", other.lease);
    };
    auto& impatient = world.client("impatient");
    CHECK(impatient.waits(impatient.call(in_place_of(rival))));
    CHECK(world.client("process").ask(in_place_of(launcher)).submission().supervisor().host() == "process");
    launcher.exit();
    CHECK(rival.waits(rivals_call));
}

TEST_CASE_METHOD(Submitted, "submissions: one that nobody has touched for months is dropped") {
    submitter.exit();
    world.now += std::chrono::days(89);
    world.crash();
    world.pass(1s);
    CHECK_FALSE(is_closed());
    world.now += std::chrono::days(1);
    world.pass(1s);
    CHECK(is_closed());
}

TEST_CASE_METHOD(SubmittedHold, "submissions: a step larger than all that was submitted fails before the jobs come") {
    CHECK_THAT(submitter.answers.at(order(7)).error().message(), Contains("has only 6"));
    const auto jobs = launchers(world, 1, "jobs: 3 policy {held: true}", "submitted: true");
    CHECK(submitter.answers.at(order(7)).error().code() == v1::Error::LIMIT);
    CHECK(submitter.answers.at(order(6)).has_step());
}

TEST_CASE_METHOD(SubmittedHold, "submissions: a release fails the steps for which no job is left") {
    SECTION("none has come") {
        const auto call = order(2);
        submitter.ask("release_group {name: 'g'}");
        CHECK_THAT(submitter.answers.at(call).error().message(), Contains("before any of its jobs had come"));
        CHECK(record().cancelled());
    }
    SECTION("all have gone") {
        launchers(world, 1, "jobs: 3 policy {held: true}", "submitted: true")[0].client.exit();
        order(2);
        submitter.ask("release_group {name: 'g'}");
        CHECK_THAT(group_in(world).steps(0).failure().detail(), Contains("no job left"));
        CHECK(has_ended(group_in(world)));
    }
}

} // namespace
} // namespace rdv::test
