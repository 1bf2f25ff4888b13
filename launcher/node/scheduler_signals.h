// How the job's scheduler tells it to end. The rest of the launcher knows only SIGTERM for that.
#pragma once

#include "batch/job_output.h"
#include "batch/scheduler.h"
#include "launcher/options.h"
#include "launcher/process/program.h"
#include "launcher/process/signals.h"
#include "support/descriptors.h"
#include "support/worker.h"

namespace rdv::launch {

/// What is known about the end of a job at the moment when it is told of it.
struct Summons {
    Reprieve reprieve;
    bool is_preemption = false;
    /// As in ReportMember.
    std::string notice;
};

/// The signals that the ranks are to start with ignored, since the scheduler sends them to every process ahead of
/// SIGTERM. A shell cannot trap such a signal, so those that the program or --warn names are left out.
[[nodiscard]] std::vector<int> signals_to_ignore(const Options& options, const Variables& variables);

class SchedulerSignals {
public:
    /// `on_sigterm` runs when the scheduler has sent that signal to the job's steps, and so not to this process.
    SchedulerSignals(EventLoop& loop, Action on_sigterm);
    SchedulerSignals(const SchedulerSignals&) = delete;
    SchedulerSignals& operator=(const SchedulerSignals&) = delete;
    ~SchedulerSignals();

    [[nodiscard]] const std::vector<OutputFile>& output_files() const { return output_files_; }
    /// Whether the scheduler tells the job to end with this signal. `time_left` is by the limit that the job began
    /// with.
    [[nodiscard]] static bool is_summons(int signal, batch::TimeLimit time_left);
    /// For such a signal. It holds up the loop for a moment at most.
    [[nodiscard]] Summons summons_by(int signal, bool is_for_steps);

    /// For a job that ends itself ahead of its limit.
    [[nodiscard]] static Summons early_summons();

private:
    void start_sentinel(const batch::Command& command);

    EventLoop& loop_;
    Action on_sigterm_;
    const std::vector<OutputFile> output_files_ = own_output_files();
    /// As the job began. Nothing if it cannot be preempted.
    std::optional<batch::Preemption> preemption_;
    Worker worker_;
    pid_t sentinel_ = 0;
    Descriptor sentinel_socket_;
    std::optional<Channel> sentinel_output_;
};

} // namespace rdv::launch
