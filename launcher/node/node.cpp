#include "launcher/node/node.h"

#include <csignal>
#include <list>

#include <fmt/core.h>
#include <unistd.h>

#include "batch/job.h"
#include "batch/job_output.h"
#include "launcher/node/joining.h"
#include "launcher/node/script.h"
#include "launcher/placement/placement.h"
#include "launcher/process/life_cycle.h"
#include "launcher/process/program.h"
#include "launcher/process/signals.h"
#include "launcher/step/step.h"
#include "status/failure.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

using namespace std::chrono_literals;

/// How long a job that is done waits for an absent server, which would otherwise take it for dead.
constexpr auto patience_after_success = 60s;
constexpr auto patience_after_failure = 1s;
/// Making the next sandbox would take the CPU from ranks that are just starting.
constexpr auto time_for_ranks_to_start = 1s;

class Node {
public:
    Node(const Options& options, Variables variables)
        : options_(options), variables_(std::move(variables)),
          keeper_process_({scratch_.files, scratch_.shared_memory}),
          signals_(loop_, forwarded_signals(), [this](int signal) { handle_signal(signal); }),
          keeper_(loop_, keeper_process_.take_line()), server_(loop_, options.uri),
          lease_(server_, options.command.empty() ? "rdv hold" : program_label(options.command.front())),
          context_{options_, variables_, cpus_, loop_, server_, lease_}, sweep_(loop_), next_sandbox_due_(loop_),
          restart_limit_(loop_), release_limit_(loop_) {
        raise_descriptor_limit();
        static_cast<void>(scratch_.make());
        keeper_.set_handlers({.ended = [this] {
            give_up(launcher_failure(host_name(), "the process that keeps the ranks was killed"));
        }});
        prepare_sandbox();
    }

    int run() {
        std::optional<v1::Reply> reply;
        auto request = join_request(options_);
        for (const auto& file : output_files_) {
            request.mutable_join_group()->mutable_job()->add_output_files(file.path);
        }
        const auto joining = lease_.call(std::move(request), [&reply](const v1::Reply& answer) { reply = answer; });
        loop_.run_until([&] { return reply || own_failure_; });
        const int status = reply && reply->has_seat() ? serve(reply->seat()) : stay_out(reply);
        lease_.close();
        server_.drain();
        return status;
    }

private:
    [[nodiscard]] int stay_out(const std::optional<v1::Reply>& reply) const {
        if (!reply) {
            const auto failure = own_failure_.value_or(v1::Failure{});
            tell_user(failure.signal() != 0 ? "stopped waiting because of " + describe_signal(failure.signal())
                                            : describe(failure));
            return exit_status_of(failure);
        }
        const bool surplus = is_surplus(options_, reply->error());
        tell_user(reply->error().message() + (surplus ? "; this job is not needed, and leaves" : ""));
        return surplus ? 0 : 1;
    }

    int serve(const v1::Seat& seat) {
        context_.group_id = seat.group_id();
        // A job that only offers slots owes the group nothing.
        has_run_a_step_ = options_.ranks == 0;
        await_step({});
        if (options_.policy.held() && !options_.command.empty() && seat.position() == 0) {
            start_script();
        }
        loop_.run_until([this] { return takes_no_more_ && steps_.empty() && !script_runs_; });
        return leave();
    }

    void start_script() {
        try {
            script_.emplace(loop_, keeper_, scratch_.files, options_, variables_, [this] {
                script_runs_ = false;
                release_group();
            });
            script_runs_ = true;
        } catch (const std::exception& error) {
            give_up(launcher_failure(host_name(), error.what(), "the script could not start"));
        }
    }

    void release_group() {
        last_failure_ = script_ ? script_->failure() : std::nullopt;
        // Once this group is over, its name may be another's. A job that was told to end fails the group as it leaves.
        if (!takes_no_more_) {
            v1::Request request;
            request.mutable_release_group()->set_name(options_.group);
            if (last_failure_) {
                *request.mutable_release_group()->mutable_cause() = *last_failure_;
            }
            lease_.send(std::move(request));
        }
    }

    /// Whether the group may give this job another step after its first, other than a spawned one.
    [[nodiscard]] bool outlasts_steps() const { return options_.policy.held() || options_.policy.max_restarts() > 0; }

    void await_step(const v1::Assignment& last) {
        v1::Request request;
        request.mutable_await_step()->set_group_id(context_.group_id);
        request.mutable_await_step()->set_after(last.plan().sequence());
        request.mutable_await_step()->set_after_part(last.part());
        awaiting_ = lease_.call(std::move(request), [this](const v1::Reply& reply) {
            if (reply.has_assignment()) {
                await_step(reply.assignment());
                start_step(reply.assignment());
                return;
            }
            takes_no_more_ = true;
            verdict_ = reply;
            // Any other error says nothing about the ranks, which are never ended because the server has gone.
            if (reply.error().code() == v1::Error::GROUP_FAILED) {
                std::ranges::for_each(steps_, &Step::end);
                if (script_) {
                    script_->end();
                }
            }
        });
    }

    void prepare_for_next_step() {
        try {
            if (!takes_no_more_) {
                prepare_sandbox();
            }
        } catch (const std::exception& error) {
            give_up(launcher_failure(host_name(), error.what()));
        }
    }

    void prepare_sandbox() {
        if (next_sandbox_) {
            return;
        }
        next_sandbox_ = std::make_unique<Sandbox>(loop_, keeper_, scratch_.below(++sandboxes_));
        next_sandbox_->pmix.on_trouble([this](const std::string& why) { give_up(launcher_failure(host_name(), why)); });
        next_sandbox_->keeper.set_handlers({.ended = [this] {
            give_up(launcher_failure(host_name(), "the process that keeps the ranks was killed"));
        }});
    }

    void start_step(const v1::Assignment& assignment) {
        // A job that is on its way out leaves the step to the server, which hears of that in a moment.
        if (takes_no_more_) {
            return;
        }
        const bool is_spawned = assignment.plan().root() != 0;
        restart_limit_.cancel();
        release_limit_.cancel();
        if (const auto restarts = assignment.plan().restarts(); restarts > 0 && !is_spawned) {
            tell_user(fmt::format("starting the program again: restart {} of at most {}", restarts,
                                  options_.policy.max_restarts()));
        }
        try {
            prepare_sandbox();
            steps_.emplace_back(context_, std::move(next_sandbox_), assignment,
                                [this] { sweep_.start({}, [this] { remove_done_steps(); }); });
            // Most programs never spawn, and one that has is likely to do so again.
            if (outlasts_steps() || is_spawned) {
                next_sandbox_due_.start(time_for_ranks_to_start, [this] { prepare_for_next_step(); });
            }
        } catch (const std::exception& error) {
            give_up(launcher_failure(host_name(), error.what()));
        }
    }

    void remove_done_steps() {
        steps_.remove_if([this](const Step& step) {
            if (step.is_done()) {
                note_outcome(step);
            }
            return step.is_done();
        });
        if (next_sandbox_due_.pending()) {
            prepare_for_next_step();
        }
        if (!steps_.empty() || takes_no_more_ || options_.policy.held()) {
            return;
        }
        if (!outlasts_steps()) {
            await_release();
        } else if (last_failure_) {
            await_restart(*last_failure_);
        }
    }

    void note_outcome(const Step& step) {
        if (options_.policy.held() || step.is_on_trial() || (step.is_spawned() && outlasts_steps())) {
            return;
        }
        has_run_a_step_ = true;
        if (outlasts_steps() || !last_failure_) {
            last_failure_ = step.failure();
        }
    }

    /// The server may just have given this job a spawned step, so it is the server that says when the job is done.
    void await_release() {
        takes_no_more_ = last_failure_ || ending_signals_ > 0;
        if (options_.slots == options_.ranks) {
            release_limit_.start(patience_after_success, [this] { takes_no_more_ = is_server_away_ = true; });
        }
    }

    void await_restart(const v1::Failure& failure) {
        tell_user(describe(failure) + "; this job keeps its host, in case the program can start again");
        if (options_.timeout_ms != 0) {
            const std::chrono::milliseconds limit(options_.timeout_ms);
            restart_limit_.start(limit, [this, limit] {
                give_up(launcher_failure(
                    host_name(), fmt::format("timed out after {} waiting for the restart", format_duration(limit))));
            });
        }
    }

    /// This job cannot go on, whatever the group does.
    void give_up(const v1::Failure& failure) {
        takes_no_more_ = true;
        own_failure_ = own_failure_.value_or(failure);
        for (auto& step : steps_) {
            step.fail(failure);
        }
    }

    void handle_signal(int signal) {
        if (is_ending_signal(signal)) {
            ++ending_signals_;
            report_interruption(signal);
            std::ranges::for_each(steps_, &Step::hurry);
        }
        for (auto& step : steps_) {
            step.forward(signal);
        }
        if (script_) {
            script_->forward(signal);
        }
        // Where nothing could follow, the ranks alone decide whether the job has failed.
        if (is_ending_signal(signal) && (outlasts_steps() || (steps_.empty() && !has_run_a_step_))) {
            give_up(interruption(host_name(), signal));
        }
        takes_no_more_ = takes_no_more_ || (is_ending_signal(signal) && steps_.empty());
        if (signal == SIGTSTP) {
            (void)std::raise(SIGSTOP);
        }
    }

    void report_interruption(int signal) {
        if (context_.group_id != 0) {
            v1::Request request;
            request.mutable_report_member()->set_group_id(context_.group_id);
            request.mutable_report_member()->set_interrupted_by(signal);
            request.mutable_report_member()->set_notice(
                notice_in_files(output_files_, identify_job_without_index().scheduler_job));
            lease_.send(std::move(request));
        }
    }

    int leave() {
        const auto failure = own_failure_ ? own_failure_ : last_failure_;
        if (failure && !(own_failure_ && outlasts_steps())) {
            // The group's first failure may be another than this job's.
            wait_for([this] { return verdict_.has_value(); }, patience_after_failure);
        }
        const auto verdict = verdict_;
        awaiting_ = {};
        v1::Request request;
        request.mutable_leave_group()->set_group_id(context_.group_id);
        if (failure) {
            *request.mutable_leave_group()->mutable_cause() = *failure;
        }
        lease_.send(std::move(request), [this](const v1::Reply& /*reply*/) { has_left_ = true; });

        if (verdict && verdict->error().code() == v1::Error::GROUP_FAILED) {
            tell_user(verdict->error().message());
            tell_user(pointer_to_why(options_.group));
            return exit_status_of(verdict->error().failure());
        }
        if (failure && (own_failure_ || script_ || !verdict || verdict->has_error())) {
            tell_user(describe(*failure));
            return exit_status_of(*failure);
        }
        if (verdict && verdict->has_error() && !has_run_a_step_) {
            tell_user(verdict->error().message());
            return 1;
        }
        if (!wait_for([this] { return has_left_; },
                      is_server_away_ ? patience_after_failure : patience_after_success)) {
            tell_user("could not tell the server that this job has finished");
        }
        return 0;
    }

    /// Gives up early when the job is told to end.
    bool wait_for(const std::function<bool()>& condition, std::chrono::milliseconds patience) {
        Timer limit(loop_);
        limit.start(ending_signals_ > 0 ? patience_after_failure : patience, [] {});
        const int signals_before = ending_signals_;
        loop_.run_until([&] { return !limit.pending() || condition() || ending_signals_ != signals_before; });
        return condition();
    }

    const Options& options_;
    const Variables variables_;
    JobCpus cpus_;
    const std::vector<OutputFile> output_files_ = own_output_files();
    const Scratch scratch_;
    FirstKeeper keeper_process_;
    EventLoop loop_;
    SignalWatch signals_;
    Keeper keeper_;
    ServerLink server_;
    Lease lease_;
    NodeContext context_;
    std::unique_ptr<Sandbox> next_sandbox_;
    std::uint64_t sandboxes_ = 0;
    std::list<Step> steps_;
    std::optional<Script> script_;
    Call awaiting_;
    Timer sweep_;
    Timer next_sandbox_due_;
    Timer restart_limit_;
    Timer release_limit_;

    bool takes_no_more_ = false;
    bool has_run_a_step_ = false;
    bool script_runs_ = false;
    bool has_left_ = false;
    bool is_server_away_ = false;
    int ending_signals_ = 0;
    /// The answer with which the server has ended the wait for steps.
    std::optional<v1::Reply> verdict_;
    std::optional<v1::Failure> own_failure_;
    /// That of the last step of `rdv run`, or of a held group's script.
    std::optional<v1::Failure> last_failure_;
};

} // namespace

int run(const Options& options) {
    auto variables = parse_variables(environ);
    try {
        check_before_the_wait(options, variables);
    } catch (const CannotStart& error) {
        tell_user(error.what());
        return exit_status_of(error.failure());
    }
    divide_schedulers_threads(options, variables);
    return Node(options, std::move(variables)).run();
}

} // namespace rdv::launch
