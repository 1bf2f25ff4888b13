// A process's part in a running group: it hears of a death, and it says goodbye.
#pragma once

#include "client-lib/src/options.h"

namespace rdv::client {

/// SIGTERM to this process, and SIGKILL a little later.
void end_process();

/// Says that this process's job is in a group.
void expect_news_of_deaths();
/// For a process that MPI is about to end over a lost peer: gives its job a few seconds to say who died.
void await_news_of_a_death();

class Membership {
public:
    /// Starts to listen for the group's failure. `speaker` is the process that joined for its job.
    Membership(std::shared_ptr<AgentClient> agent, GroupId group, DeathPolicy policy, bool speaker = true);

    [[nodiscard]] AgentClient& agent() const { return *agent_; }

    /// Throws RDV_GROUP_FAILED if that is known.
    void check() const;
    /// The same after an error that may be only the echo of a death: the news gets a few seconds to come.
    void check_after_sign_of_death() const;

    /// From now on late_jobs() follows the server.
    void follow_late_jobs();
    [[nodiscard]] std::uint32_t late_jobs() const;
    Seat admit_late_jobs(const Waiting& waiting);

    /// A `failure` fails the group. Waits briefly for the server: the agent delivers it in any case.
    void leave(std::string_view failure = {});

private:
    struct News;

    static void await_late_jobs(AgentClient& agent, GroupId group, const std::shared_ptr<News>& news);

    std::shared_ptr<AgentClient> agent_;
    GroupId group_;
    bool speaker_;
    std::shared_ptr<News> news_;
    CallId end_call_ = 0;
};

} // namespace rdv::client
