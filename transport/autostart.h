// Starts an rdv-server for a URI file whose server does not answer. Many agents may do so at once:
// the servers elect one among themselves, and the others exit.
#pragma once

#include "support/event_loop.h"

namespace rdv {

class Autostart {
public:
    /// RDV_AUTOSTART.
    [[nodiscard]] static bool is_enabled();

    /// The exit status of an autostarted server after which trying again is no use. So is that of a usage error.
    static constexpr int hopeless_status = 3;
    using OnFailure = std::function<void(const std::string& cause, bool is_hopeless)>;

    Autostart(EventLoop& loop, std::string uri_path, OnFailure on_failure);

    /// Does nothing while the last attempt is under way, or has only just ended.
    void try_to_start();

private:
    void start_server();
    void end_attempt(int status, const std::string& cause);

    EventLoop& loop_;
    std::string uri_path_;
    OnFailure on_failure_;
    /// Open while an attempt is under way.
    std::unique_ptr<Channel> server_stderr_;
    Timer pause_;
};

} // namespace rdv
