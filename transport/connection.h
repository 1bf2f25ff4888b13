// The two things that a Link needs from outside: a stream to the server, which may break and reopen, and a clock.
// ServerConnection is the real implementation, and the simulation has its own.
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
        /// Whether the waiting calls justify starting a server, where RDV_AUTOSTART allows that.
        std::function<bool()> needs_server;
        /// Whether a client is in a running group. A failure to start a server must not end such a client.
        std::function<bool()> is_running;
    };
    /// Destroying an alarm cancels it.
    using Alarm = std::shared_ptr<void>;

    virtual ~Connection() = default;

    /// Does nothing if it is connected or trying to be.
    virtual void connect() = 0;
    [[nodiscard]] virtual bool is_open() const = 0;
    /// It is not open, and at least one attempt to open it has come to nothing.
    [[nodiscard]] virtual bool is_away() const = 0;

    /// Requests and settlements are dropped while the stream is not open.
    virtual void send(const v1::Request& request) = 0;
    /// Tells the server, with the next message, that it may forget the call's reply.
    virtual void settle(std::uint64_t lease, std::uint64_t id) = 0;
    /// Answers the server's open roll call, unless a client has died whose lease is not closed yet.
    virtual void answer_roll_call() = 0;

    /// What the calls are held up by, in words that complete "waiting for ...". Empty if nothing holds them up.
    [[nodiscard]] const std::string& waiting_for() const { return waiting_for_; }
    /// The whole sentence, once the wait has lasted long enough to tell the user about it.
    [[nodiscard]] const std::string& wait_notice() const { return wait_notice_; }
    [[nodiscard]] const std::string& server_address() const { return server_address_; }

    /// The time since an arbitrary fixed point.
    [[nodiscard]] virtual std::chrono::milliseconds now() const = 0;
    /// `action` never runs from within this call, and may drop its own alarm.
    [[nodiscard]] virtual Alarm after(std::chrono::milliseconds delay, std::function<void()> action) = 0;

protected:
    std::string waiting_for_;
    std::string wait_notice_;
    std::string server_address_;
};

} // namespace rdv
