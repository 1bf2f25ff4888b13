// Keeps one stream to the server open: reads the URI, dials, shows the secret, sends heartbeats,
// and starts over when the stream breaks or goes silent. It knows nothing of calls.
#pragma once

#include <deque>

#include "support/worker.h"
#include "transport/autostart.h"
#include "transport/connection.h"
#include "transport/dial.h"
#include "transport/uri_file.h"

namespace rdv {

class ServerConnection : public Connection {
public:
    /// `has_lost_client` says whether a client has died whose lease is still open. A roll call is answered only once
    /// that lease has been closed.
    ServerConnection(Transport& transport, std::string uri, Handlers handlers,
                     std::function<void(const std::string&)> notice, std::function<bool()> has_lost_client);

    void connect() override;
    [[nodiscard]] bool is_open() const override { return wire_ != nullptr; }
    [[nodiscard]] bool is_away() const override { return !wire_ && failed_searches_ > 0; }
    void send(const v1::Request& request) override;
    void settle(std::uint64_t lease, std::uint64_t id) override;
    void answer_roll_call() override;
    [[nodiscard]] std::chrono::milliseconds now() const override;
    [[nodiscard]] Alarm after(std::chrono::milliseconds delay, Action action) override;

protected:
    virtual void dial(const Uri& uri);
    void stop_searching();

    Transport& transport_;
    Handlers handlers_;
    std::function<void(const std::string&)> notice_;
    /// Empty if the URI was given itself.
    std::string uri_path_;

private:
    using Clock = std::chrono::steady_clock;
    struct Outgoing {
        v1::Upstream message;
        std::size_t bytes = 0;
    };

    void search();
    void search_with(const UriFile::Reading& reading);
    /// Returns whether a server may come of it.
    bool try_to_start_server();
    void search_failed(const std::string& waiting_for, bool worth_telling_now);
    void autostart_failed(const std::string& cause, bool is_hopeless);
    void attach(Dial::Result found, const Uri& uri);
    void receive(const std::string& bytes);
    void ended(const Ending& ending);
    void give_up(v1::Error::Code code, const std::string& message);
    void send_heartbeat();
    v1::Upstream& next_message(std::size_t bytes);
    void flush();
    void send_next();

    std::function<bool()> has_lost_client_;
    Worker uri_reader_;
    UriFile& uri_file_;
    std::unique_ptr<Autostart> autostart_;
    std::string last_autostart_failure_;

    std::optional<Clock::time_point> searching_since_;
    unsigned failed_searches_ = 0;
    std::unique_ptr<Dial> dial_;
    Timer search_timer_;
    Clock::time_point last_notice_at_;
    std::string last_server_notice_;

    std::unique_ptr<Wire> wire_;
    std::string identity_;
    std::string retired_identity_;
    std::deque<Outgoing> outgoing_;
    std::vector<std::pair<std::uint64_t, std::uint64_t>> settled_;
    std::uint64_t open_roll_call_ = 0;
    Timer flush_timer_;
    /// The time between heartbeats. After one that the server has answered, the extension is added.
    std::chrono::milliseconds heartbeat_{5000};
    std::chrono::milliseconds extension_{};
    unsigned missed_heartbeats_ = 0;
    Timer heartbeat_timer_;
};

} // namespace rdv
