// The life of a launcher: it waits for a seat, serves steps, and leaves. It decides when the job has nothing more to
// do, and with which status it exits. It takes what has happened and returns what is to be done; it sees no process,
// no clock and no server.
#pragma once

#include "launcher/options.h"
#include "launcher/step/step_life.h"

namespace rdv::launch {

class NodeLife {
public:
    enum class Order {
        /// End what remote shells have left running.
        end_daemons,
        /// Make the sandbox for the next step, unless there is one.
        prepare_sandbox,
        hurry_steps,
        /// The group has failed, so end the steps.
        end_all
    };
    enum class Alarm { next_sandbox, restart, release, last_steps, leaving };
    /// Replaces an earlier one of its kind. Answer with ring.
    struct SetAlarm {
        Alarm alarm;
        std::chrono::milliseconds delay;
    };
    /// For the server. The reply to AwaitStep goes to awaited, that to LeaveGroup to left, and any other to was_heard.
    struct Send {
        v1::Request request;
    };
    /// Answer with steps_done, or with step_not_started.
    struct StartStep {
        v1::Assignment assignment;
    };
    struct Forward {
        int signal;
        /// Only the script's own process gets it, if this job has that. Otherwise all steps do.
        bool is_for_script = false;
    };
    struct FailSteps {
        v1::Failure failure;
    };
    struct Tell {
        std::string text;
    };
    using Effect = std::variant<Order, SetAlarm, Send, StartStep, Forward, Reprieve, FailSteps, Tell>;

    /// `options` must outlive it.
    NodeLife(std::string host, const Options& options) : host_(std::move(host)), options_(options) {}

    /// What is to be done since the last call.
    [[nodiscard]] std::vector<Effect> take_effects() { return std::exchange(effects_, {}); }

    // What the server says.
    void joined(const v1::Reply& reply);
    void awaited(const v1::Reply& reply);
    void was_heard();
    void left();

    // What happens on this host.
    void steps_done(const std::vector<StepOutcome>& outcomes);
    void step_not_started(const v1::Failure& failure);
    /// The other two come with the first signal that tells the job to end. `notice` is as in ReportMember.
    void signalled(int signal, const Reprieve& reprieve = {}, const std::string& notice = "");
    /// No server has answered for so long. `trouble` completes "waiting for ...".
    void server_lost(std::chrono::milliseconds length, const std::string& trouble);
    /// This job cannot go on, whatever the group does.
    void give_up(const v1::Failure& failure);
    void ring(Alarm alarm);

    /// Nothing until the launcher is to exit.
    [[nodiscard]] std::optional<int> exit_status() const { return exit_status_; }

private:
    enum class Phase { joining, serving, awaiting_group_end, leaving, over };

    [[nodiscard]] bool outlasts_steps() const;
    [[nodiscard]] bool is_surplus(const v1::Error& refusal) const;
    void await_step(const v1::Assignment& last);
    void start_step(const v1::Assignment& assignment);
    void note_outcome(const StepOutcome& outcome);
    void await_release();
    void await_restart(const v1::Failure& failure);
    void note_own_failure(const v1::Failure& failure);
    void advance();
    void stop_waiting();
    void leave();
    void exit_with(int status, std::string reason);

    std::string host_;
    const Options& options_;
    std::vector<Effect> effects_;
    Phase phase_ = Phase::joining;
    std::uint64_t group_id_ = 0;
    std::size_t open_steps_ = 0;
    /// The attempt that the last step has belonged to.
    std::uint32_t restarts_ = 0;
    /// How long a job that has been told to end still takes the steps of its group's script.
    std::chrono::milliseconds grace_{};
    /// Alarm::restart or Alarm::release, while the job waits between steps for that.
    std::optional<Alarm> idle_alarm_;
    bool sandbox_is_due_ = false;
    /// Other ranks ran on this machine when the last step began.
    bool shares_machine_ = false;
    bool takes_steps_ = true;
    /// Its ranks have run, or it has none. From then on the job can leave without failing the group.
    bool has_done_its_part_ = false;
    bool was_warned_ = false;
    bool is_last_attempt_ = false;
    bool was_told_to_end_ = false;
    bool server_is_away_ = false;
    /// The answer with which the server has ended the wait for steps.
    std::optional<v1::Reply> group_end_;
    /// Why the job gave up.
    std::optional<v1::Failure> own_failure_;
    /// The failure of the last step of `rdv run`, or of a held group's script.
    std::optional<v1::Failure> last_failure_;
    /// The one of those two with which the job leaves.
    std::optional<v1::Failure> cause_;
    std::optional<int> exit_status_;
};

} // namespace rdv::launch
