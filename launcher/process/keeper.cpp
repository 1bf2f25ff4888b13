#include "launcher/process/keeper.h"

#include <csignal>

#include "launcher/process/program.h"
#include "support/descriptors.h"
#include "support/spawn.h"

namespace rdv::launch {

Keeper::Keeper(const std::vector<std::string>& command, std::vector<std::filesystem::path> temporary_paths)
    : temporary_paths_(std::move(temporary_paths)) {
    auto orders = make_socket_pair();
    auto reports = make_pipe();
    // If it were inherited as ignored, no exit status could be collected.
    (void)std::signal(SIGCHLD, SIG_DFL);
    pid_ = ::fork();
    if (pid_ < 0) {
        throw_errno("cannot start the process that keeps the ranks");
    }
    if (pid_ == 0) {
        orders[0].reset();
        reports.reader.reset();
        run_keeper(std::move(orders[1]), std::move(reports.writer), command, temporary_paths_);
    }
    orders_ = std::move(orders[0]);
    reports_ = std::move(reports.reader);
}

Keeper::~Keeper() {
    dismiss();
    await_exit(pid_);
    // The keeper has done this, unless it was killed.
    remove_paths(temporary_paths_);
}

void Keeper::start(Rank local_rank, const std::string& path, const Variables& variables, bool reads_stdin,
                   const RankDescriptors& descriptors) {
    std::string payload = path + '\0';
    for (const auto& entry : assignments(variables)) {
        payload += entry + '\0';
    }
    if (!send_order(orders_.get(), {KeeperOrder::Kind::start, local_rank, reads_stdin ? 1 : 0}, payload,
                    &descriptors)) {
        throw_errno("cannot reach the process that keeps the ranks");
    }
}

void Keeper::remove_at_end(const std::filesystem::path& path) {
    temporary_paths_.push_back(path);
    send_order(orders_.get(), {KeeperOrder::Kind::remove_at_end}, path);
}

void Keeper::signal(Rank local_rank, int signal) {
    send_order(orders_.get(), {KeeperOrder::Kind::signal, local_rank, signal});
}

} // namespace rdv::launch
