// The processes of one job: starts them through the keeper, follows their state, and ends them.
// A rank that fails fails the group. Ranks are counted within the job.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/group.h"
#include "launcher/process/keeper.h"
#include "support/event_loop.h"

namespace rdv::launch {

class Ranks {
public:
    /// `program` is the name to show.
    Ranks(EventLoop& loop, Keeper& keeper, Group& group, std::string program);

    void start(Rank rank, const std::string& path, const Variables& variables, const RankDescriptors& descriptors);
    void signal_all(int signal);
    /// Asks first, and kills a moment later.
    void end_all();

    /// No rank runs, and the keeper has ended what they left behind.
    [[nodiscard]] bool gone() const { return keeper_gone_; }
    /// Runs just before an exit is judged, so that what the rank said last is taken into account.
    void before_exit(std::function<void(Rank)> action) { before_exit_ = std::move(action); }

    // What the MPI libraries say.
    void initialized(Rank rank);
    void finalized(Rank rank);
    void aborted(Rank rank, int status, std::string_view message);
    void refused(Rank rank, std::string_view what);
    void fail(Rank rank, std::string_view what);

private:
    enum class Mpi { unused, initialized, finalized };
    struct Process {
        pid_t pid = 0;
        bool exited = false;
        Mpi mpi = Mpi::unused;
        std::optional<int> abort_status;
    };

    void read_reports(std::string_view bytes);
    void handle(const KeeperReport& report);
    void judge_exit(Rank rank, int wait_status);
    void check_that_all_use_mpi();
    void handle_keeper_end();
    [[nodiscard]] std::string blamed(Rank rank, std::string_view what) const;

    Keeper& keeper_;
    Group& group_;
    std::string program_;
    std::vector<Process> processes_;
    std::function<void(Rank)> before_exit_;
    Channel reports_;
    std::string unread_;
    Timer abort_timer_;
    Timer kill_timer_;
    std::size_t started_ = 0;
    std::size_t running_ = 0;
    bool keeper_gone_ = false;
};

} // namespace rdv::launch
