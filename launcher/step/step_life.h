// The life of one part of a step, around that of its ranks: it runs, drains their output, collects files, delivers,
// and is done. This is where a part's end is judged. It takes what has happened and returns what is to be done; it
// sees no process, no clock and no server.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "launch.pb.h"
#include "launcher/process/signals.h"
#include "rdv/v1/rdv.pb.h"

namespace rdv::launch {

/// How a part has ended, as far as its node cares.
struct StepOutcome {
    bool is_spawned = false;
    v1::StepKind kind = v1::RANKS;
    /// A spawned step that fails before it is ready is only an error at its parent.
    bool was_ready = false;
    /// Only the server knows whether the failure of such a spawned step is that of the run.
    bool may_fail_alone = false;
    /// It cannot have succeeded then, but the server says so only when all its parts are done.
    bool was_warned = false;
    /// The step's first failure as the server has it, else this part's own.
    std::optional<v1::Failure> failure;
};

class StepLife {
public:
    enum class Order {
        /// The step has failed elsewhere.
        end_ranks,
        /// Watch for an MPI that does not reach the launcher.
        watch_for_singletons,
        /// Fail the ranks if that has happened. Answer with singletons_checked.
        check_for_singletons,
        /// Send the captured lines without pauses.
        hurry_capture,
        /// Answer with output_drained.
        drain_output,
        /// Answer with collected.
        collect,
        /// The step has failed, so the collector is not to wait long for a silent host.
        hurry_collecting,
        /// Wait until `rdv mpiexec`, if it has ordered the step, has all the output. Answer with delivered.
        deliver_output,
        /// Answer with capture_delivered.
        deliver_capture
    };
    enum class Alarm { last_lines, run_limit, delivery };
    /// Replaces an earlier one of its kind. Answer with ring.
    struct SetAlarm {
        Alarm alarm;
        std::chrono::milliseconds delay;
    };
    /// Ask the server for the step's next status. Answer with status_changed.
    struct Follow {
        std::uint64_t known_revision;
    };
    struct SignalRanks {
        int signal;
        bool is_warning = false;
    };
    /// Have the ranks' life cycle fail. It answers with failed, unless the ranks are being ended already.
    struct FailRanks {
        v1::Failure failure;
    };
    /// For the server. The report that has `done` comes once, and is the end of the part.
    struct Report {
        v1::ReportStep news;
    };
    using Effect = std::variant<Order, SetAlarm, Follow, SignalRanks, FailRanks, Reprieve, Report>;

    /// `warn_signal` is that of the group's policy.
    StepLife(std::string host, const wire::StepOptions& options, bool is_spawned, int warn_signal = 0);

    /// What is to be done since the last call.
    [[nodiscard]] std::vector<Effect> take_effects() { return std::exchange(effects_, {}); }

    // What the server and the node say.
    void status_changed(const v1::StepStatus& status);
    void signalled(int signal);
    /// The group has failed.
    void end();
    /// From now on a reader that does not take the output is given only a moment.
    void hurry();

    // What the ranks, their output and their files do.
    /// `collects` is whether any part has files to collect.
    void ranks_started(bool collects);
    void failed(const v1::Failure& failure);
    void ranks_gone();
    void singletons_checked();
    /// `error` is the errno with which output was lost, or 0.
    void output_drained(int error);
    void collecting_progressed();
    void collected();
    void delivered();
    void capture_delivered();
    void ring(Alarm alarm);

    /// Whether ranks that start now are to wait for SIGCONT.
    [[nodiscard]] bool starts_stopped() const { return starts_stopped_; }
    /// The user or the scheduler has stopped the ranks.
    [[nodiscard]] bool is_suspended() const { return starts_stopped_ || is_suspended_; }
    [[nodiscard]] bool is_done() const { return phase_ == Phase::done; }
    [[nodiscard]] const StepOutcome& outcome() const { return outcome_; }

private:
    enum class Phase { starting, running, checking, draining, collecting, delivering, done };

    void start_clocks();
    void fail_ranks(v1::Failure failure);
    void collect_or_deliver();
    void note_ending();
    void report_failure();
    void deliver();
    void finish();

    std::string host_;
    std::chrono::milliseconds run_limit_;
    std::chrono::milliseconds grace_;
    int warn_signal_;
    bool wants_capture_;
    bool starts_stopped_;
    std::vector<Effect> effects_;
    Phase phase_ = Phase::starting;
    StepOutcome outcome_;
    /// This part's failure, while its report waits for the captured lines.
    std::optional<v1::Failure> unreported_failure_;
    std::uint64_t signals_seen_ = 0;
    int ending_signal_ = 0;
    bool is_suspended_ = false;
    bool captures_ = false;
    bool collects_ = false;
    bool is_ending_ = false;
    bool in_a_hurry_ = false;
    /// A second SIGINT asks for no further wait.
    unsigned interrupts_ = 0;
};

} // namespace rdv::launch
