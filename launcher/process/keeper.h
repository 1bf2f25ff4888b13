// The launcher's handle on its keeper (keeper_process.h), through which it starts and signals ranks.
#pragma once

#include <sys/types.h>

#include "launcher/process/keeper_process.h"
#include "launcher/process/rank_environment.h"

namespace rdv::launch {

class Keeper {
public:
    /// More could fill the pipe of reports while the launcher still sends orders.
    static constexpr std::uint32_t most_ranks = 2048;

    /// Forks: the process must not have threads yet. `temporary_paths` need not exist so far.
    Keeper(const std::vector<std::string>& command, std::vector<std::filesystem::path> temporary_paths);
    Keeper(const Keeper&) = delete;
    Keeper& operator=(const Keeper&) = delete;
    /// Returns when all processes and temporary paths are gone.
    ~Keeper();

    /// The stream of KeeperReports, which ends when the keeper does. For one caller.
    [[nodiscard]] Descriptor take_reports() { return std::move(reports_); }

    void start(Rank local_rank, const std::string& path, const Variables& variables, bool reads_stdin,
               const RankDescriptors& descriptors);
    /// Reaches the rank's process group, unless the rank has exited.
    void signal(Rank local_rank, int signal);
    void remove_at_end(const std::filesystem::path& path);
    /// Has the keeper end what is left, and exit.
    void dismiss() { orders_.reset(); }

private:
    std::vector<std::filesystem::path> temporary_paths_;
    Descriptor orders_;
    Descriptor reports_;
    pid_t pid_ = 0;
};

} // namespace rdv::launch
