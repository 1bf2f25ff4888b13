// Keeps one stream to the server open: reads the URI, dials, shows the secret, sends heartbeats,
// and starts over when the stream breaks or goes silent. It knows nothing of calls.
#pragma once

#include <deque>

#include "transport/autostart.h"
#include "transport/dial.h"

namespace rdv {

class Connection {
public:
    struct Handlers {
        /// A new stream is open. Nothing that was queued before is sent on it.
        Action opened;
        Action broke;
        std::function<void(v1::Reply&)> replied;
        /// Trying again is no use until something changes. connect() starts over.
        std::function<void(v1::Error::Code, const std::string&)> refused;
        std::function<void(const std::string&)> notice;
        /// Whether what is waiting is worth starting a server for, where RDV_AUTOSTART allows it.
        std::function<bool()> needs_server;
        /// Whether a client has gone whose lease is still open. A roll call has to wait for that.
        std::function<bool()> has_lost_client;
    };

    Connection(Transport& transport, std::string uri, Handlers handlers);

    /// Does nothing if it is connected or trying to be.
    void connect();
    [[nodiscard]] bool is_open() const { return wire_ != nullptr; }

    /// It is not open, and at least one attempt to open it has come to nothing.
    [[nodiscard]] bool is_away() const { return !wire_ && failed_searches_ > 0; }

    /// These are dropped unless it is open.
    void send(const v1::Request& request);
    /// Goes out with the next message.
    void settle(std::uint64_t lease, std::uint64_t id);
    /// Answers the server's roll call, if one is open and no client is lost.
    void answer_roll_call();

    /// What keeps calls from being answered just now, as in "waiting for ..."; empty if nothing does.
    [[nodiscard]] const std::string& obstacle() const { return obstacle_; }
    /// The same as a sentence, once it has lasted long enough to tell the user.
    [[nodiscard]] const std::string& standing_notice() const { return standing_notice_; }
    [[nodiscard]] const std::string& server_address() const { return server_address_; }
    /// Greeting.protocol of the server that it is open to.
    [[nodiscard]] std::uint32_t server_protocol() const { return server_protocol_; }

private:
    using Clock = std::chrono::steady_clock;
    struct Outgoing {
        v1::Upstream message;
        std::size_t bytes = 0;
    };

    void search();
    /// Nothing if the file has none yet. Throws if it never will.
    [[nodiscard]] std::optional<Uri> read_uri();
    void dial(const Uri& uri);
    void search_failed(const std::string& obstacle, bool worth_telling_now);
    void stop_searching();
    void attach(Dial::Result found, const Uri& uri);
    void receive(const std::string& bytes);
    void ended(const Ending& ending);
    void give_up(v1::Error::Code code, const std::string& message);
    void beat();
    v1::Upstream& next_message(std::size_t bytes);
    void flush();
    void send_next();

    Transport& transport_;
    std::string uri_text_;
    Handlers handlers_;
    std::string uri_path_;
    std::unique_ptr<Autostart> autostart_;

    std::optional<Clock::time_point> searching_since_;
    unsigned failed_searches_ = 0;
    /// Oldest first. Earlier searches' dials stay: a server that is flooded with callers answers only those.
    std::deque<std::unique_ptr<Dial>> dials_;
    Timer search_timer_;
    std::string obstacle_;
    std::string standing_notice_;
    Clock::time_point told_at_;
    std::string last_server_notice_;

    std::unique_ptr<Wire> wire_;
    std::string identity_;
    std::string retired_identity_;
    std::string server_address_;
    std::uint32_t server_protocol_ = 0;
    std::deque<Outgoing> outgoing_;
    std::vector<std::pair<std::uint64_t, std::uint64_t>> settled_;
    std::uint64_t open_roll_call_ = 0;
    Timer flush_timer_;
    std::chrono::milliseconds heartbeat_{5000};
    unsigned unanswered_beats_ = 0;
    Timer heartbeat_timer_;
};

} // namespace rdv
