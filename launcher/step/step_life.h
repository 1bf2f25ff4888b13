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
#include "rdv/v1/rdv.pb.h"

namespace rdv::launch {

/// How a part has ended, as far as its node cares.
struct StepOutcome {
    bool is_spawned = false;
    /// A spawned step that fails before it is ready is only an error at its parent.
    bool was_ready = false;
    /// The step's first failure as the server has it, else this part's own.
    std::optional<v1::Failure> failure;
};

class StepLife {
public:
    enum class Order {
        /// The step has failed elsewhere.
        end_ranks,
        /// Warn if the program links an MPI, and no rank has reached the launcher.
        check_for_singletons,
        /// Send the captured lines without pauses.
        hurry_capture,
        /// Answer with output_drained.
        drain_output,
        /// Answer with collected.
        collect,
        /// Wait until `rdv mpiexec`, if it has ordered the step, has all the output. Answer with delivered.
        deliver_output,
        /// Answer with capture_delivered.
        deliver_capture
    };
    enum class Alarm { last_lines, run_limit, singletons, delivery };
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
    };
    /// Have the ranks' life cycle fail. It answers with failed, unless the ranks are being ended already.
    struct FailRanks {
        v1::Failure failure;
    };
    /// For the server. The report that has `done` comes once, and is the end of the part.
    struct Report {
        v1::ReportStep news;
    };
    using Effect = std::variant<Order, SetAlarm, Follow, SignalRanks, FailRanks, Report>;

    StepLife(std::string host, const wire::StepOptions& options, bool is_spawned);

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
    /// `error` is the errno with which output was lost, or 0.
    void output_drained(int error);
    void collected();
    void delivered();
    void capture_delivered();
    void ring(Alarm alarm);

    /// Whether ranks that start now are to wait for SIGCONT.
    [[nodiscard]] bool starts_stopped() const { return starts_stopped_; }
    [[nodiscard]] bool is_done() const { return phase_ == Phase::done; }
    [[nodiscard]] const StepOutcome& outcome() const { return outcome_; }

private:
    enum class Phase { starting, running, draining, collecting, delivering, done };

    void start_clocks();
    void fail_ranks(v1::Failure failure);
    void check_for_singletons();
    void report_failure();
    void deliver();
    void finish();

    std::string host_;
    std::chrono::milliseconds run_limit_;
    bool wants_capture_;
    bool starts_stopped_;
    std::vector<Effect> effects_;
    Phase phase_ = Phase::starting;
    StepOutcome outcome_;
    /// This part's failure, while its report waits for the captured lines.
    std::optional<v1::Failure> unreported_failure_;
    std::uint64_t signals_seen_ = 0;
    int ending_signal_ = 0;
    bool captures_ = false;
    bool collects_ = false;
    bool is_ending_ = false;
    bool in_a_hurry_ = false;
    bool singleton_check_is_due_ = false;
};

} // namespace rdv::launch
