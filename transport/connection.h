// All that a Link needs of the world: a stream to the server that comes and goes, and a clock.
// ServerConnection is the real one, and the simulation has its own.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "rdv/v1/rdv.pb.h"

namespace rdv {

class Connection {
public:
    struct Handlers {
        /// A new stream is open. Nothing that was queued before is sent on it.
        std::function<void()> opened;
        std::function<void()> broke;
        std::function<void(v1::Reply&)> replied;
        /// Trying again is no use until something changes. connect() starts over.
        std::function<void(v1::Error::Code, const std::string&)> refused;
        /// Whether what is waiting is worth starting a server for, where RDV_AUTOSTART allows it.
        std::function<bool()> needs_server;
        /// Whether a client is in a running group, which no trouble with starting a server may end.
        std::function<bool()> is_running;
    };
    /// Dropping it cancels it.
    using Alarm = std::shared_ptr<void>;

    virtual ~Connection() = default;

    /// Does nothing if it is connected or trying to be.
    virtual void connect() = 0;
    [[nodiscard]] virtual bool is_open() const = 0;
    /// It is not open, and at least one attempt to open it has come to nothing.
    [[nodiscard]] virtual bool is_away() const = 0;

    /// These are dropped unless it is open.
    virtual void send(const v1::Request& request) = 0;
    /// Goes out with the next message.
    virtual void settle(std::uint64_t lease, std::uint64_t id) = 0;
    /// Answers the server's roll call, if one is open and no client is lost.
    virtual void answer_roll_call() = 0;

    /// What keeps calls from being answered just now, as in "waiting for ..."; empty if nothing does.
    [[nodiscard]] const std::string& obstacle() const { return obstacle_; }
    /// The same as a sentence, once it has lasted long enough to tell the user.
    [[nodiscard]] const std::string& standing_notice() const { return standing_notice_; }
    [[nodiscard]] const std::string& server_address() const { return server_address_; }

    /// Since any fixed point.
    [[nodiscard]] virtual std::chrono::milliseconds now() const = 0;
    /// `action` never runs from within this call, and may drop its own alarm.
    [[nodiscard]] virtual Alarm after(std::chrono::milliseconds delay, std::function<void()> action) = 0;

protected:
    std::string obstacle_;
    std::string standing_notice_;
    std::string server_address_;
};

} // namespace rdv
