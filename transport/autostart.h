// Starts an rdv-server for a URI file whose server does not answer. Many agents may do so at once:
// the servers elect one among themselves, and the others exit.
#pragma once

#include "support/event_loop.h"

namespace rdv {

class Autostart {
public:
    /// RDV_AUTOSTART.
    [[nodiscard]] static bool is_enabled();

    Autostart(EventLoop& loop, std::string uri_path, std::function<void(const std::string&)> notice);

    /// Does nothing while the last attempt is under way, or has only just ended.
    void try_to_start();

private:
    void start_server();
    /// `complaint` is empty after a success.
    void end_attempt(const std::string& complaint);

    EventLoop& loop_;
    std::string uri_path_;
    std::function<void(const std::string&)> notice_;
    /// Open while an attempt is under way.
    std::unique_ptr<Channel> server_stderr_;
    std::string last_complaint_;
    Timer pause_;
};

} // namespace rdv
