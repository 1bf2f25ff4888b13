// Seeded histories of launchers that run steps: once, with restarts and spares, or in a held group.
#include <catch2/catch.hpp>
#include <fmt/core.h>

#include "proto/steps.h"
#include "tests/unit/simulation.h"

namespace rdv::simulation {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr unsigned step_histories = 100;
#else
constexpr unsigned step_histories = 500;
#endif
constexpr int moves_with_steps = 120;
constexpr std::uint32_t places = 3;
constexpr std::uint32_t most_restarts = 3;

enum class Mode { once, restarts, held };

struct StepCoverage {
    std::size_t parts = 0;
    std::size_t told_of_failure = 0;
    std::size_t finished = 0;
    std::size_t failed = 0;
    std::size_t restarts = 0;
    std::size_t replacements = 0;
    std::size_t side_by_side = 0;
};

class StepHistory {
public:
    StepHistory(Cluster& cluster, Mode mode, StepCoverage& coverage)
        : cluster_(cluster), mode_(mode), coverage_(coverage) {}

    void run() {
        for (int move = 0; move < moves_with_steps; ++move) {
            make_a_move();
        }
        cluster_.calm_down();
        bring_to_an_end();
        cluster_.check_memory_is_back();
    }

private:
    struct Part {
        v1::Assignment assignment;
        bool is_wired_up = false;
        bool must_end = false;
    };
    /// What a launcher does with the server, without its processes.
    struct Launcher {
        Process& process;
        std::uint32_t slots = 0;
        std::uint64_t group = 0;
        std::map<std::uint64_t, Part> parts{};
        bool takes_no_more = false;
        bool is_replaced = false;
    };
    struct StepRecord {
        std::string plan;
        std::size_t part_count = 0;
        std::map<std::uint32_t, core::LeaseId> holders{};
        std::set<std::uint32_t> succeeded{};
    };

    void make_a_move() {
        if (const auto choice = cluster_.pick(100); choice < 12) {
            if (active_launchers().size() < places + (mode_ == Mode::once ? 0 : 1)) {
                start_launcher();
            }
        } else if (choice < 20 && mode_ == Mode::held) {
            order_step();
        } else if (choice < 38) {
            if (const auto active = active_launchers(); !active.empty()) {
                end_a_part(*active[cluster_.pick(active.size())], cluster_.one_in(4));
            }
        } else if (choice < 88) {
            cluster_.make_progress();
        } else {
            cluster_.cause_trouble();
        }
    }

    std::vector<Launcher*> active_launchers() {
        std::vector<Launcher*> active;
        for (auto& launcher : launchers_) {
            if (launcher.process.is_alive()) {
                active.push_back(&launcher);
            }
        }
        return active;
    }

    void start_launcher() {
        auto& launcher = launchers_.emplace_back(Launcher{cluster_.start_process(), 1 + cluster_.pick(3)});
        cluster_.note(launcher.process, fmt::format("joins with {} slots", launcher.slots));
        v1::Request request;
        auto& join = *request.mutable_join_group();
        join.set_name("group");
        join.set_jobs(places);
        join.mutable_job()->set_ranks(launcher.slots);
        auto& policy = *join.mutable_policy();
        policy.set_held(mode_ == Mode::held);
        policy.set_max_restarts(mode_ == Mode::restarts ? most_restarts : 0);
        policy.set_spares(mode_ == Mode::once ? 0 : 1);
        policy.set_death_after_ms(2000);
        launcher.process.call(request, [this, &launcher](const v1::Reply& reply) {
            reply.has_seat() ? take_seat(launcher, reply.seat()) : launcher.process.exit();
        });
    }

    void take_seat(Launcher& launcher, const v1::Seat& seat) {
        cluster_.note(launcher.process, fmt::format("takes place {} of group {}", seat.position(), seat.group_id()));
        launcher.group = seat.group_id();
        auto& holders = place_holders_[{seat.group_id(), seat.position()}];
        for (auto* earlier : holders) {
            guarantee("no place has two holders", !earlier->process.is_alive() || earlier->parts.empty() ||
                                                      earlier->process.may_count_as_gone ||
                                                      launcher.process.may_count_as_gone);
            earlier->is_replaced = !launcher.process.may_count_as_gone;
            ++coverage_.replacements;
        }
        holders.push_back(&launcher);
        await_step(launcher, 0);
    }

    void await_step(Launcher& launcher, std::uint64_t after) {
        v1::Request request;
        request.mutable_await_step()->set_group_id(launcher.group);
        request.mutable_await_step()->set_after(after);
        launcher.process.call(request, [this, &launcher, after](const v1::Reply& reply) {
            if (reply.has_assignment()) {
                guarantee("no attempt is counted twice", reply.assignment().plan().sequence() > after);
                await_step(launcher, reply.assignment().plan().sequence());
                start_part(launcher, reply.assignment());
                return;
            }
            cluster_.note(launcher.process, "gets no more steps: " + reply.error().message());
            coverage_.told_of_failure += reply.error().has_failure() ? 1U : 0U;
            launcher.takes_no_more = true;
            for (auto& [step, part] : launcher.parts) {
                part.must_end = true;
            }
            leave_if_done(launcher);
        });
    }

    void check_assignment(const Launcher& launcher, const v1::Assignment& assignment,
                          const std::vector<std::uint32_t>& ranks) {
        const auto& plan = assignment.plan();
        auto& step =
            steps_.try_emplace(plan.step_id(), StepRecord{plan.SerializeAsString(), ranks.size()}).first->second;
        guarantee("unique ranks", step.plan == plan.SerializeAsString());
        guarantee("no place has two holders", step.holders.emplace(assignment.part(), launcher.process.lease).second);

        guarantee("no place has two holders", !launcher.is_replaced || launcher.process.may_count_as_gone);

        std::set<std::uint32_t> taken;
        for (const auto& [id, part] : launcher.parts) {
            taken.insert(part.assignment.slots().begin(), part.assignment.slots().end());
            ++coverage_.side_by_side;
        }
        guarantee("unique ranks", static_cast<std::uint32_t>(assignment.slots_size()) == ranks.at(assignment.part()));
        for (const auto slot : assignment.slots()) {
            guarantee("no slot is given twice", slot < launcher.slots && taken.insert(slot).second);
        }
        if (mode_ != Mode::held) {
            check_attempt(launcher, plan);
        }
    }

    void check_attempt(const Launcher& launcher, const v1::Plan& plan) {
        const auto [attempt, is_new] = attempts_.try_emplace({launcher.group, plan.restarts()}, plan.step_id());
        guarantee("no attempt is counted twice",
                  attempt->second == plan.step_id() && plan.restarts() + 1 == plan.sequence());
        guarantee("no attempt is counted twice", plan.restarts() <= (mode_ == Mode::restarts ? most_restarts : 0));
        coverage_.restarts += is_new && plan.restarts() > 0 ? 1 : 0;
        for (const auto* other : active_launchers()) {
            const bool runs_another =
                other->group == launcher.group && !other->parts.empty() && !other->parts.contains(plan.step_id());
            guarantee("one attempt at a time",
                      !runs_another || other->process.may_count_as_gone || launcher.process.may_count_as_gone);
        }
    }

    void start_part(Launcher& launcher, const v1::Assignment& assignment) {
        const auto step = assignment.plan().step_id();
        cluster_.note(launcher.process, fmt::format("starts part {} of step {}", assignment.part(), step));
        const auto& sizes = assignment.plan().part_sizes();
        check_assignment(launcher, assignment, {sizes.begin(), sizes.end()});
        launcher.parts[step] = {assignment};
        ++coverage_.parts;
        const auto lease = lease_of_part(step, assignment.part());
        launcher.process.link().open_child_lease(lease, launcher.process.lease);
        follow(launcher.process, step, 0, [&launcher, step](const v1::Reply& reply) {
            if (launcher.parts.contains(step) && reply.step().has_failure()) {
                launcher.parts.at(step).must_end = true;
            }
        });

        v1::Request request;
        request.set_lease(lease);
        auto& fence = *request.mutable_enter_fence();
        fence.set_name("wire-up");
        fence.set_size(static_cast<std::uint32_t>(sizes.size()));
        fence.set_step_id(step);
        fence.set_round(1);
        fence.add_entries()->set_rank(assignment.part());
        launcher.process.call(request, [&launcher, step](const v1::Reply& reply) {
            auto& part = launcher.parts.at(step);
            (reply.has_error() ? part.must_end : part.is_wired_up) = true;
        });
    }

    /// Gives `on_news` every change of the step, up to its end or an error.
    void follow(Process& process, std::uint64_t step, std::uint64_t known_revision, const Link::OnReply& on_news) {
        v1::Request request;
        request.mutable_follow_step()->set_step_id(step);
        request.mutable_follow_step()->set_known_revision(known_revision);
        process.call(request, [this, &process, step, on_news](const v1::Reply& reply) {
            if (reply.has_step() && !has_ended(reply.step())) {
                follow(process, step, reply.step().revision(), on_news);
            } else if (reply.has_step()) {
                check_outcome(reply.step());
            }
            on_news(reply);
        });
    }

    static bool has_ended(const v1::StepStatus& step) {
        return step.state() == v1::StepStatus::FINISHED || step.state() == v1::StepStatus::FAILED;
    }

    void check_outcome(const v1::StepStatus& status) {
        const bool finished = status.state() == v1::StepStatus::FINISHED;
        const auto [outcome, is_new] = outcomes_.try_emplace(status.id(), finished);
        guarantee("every status is right", outcome->second == finished && finished != status.has_failure());
        guarantee("every status is right",
                  !finished || steps_.at(status.id()).succeeded.size() == steps_.at(status.id()).part_count);
        (finished ? coverage_.finished : coverage_.failed) += is_new ? 1 : 0;
    }

    /// Returns whether a part could end. One whose ranks wait in MPI_Init does not, unless it fails.
    bool end_a_part(Launcher& launcher, bool fails) {
        const auto found = std::ranges::find_if(launcher.parts, [&](const auto& entry) {
            return fails || entry.second.is_wired_up || entry.second.must_end;
        });
        if (found == launcher.parts.end()) {
            return false;
        }
        const auto step = found->first;
        const auto part = launcher.parts.extract(found).mapped();
        cluster_.note(launcher.process, fmt::format("{} its part of step {}", fails ? "fails" : "ends", step));
        v1::Request request;
        auto& report = *request.mutable_report_step();
        report.set_step_id(step);
        report.set_part(part.assignment.part());
        if (fails || part.must_end) {
            report.mutable_failure()->set_kind(v1::Failure::RANK_EXITED);
            report.mutable_failure()->set_status(1);
            launcher.process.call(request);
            report.clear_failure();
        } else {
            steps_.at(step).succeeded.insert(part.assignment.part());
        }
        report.set_done(true);
        launcher.process.call(request);
        launcher.process.link().close_lease(lease_of_part(step, part.assignment.part()));
        launcher.takes_no_more = launcher.takes_no_more || (mode_ == Mode::once && !fails && !part.must_end);
        leave_if_done(launcher);
        return true;
    }

    static void leave_if_done(Launcher& launcher) {
        if (launcher.takes_no_more && launcher.parts.empty()) {
            v1::Request request;
            request.mutable_leave_group()->set_group_id(launcher.group);
            launcher.process.call(request);
            launcher.process.exit();
        }
    }

    void order_step() {
        auto& caller = cluster_.start_process();
        v1::Request request;
        request.mutable_start_step()->set_group("group");
        auto& app = *request.mutable_start_step()->mutable_order()->add_apps();
        app.set_program("app");
        app.set_ranks(cluster_.pick(4));
        cluster_.note(caller, fmt::format("orders {} ranks", app.ranks()));
        caller.call(request, [this, &caller](const v1::Reply& ordered) {
            if (!ordered.has_step()) {
                caller.exit();
                return;
            }
            follow(caller, ordered.step().id(), 0, [&caller](const v1::Reply& reply) {
                if (!reply.has_step() || has_ended(reply.step())) {
                    caller.exit();
                }
            });
        });
    }

    void run_all_parts() {
        for (bool has_moved = true; has_moved;) {
            cluster_.settle();
            has_moved = false;
            for (auto* launcher : active_launchers()) {
                has_moved = end_a_part(*launcher, false) || has_moved;
            }
        }
    }

    void send_from_outside(v1::Request request) {
        auto& process = cluster_.start_process();
        process.call(std::move(request), [&process](const v1::Reply&) { process.exit(); });
        run_all_parts();
    }

    /// With jobs for the empty places, and programs that succeed, everybody comes to an end.
    void bring_to_an_end() {
        constexpr int most_rounds = 12;
        for (int round = 0; round < most_rounds && !cluster_.living().empty(); ++round) {
            run_all_parts();
            const bool callers_wait = cluster_.living().size() > active_launchers().size();
            if (mode_ == Mode::held && !callers_wait) {
                v1::Request request;
                request.mutable_release_group()->set_name("group");
                send_from_outside(request);
            } else if (!cluster_.living().empty() && active_launchers().size() < places) {
                while (active_launchers().size() < places) {
                    start_launcher();
                }
            }
            cluster_.pass(15s);
        }
        run_all_parts();
        // The server never gives up half a group that has vanished unheard, since it may itself be what is cut off.
        if (std::ranges::any_of(cluster_.status().groups(), [](const v1::GroupStatus& group) {
                return group.state() == v1::GroupStatus::RUNNING &&
                       2 * std::ranges::count(group.members(), v1::Member::UNREACHABLE, &v1::Member::state) >=
                           std::ranges::count_if(group.members(), [](const v1::Member& member) {
                               return member.state() == v1::Member::UNREACHABLE ||
                                      member.state() == v1::Member::RUNNING;
                           });
            })) {
            v1::Request request;
            request.mutable_cancel_group()->set_name("group");
            send_from_outside(request);
        }
        for (const auto* process : cluster_.living()) {
            cluster_.note(*process, "still waits");
        }
        guarantee("no waiter left behind", cluster_.living().empty());
    }

    Cluster& cluster_;
    const Mode mode_;
    StepCoverage& coverage_;
    std::list<Launcher> launchers_;
    std::map<std::pair<std::uint64_t, std::uint32_t>, std::vector<Launcher*>> place_holders_;
    /// For a group and a number of restarts, the step.
    std::map<std::pair<std::uint64_t, std::uint32_t>, std::uint64_t> attempts_;
    std::map<std::uint64_t, StepRecord> steps_;
    std::map<std::uint64_t, bool> outcomes_;
};

StepCoverage run_histories(Mode mode) {
    StepCoverage coverage;
    for_each_seed(step_histories, [&](Cluster& cluster) { StepHistory(cluster, mode, coverage).run(); });
    CHECK(coverage.parts > 2 * step_histories);
    return coverage;
}

TEST_CASE("the guarantees hold in seeded histories of groups with one step") {
    CHECK(run_histories(Mode::once).told_of_failure > step_histories / 2);
}

TEST_CASE("the guarantees hold in seeded histories of restarts and spares") {
    const auto coverage = run_histories(Mode::restarts);
    CHECK(coverage.finished > step_histories / 2);
    CHECK(coverage.restarts > step_histories);
    CHECK(coverage.replacements > step_histories / 4);
}

TEST_CASE("the guarantees hold in seeded histories of held groups") {
    const auto coverage = run_histories(Mode::held);
    CHECK(coverage.finished > step_histories);
    CHECK(coverage.failed > step_histories / 10);
    CHECK(coverage.side_by_side > step_histories / 2);
}

} // namespace
} // namespace rdv::simulation
