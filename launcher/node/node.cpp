#include "launcher/node/node.h"

#include <csignal>
#include <list>
#include <map>

#include "batch/job.h"
#include "launcher/node/joining.h"
#include "launcher/node/node_life.h"
#include "launcher/node/scheduler_signals.h"
#include "launcher/output/output.h"
#include "launcher/placement/placement.h"
#include "launcher/process/life_cycle.h"
#include "launcher/process/program.h"
#include "launcher/process/signals.h"
#include "launcher/step/step.h"
#include "proto/policy.h"
#include "status/failure.h"
#include "supervisor/delays.h"
#include "support/worker.h"

namespace rdv::launch {
namespace {

/// How long the launcher waits for its last messages to be written.
constexpr std::chrono::seconds file_timeout{2};

/// Tells the NodeLife what happens, and does what it asks.
class Node {
public:
    Node(const Options& options, Variables variables)
        : options_(options), variables_(std::move(variables)), life_(host_name(), options),
          keeper_process_({scratch_.files, scratch_.shared_memory}),
          signals_(loop_, forwarded_signals(), [this](int signal) { handle_signal(signal); }),
          keeper_(loop_, keeper_process_.take_connection()), server_(loop_, options.uri),
          lease_(server_, options.command.empty() ? "rdv hold" : program_label(options.command.front())),
          context_{options_, variables_, cpus_, loop_, server_, lease_, scratch_.files}, sweep_(loop_),
          server_check_(loop_), early_end_(loop_),
          scheduler_signals_(loop_, [this] { handle_signal(SIGTERM, /*is_for_steps=*/true); }) {
        raise_descriptor_limit();
        static_cast<void>(scratch_.make());
        give_up_if_killed(keeper_);
        prepare_sandbox();
        // Writing a message blocks if the job's output is on a file system that does not answer. In a run, each step
        // sees to that.
        if (options_.policy.held()) {
            messages_.emplace(loop_, nullptr).start();
        }
    }

    int run(const Companion& start_companion) {
        auto request = join_request(options_);
        for (const auto& path : lasting_paths(scheduler_signals_.output_files())) {
            request.mutable_join_group()->mutable_job()->add_output_files(path);
        }
        if (options_.early_end.count() != 0 && options_.time_left > options_.early_end) {
            early_end_.start(options_.time_left.value_or(options_.early_end) - options_.early_end,
                             [this] { end_early(); });
        }
        if (options_.is_submitted) {
            check_for_server();
        }
        lease_.send(std::move(request), [this](const v1::Reply& reply) {
            context_.group_id = reply.seat().group_id();
            apply(&NodeLife::joined, reply);
        });
        auto companion = start_companion ? start_companion(loop_, server_) : nullptr;
        loop_.run_until([this] { return life_.exit_status().has_value(); });
        companion.reset();
        lease_.close();
        server_.drain();
        drain_messages();
        await_requeue();
        return life_.exit_status().value_or(1);
    }

private:
    template <typename Event, typename... Facts> void apply(Event event, const Facts&... facts) {
        (life_.*event)(facts...);
        for (const auto& effect : life_.take_effects()) {
            std::visit([this](const auto& which) { this->perform(which); }, effect);
        }
    }

    void perform(NodeLife::Order order) {
        switch (order) {
        case NodeLife::Order::end_daemons:
            context_.daemon_keepers.clear();
            break;
        case NodeLife::Order::prepare_sandbox:
            try {
                prepare_sandbox();
            } catch (const std::exception& error) {
                give_up(error.what());
            }
            break;
        case NodeLife::Order::hurry_steps:
            for_steps_before_the_grace(&Step::hurry);
            break;
        case NodeLife::Order::end_all:
            std::ranges::for_each(steps_, &Step::end);
            break;
        }
    }

    void perform(const NodeLife::SetAlarm& order) {
        auto& timer = timers_.try_emplace(order.alarm, loop_).first->second;
        timer.start(order.delay, [this, order] { apply(&NodeLife::ring, order.alarm); });
    }

    void perform(const NodeLife::Send& order) {
        auto request = order.request;
        if (request.has_await_step()) {
            awaiting_ =
                lease_.call(std::move(request), [this](const v1::Reply& reply) { apply(&NodeLife::awaited, reply); });
        } else if (request.has_leave_group()) {
            awaiting_ = {};
            lease_.send(std::move(request), [this](const v1::Reply& /*reply*/) { apply(&NodeLife::left); });
        } else {
            lease_.send(std::move(request), [this](const v1::Reply& /*reply*/) { apply(&NodeLife::was_heard); });
        }
    }

    void check_for_server() {
        const auto now = std::chrono::steady_clock::now();
        const auto trouble = server_.trouble();
        last_contact_ = trouble.empty() ? now : last_contact_;
        const auto longest =
            server_.server_address().empty() ? submit::delay::server_search : submit::delay::server_outage;
        if (now - last_contact_ >= longest) {
            apply(&NodeLife::server_lost, longest, trouble);
        }
        server_check_.start(submit::delay::longest_sleep, [this] { check_for_server(); });
    }

    /// Some releases of Slurm do not requeue a job that has ended by itself within its grace time.
    void await_requeue() {
        const bool is_replaced = options_.is_submitted && has_use_for_late_jobs(options_.policy);
        if (preemption_end_ && !is_replaced) {
            sweep_.start(
                std::chrono::ceil<std::chrono::milliseconds>(*preemption_end_ - std::chrono::steady_clock::now()) +
                    submit::delay::absence,
                [this] { preemption_end_.reset(); });
            loop_.run_until([this] { return !preemption_end_; });
        }
    }

    void drain_messages() {
        bool is_over = !messages_;
        if (messages_) {
            messages_->finish([&is_over](int /*error*/) { is_over = true; });
            sweep_.start(file_timeout, [&is_over] { is_over = true; });
        }
        loop_.run_until([&is_over] { return is_over; });
    }

    void perform(const NodeLife::StartStep& order) {
        try {
            prepare_sandbox();
            // A step must not be destroyed from within its own callback.
            steps_.emplace_back(context_, std::move(next_sandbox_), order.assignment,
                                [this] { sweep_.start({}, [this] { remove_done_steps(); }); });
        } catch (const std::exception& error) {
            apply(&NodeLife::step_not_started, launcher_failure(host_name(), error.what()));
        }
    }

    template <typename Event, typename... Facts> void for_steps_before_the_grace(Event event, const Facts&... facts) {
        for (auto& step : steps_) {
            if (!step.is_in_grace()) {
                (step.*event)(facts...);
            }
        }
    }

    void perform(const NodeLife::Forward& order) {
        for_steps_before_the_grace(order.is_for_script ? &Step::signal_script : &Step::forward, order.signal);
    }

    void perform(const Reprieve& order) {
        for (auto& step : steps_) {
            step.reprieve(order);
        }
    }

    void perform(const NodeLife::FailSteps& order) { for_steps_before_the_grace(&Step::fail, order.failure); }

    static void perform(const NodeLife::Tell& news) { tell_user(news.text); }

    void prepare_sandbox() {
        if (!next_sandbox_) {
            next_sandbox_ = std::make_unique<Sandbox>(loop_, keeper_, scratch_.below(++sandboxes_));
            next_sandbox_->pmix.on_trouble([this](const std::string& why) { give_up(why); });
            give_up_if_killed(next_sandbox_->keeper);
        }
    }

    void remove_done_steps() {
        std::vector<StepOutcome> outcomes;
        steps_.remove_if([&](const Step& step) {
            if (step.is_done()) {
                outcomes.push_back(step.outcome());
            }
            return step.is_done();
        });
        apply(&NodeLife::steps_done, outcomes);
    }

    void give_up(std::string_view cause) { apply(&NodeLife::give_up, launcher_failure(host_name(), cause)); }

    void give_up_if_killed(Keeper& keeper) {
        keeper.set_handlers({.ended = [this] { give_up("the process that keeps the ranks was killed"); }});
    }

    void end_early() {
        if (!std::exchange(was_summoned_, true)) {
            const auto summons = SchedulerSignals::early_summons();
            apply(&NodeLife::signalled, SIGTERM, summons.reprieve, summons.notice);
        }
    }

    void handle_signal(int signal, bool is_for_steps = false) {
        const auto now = std::chrono::steady_clock::now();
        const auto used = std::chrono::ceil<std::chrono::milliseconds>(now - began_);
        const bool is_summons = SchedulerSignals::is_summons(
            signal, options_.time_left ? std::optional(*options_.time_left - used) : std::nullopt);
        const int meant = is_summons ? SIGTERM : signal;
        const auto summons = is_summons && !std::exchange(was_summoned_, true)
                                 ? scheduler_signals_.summons_by(signal, is_for_steps)
                                 : Summons{};
        if (is_for_steps && summons.is_preemption) {
            preemption_end_ = now + summons.reprieve.grace;
        } else if (!is_for_steps && is_ending_signal(meant)) {
            preemption_end_.reset();
        }
        apply(&NodeLife::signalled, meant, summons.reprieve, summons.notice);
        if (signal == SIGTSTP) {
            (void)std::raise(SIGSTOP);
        }
    }

    const Options& options_;
    const Variables variables_;
    NodeLife life_;
    JobCpus cpus_;
    const std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
    const Scratch scratch_;
    FirstKeeper keeper_process_;
    EventLoop loop_;
    SignalWatch signals_;
    Keeper keeper_;
    ServerLink server_;
    Lease lease_;
    NodeContext context_;
    std::optional<Output> messages_;
    std::unique_ptr<Sandbox> next_sandbox_;
    std::uint64_t sandboxes_ = 0;
    std::list<Step> steps_;
    Call awaiting_;
    Timer sweep_;
    std::map<NodeLife::Alarm, Timer> timers_;
    Timer server_check_;
    Timer early_end_;
    std::chrono::steady_clock::time_point last_contact_ = began_;
    SchedulerSignals scheduler_signals_;
    bool was_summoned_ = false;
    /// Set while a preemption's grace time runs, and the scheduler has not yet told the job itself.
    std::optional<std::chrono::steady_clock::time_point> preemption_end_;
};

} // namespace

int run(Options options, const Companion& companion) {
    auto variables = parse_variables(environ);
    try {
        check_before_the_wait(options, variables);
    } catch (const CannotStart& error) {
        tell_user(error.what());
        return exit_status_of(error.failure());
    }
    options.ignored_signals = signals_to_ignore(options, variables);
    divide_schedulers_threads(options, variables);
    const int status = Node(options, std::move(variables)).run(companion);
    await_workers();
    return status;
}

} // namespace rdv::launch
