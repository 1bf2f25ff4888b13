// A process's membership of a running group. It learns of the group's failure, and leaves the group at the end.
#pragma once

#include "client-lib/src/options.h"

namespace rdv::client {

/// Sends SIGTERM to this process, and SIGKILL a little later.
void end_process();

/// Notes that this process's job is in a group, so that wait_for_failure_report() has something to wait for.
void expect_failure_reports();
/// Call this when MPI is about to abort over a lost peer. It waits a few seconds for the server's report, which names
/// the member that died.
void wait_for_failure_report();

class Membership {
public:
    /// Starts to listen for the group's failure. `is_root` is true in the process that joined for its job, which alone
    /// prints the failure and leaves.
    Membership(std::shared_ptr<AgentClient> agent, GroupId group, DeathPolicy policy, bool is_root = true);

    [[nodiscard]] AgentClient& agent() const { return *agent_; }

    /// Throws RDV_GROUP_FAILED if that is known.
    void check() const;
    /// Like check(), after an error that a member's death may have caused. It first waits a few seconds for the server
    /// to report one.
    void check_after_peer_error() const;

    /// From now on late_jobs() follows the server.
    void follow_late_jobs();
    [[nodiscard]] std::uint32_t late_jobs() const;
    Seat admit_late_jobs(const Waiting& waiting);

    /// A `failure` fails the group. Waits only briefly for the server, because the agent delivers the call even after
    /// this process has exited.
    void leave(std::string_view failure = {});

private:
    struct Updates;

    static void await_late_jobs(AgentClient& agent, GroupId group, const std::shared_ptr<Updates>& updates);

    std::shared_ptr<AgentClient> agent_;
    GroupId group_;
    bool is_root_;
    std::shared_ptr<Updates> updates_;
    CallId end_call_ = 0;
};

} // namespace rdv::client
