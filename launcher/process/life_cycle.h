// The life of one part's ranks, from their start until they are gone: which failure counts, who gets which signal,
// and when. It takes what has happened and returns what is to be done; it sees no process, no clock and no server.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "launcher/placement/layout.h"
#include "rdv/v1/rdv.pb.h"

namespace rdv::launch {
namespace life {

// `rank` counts within the part.
struct Signal {
    Rank rank;
    int signal;
};
/// An orphan is a process that a rank has left behind, as a wrapper that dies leaves its program.
struct SignalOrphans {
    int signal;
};
/// Pass the signal on to the orphans that it has not reached. Answer with LifeCycle::orphans_gone.
struct AwaitOrphans {
    int signal;
};
struct Tell {
    std::string text;
};
/// All ranks run.
struct Started {
    std::vector<int> pids;
};
/// The parent of these spawned ranks can go on. Comes once at most.
struct Ready {};
struct Exiting {};
/// Comes once at most.
struct Failed {
    v1::Failure failure;
};
/// The step may go on without the failure's rank, or without all of this part's if it names none.
struct Lost {
    v1::Failure failure;
};
enum class Alarm {
    /// MPI aborts a rank whose peer has died. The peer's launcher gets a moment to report the real cause.
    abort,
    /// The time between SIGTERM and SIGKILL.
    grace
};
/// Answer with LifeCycle::ring.
struct SetAlarm {
    Alarm alarm;
};
/// Kill whatever is left. Answer with LifeCycle::keeper_ended.
struct ShutDown {};
/// Nothing is left. Comes once, and last.
struct Gone {};

using Effect = std::variant<Signal, SignalOrphans, AwaitOrphans, Tell, Started, Ready, Exiting, Failed, Lost, SetAlarm,
                            ShutDown, Gone>;
using Effects = std::vector<Effect>;

} // namespace life

/// The text as Failure.detail takes it: printable, and cut to the limit.
[[nodiscard]] std::string as_detail(std::string_view text);
/// "WHAT on HOST: CAUSE".
[[nodiscard]] v1::Failure launcher_failure(const std::string& host, std::string_view cause,
                                           std::string_view what = "the launcher failed");
[[nodiscard]] v1::Failure interruption(const std::string& host, int signal);

class LifeCycle {
public:
    LifeCycle(std::string host, Rank first_rank, std::uint32_t ranks);

    /// What is to be done since the last call.
    [[nodiscard]] life::Effects take_effects() { return std::exchange(effects_, {}); }

    /// For spawned ranks, before they start. They are ready when all have started, or have called MPI_Init if they
    /// must.
    void spawned(bool must_use_mpi) { awaited_ = must_use_mpi ? Awaited::mpi : Awaited::start; }

    /// From now on an exit with an error is only noted as the late failure, unless MPI is in use.
    void outlive_exits() { outlives_exits_ = true; }
    /// From now on a rank that dies without MPI_Abort or MPI_Finalize is only lost.
    void survive_losses() { survives_losses_ = true; }
    /// The one process is a script, whose trap for any ending signal is not to be cut short by SIGTERM.
    void be_script() { is_script_ = true; }

    // What the keeper is asked, and says.
    void starting(Rank rank, std::string program);
    void started(Rank rank, int pid);
    void not_started(Rank rank, int error);
    void exited(Rank rank, int wait_status);
    /// `exited` of them have acted on a signal, and exited by themselves.
    void orphans_gone(int exited);
    void keeper_ended();

    // What the MPI libraries say.
    void initialized(Rank rank);
    void finalized(Rank rank);
    void aborted(Rank rank, int status, std::string_view message);
    void refused(Rank rank, std::string_view what);
    void misbehaved(Rank rank, std::string_view what);

    /// The step has failed here. Only the first failure counts.
    void fail(v1::Failure failure);
    /// The step has failed elsewhere.
    void end();
    /// Passes on a signal that the job has got. SIGTERM starts the grace, and a second SIGINT cuts it short.
    void forward(int signal);
    /// Passes on the warning of the deadline. The ranks have until then to save, and no grace runs.
    void warn(int signal);
    void ring(life::Alarm alarm);

    [[nodiscard]] bool is_ending() const { return ending_; }
    [[nodiscard]] const std::optional<v1::Failure>& late_failure() const { return late_failure_; }
    [[nodiscard]] bool has_used_mpi() const;
    [[nodiscard]] bool survives_losses() const { return survives_losses_; }
    /// No rank has crashed, failed or been killed, so none was in the middle of writing.
    [[nodiscard]] bool has_ended_in_order() const;
    /// 0 until it has started.
    [[nodiscard]] int pid_of(Rank rank) const { return processes_.at(rank).pid; }
    [[nodiscard]] bool has_exited(Rank rank) const { return processes_.at(rank).run == Run::exited; }

private:
    enum class Run { unstarted, running, exited };
    enum class Mpi { unused, initialized, finalized };
    enum class Awaited { nothing, start, mpi };
    struct Process {
        std::string program;
        int pid = 0;
        Run run = Run::unstarted;
        Mpi mpi = Mpi::unused;
        std::optional<int> abort_status;
        std::optional<int> wait_status;
        /// It had been told to end, or warned, when it exited.
        bool was_told = false;
        bool is_lost = false;
    };

    [[nodiscard]] v1::Failure failure_of(Rank rank, v1::Failure::Kind kind, int status = 0) const;
    [[nodiscard]] bool any(Run run) const;
    void signal_running(Rank rank, int signal);
    void signal_all(int signal);
    void judge_exit(Rank rank);
    void died(Rank rank, v1::Failure failure);
    void check_that_all_use_mpi();
    void note_ready(Awaited reached);
    void shut_down_if_over();
    void note_exiting();
    void start_grace();
    void shut_down();

    std::string host_;
    Rank first_rank_;
    std::vector<Process> processes_;
    life::Effects effects_;
    std::size_t started_ = 0;
    /// What a parent still waits for.
    Awaited awaited_ = Awaited::nothing;
    std::optional<Rank> first_abort_;
    /// The ranks whose exits are judged once the orphans have gone.
    std::vector<Rank> unjudged_;
    /// The last signal that has told the ranks to end, or warned them.
    int told_by_ = 0;
    int warned_by_ = 0;
    int exited_orphans_ = 0;
    std::optional<v1::Failure> late_failure_;
    bool outlives_exits_ = false;
    bool survives_losses_ = false;
    bool is_script_ = false;
    bool awaits_orphans_ = false;
    bool has_sent_sigterm_ = false;
    bool ending_ = false;
    bool exiting_ = false;
    bool interrupted_ = false;
    bool in_grace_ = false;
    bool is_shut_down_ = false;
};

} // namespace rdv::launch
