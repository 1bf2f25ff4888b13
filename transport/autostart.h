// Starts an rdv-server for a URI file whose server does not answer. Many processes may do so at once:
// the servers elect one among themselves, and the others exit.
#pragma once

#include "support/subprocess_watch.h"

namespace rdv {

class Autostart {
public:
    enum class Purpose {
        /// RDV_AUTOSTART asks for one.
        job,
        /// `rdv submit` needs one that waits a good while for its jobs.
        submission,
        /// Any command brings back a server that rdv itself has started. It starts none in the place of another.
        revival,
    };

    /// These two are about RDV_AUTOSTART. If that is not set, neither holds.
    [[nodiscard]] static bool is_enabled();
    [[nodiscard]] static bool is_forbidden();
    /// False if a revival is sure to start nothing.
    [[nodiscard]] static bool may_revive(const std::string& uri_path);
    [[nodiscard]] static SubprocessPlan plan_for(const std::string& uri_path, Purpose purpose);

    /// The exit status of an autostarted server after which trying again is no use. So is that of a usage error.
    static constexpr int hopeless_status = 3;
    /// The exit status of a revival that has found the last server to be its owner's. That is no failure.
    static constexpr int not_revivable_status = 4;
    using OnFailure = std::function<void(const std::string& cause, bool is_hopeless)>;

    /// `on_success` runs when a server has started, or has found another.
    Autostart(EventLoop& loop, std::string uri_path, Action on_success, OnFailure on_failure);

    /// Does nothing while the last attempt is under way, or has only just ended. Returns whether a server may come.
    bool try_to_start(Purpose purpose);

private:
    void end_attempt(int status, const std::string& cause);

    EventLoop& loop_;
    std::string uri_path_;
    Action on_success_;
    OnFailure on_failure_;
    std::optional<SubprocessWatch> attempt_;
    Timer pause_;
    bool cannot_revive_ = false;
};

} // namespace rdv
