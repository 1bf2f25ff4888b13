#include "transport/server_connection.h"

#include <fmt/core.h>

#include "proto/limits.h"
#include "proto/version.h"
#include "support/text.h"

namespace rdv {
namespace {

using namespace std::chrono_literals;

constexpr unsigned most_missed_heartbeats = 3;
/// The user is not told of an outage that is shorter than this.
constexpr auto quiet_outage = 1500ms;
constexpr auto notice_interval = 5min;
constexpr auto stopped_message = "the server has been stopped";

std::chrono::milliseconds backoff(std::chrono::milliseconds first, unsigned times, std::chrono::milliseconds most) {
    return std::min(first * (1U << std::min(times, 16U)), most);
}

} // namespace

ServerConnection::ServerConnection(Transport& transport, std::string uri, Handlers handlers,
                                   std::function<void(const std::string&)> notice,
                                   std::function<bool()> has_lost_client)
    : transport_(transport), handlers_(std::move(handlers)), notice_(std::move(notice)),
      has_lost_client_(std::move(has_lost_client)), uri_reader_(transport.loop()),
      uri_file_(uri_reader_.keep<UriFile>(std::move(uri))), search_timer_(transport.loop()),
      flush_timer_(transport.loop()), heartbeat_timer_(transport.loop()) {}

std::chrono::milliseconds ServerConnection::now() const {
    return std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now().time_since_epoch());
}

Connection::Alarm ServerConnection::after(std::chrono::milliseconds delay, Action action) {
    auto timer = std::make_shared<Timer>(transport_.loop());
    timer->start(delay, std::move(action));
    return timer;
}

void ServerConnection::connect() {
    if (!wire_ && !searching_since_) {
        searching_since_ = Clock::now();
        search_timer_.start({}, [this] { search(); });
    }
}

void ServerConnection::search() {
    uri_reader_.run([&file = uri_file_] { return file.read(); },
                    [this](std::future<UriFile::Reading> reading) {
                        if (searching_since_) {
                            search_with(reading.get());
                        }
                    });
}

void ServerConnection::search_with(const UriFile::Reading& reading) {
    const auto& uri = reading.uri;
    uri_path_ = reading.path;
    if (!reading.error.empty()) {
        const auto what = uri_path_.empty() ? "the URI" : "the URI file " + in_quotes(uri_path_);
        const auto message = fmt::format("cannot use {}: {}", what, reading.error);
        // If the file has worked before, somebody is probably rewriting it, so keep waiting instead of failing the
        // jobs.
        if (identity_.empty()) {
            give_up(v1::Error::BAD_URI, message + "; RDV_URI or --uri takes the file that `rdv-server --report-uri "
                                                  "FILE` wrote, or the line in it");
        } else {
            search_failed("the server, but " + message, true);
        }
        return;
    }
    if (!retired_identity_.empty() && (!uri || uri->identity == retired_identity_)) {
        give_up(v1::Error::STOPPED, stopped_message);
    } else if (!uri) {
        search_failed(
            fmt::format("the URI file {} to {}", in_quotes(uri_path_), reading.exists ? "hold a whole URI" : "appear"),
            true);
    } else {
        if (waiting_for_.empty()) {
            waiting_for_ = "the server at " + uri->where();
        }
        dial(*uri);
    }
}

void ServerConnection::dial(const Uri& uri) {
    const auto timeout = backoff(2s, failed_searches_ / 2, 8s);
    if (dial_ && dial_->uri() == uri) {
        dial_->again(timeout);
        return;
    }
    dial_ = std::make_unique<Dial>(transport_, uri, timeout, [this, uri](Dial::Result result) {
        if (result.wire) {
            attach(std::move(result), uri);
        } else if (result.refusal && (result.is_authentic || uri.identity != identity_)) {
            // Once the real server has been seen, only it can end the wait, and not an impostor on its port.
            give_up(result.refusal->code(), result.refusal->message());
        } else {
            search_failed(fmt::format("the server{} to answer ({})",
                                      uri_path_.empty() ? "" : " in " + in_quotes(uri_path_), result.error),
                          false);
        }
    });
}

bool ServerConnection::try_to_start_server() {
    const bool is_asked_for = Autostart::is_enabled() && handlers_.needs_server();
    // A server that goes away under a client may be being restarted by its owner, so only a new client revives one.
    if (uri_path_.empty() || (!is_asked_for && !identity_.empty())) {
        return false;
    }
    if (!autostart_) {
        autostart_ = std::make_unique<Autostart>(
            transport_.loop(), uri_path_,
            [this] {
                // The dial to the old address may take seconds more to give up.
                if (searching_since_) {
                    search();
                }
            },
            [this](const std::string& cause, bool is_hopeless) { autostart_failed(cause, is_hopeless); });
    }
    return autostart_->try_to_start(is_asked_for ? Autostart::Purpose::job : Autostart::Purpose::revival);
}

void ServerConnection::search_failed(const std::string& waiting_for, bool worth_telling_now) {
    waiting_for_ = waiting_for;
    if (!last_autostart_failure_.empty()) {
        waiting_for_ += ", and could start none: " + last_autostart_failure_;
    }
    const bool starts_server = try_to_start_server();
    const bool has_lasted = searching_since_ && Clock::now() - *searching_since_ >= quiet_outage;
    const bool has_changed =
        wait_notice_ != "waiting for " + waiting_for_ && Clock::now() - last_notice_at_ >= notice_interval;
    if (wait_notice_.empty() ? (worth_telling_now && !starts_server) || has_lasted : has_changed) {
        last_notice_at_ = Clock::now();
        wait_notice_ = "waiting for " + waiting_for_;
        notice_(wait_notice_);
    }
    search_timer_.start(backoff(20ms, failed_searches_++, std::min<std::chrono::milliseconds>(1s, heartbeat_)),
                        [this] { search(); });
}

void ServerConnection::autostart_failed(const std::string& cause, bool is_hopeless) {
    if (is_hopeless && !wire_ && !handlers_.is_running()) {
        give_up(v1::Error::SYSTEM, "RDV_AUTOSTART gives up: " + cause);
    } else if (std::exchange(last_autostart_failure_, cause) != cause) {
        notice_("RDV_AUTOSTART could not start a server, and will try again: " + cause);
    }
}

void ServerConnection::stop_searching() {
    searching_since_.reset();
    failed_searches_ = 0;
    dial_.reset();
    search_timer_.cancel();
    waiting_for_.clear();
    wait_notice_.clear();
    last_autostart_failure_.clear();
}

void ServerConnection::attach(Dial::Result found, const Uri& uri) {
    const bool user_knows_of_outage = !wait_notice_.empty() && !identity_.empty();
    stop_searching();
    identity_ = uri.identity;
    retired_identity_.clear();
    server_address_ = found.address.host;
    // A silent stream is dropped only now that there is a new one. Otherwise the server could see the break, and end
    // the leases, before the client is back.
    wire_ = std::move(found.wire);
    wire_->set_handlers({.received = [this](const std::string& bytes) { receive(bytes); },
                         .sent = [this] { flush(); },
                         .ended = [this](const Ending& ending) { ended(ending); }});
    outgoing_.clear();
    settled_.clear();
    open_roll_call_ = 0;
    auto& hello = *next_message(0).mutable_hello();
    hello.set_secret(uri.secret);
    hello.set_protocol(protocol_version);
    missed_heartbeats_ = 0;
    heartbeat_timer_.start(heartbeat_, [this] { send_heartbeat(); });
    handlers_.opened();
    if (user_knows_of_outage) {
        notice_("the server is back");
    }
}

void ServerConnection::receive(const std::string& bytes) {
    v1::Downstream message;
    if (!message.ParseFromString(bytes)) {
        give_up(v1::Error::SYSTEM, "the server sent a message that is not rdv.v1");
        return;
    }
    const bool has_answered = std::exchange(missed_heartbeats_, 0) > 0;
    if (searching_since_) {
        stop_searching();
    }
    if (message.has_welcome()) {
        extension_ = std::chrono::milliseconds(message.welcome().extension_ms());
        heartbeat_ = std::max(std::chrono::milliseconds(message.welcome().heartbeat_ms()) - extension_, 10ms);
    }
    if (message.has_welcome() || (has_answered && extension_ != 0ms)) {
        heartbeat_timer_.start(heartbeat_ + extension_, [this] { send_heartbeat(); });
    }
    if (!message.notice().empty() && std::exchange(last_server_notice_, message.notice()) != message.notice()) {
        notice_(message.notice());
    }
    for (auto& reply : *message.mutable_replies()) {
        handlers_.replied(reply);
    }
    if (message.roll_call() != 0) {
        open_roll_call_ = message.roll_call();
        answer_roll_call();
    }
}

void ServerConnection::answer_roll_call() {
    if (wire_ && open_roll_call_ != 0 && !(has_lost_client_ && has_lost_client_())) {
        next_message(0).set_present(std::exchange(open_roll_call_, 0));
    }
}

void ServerConnection::ended(const Ending& ending) {
    if (ending.kind == Ending::Kind::denied) {
        give_up(v1::Error::DENIED,
                fmt::format("the server refused the secret in {}; use the URI that this server reported, whole",
                            uri_path_.empty() ? "the URI" : in_quotes(uri_path_)));
    } else if (ending.kind == Ending::Kind::retired) {
        retired_identity_ = identity_;
        give_up(v1::Error::STOPPED, stopped_message);
    } else {
        wire_.reset();
        heartbeat_timer_.cancel();
        if (!searching_since_) {
            searching_since_ = Clock::now();
            search_failed("the server to come back", false);
        }
        handlers_.broke();
    }
}

void ServerConnection::give_up(v1::Error::Code code, const std::string& message) {
    stop_searching();
    wire_.reset();
    heartbeat_timer_.cancel();
    handlers_.refused(code, message);
}

void ServerConnection::send_heartbeat() {
    heartbeat_timer_.start(heartbeat_, [this] { send_heartbeat(); });
    next_message(0).set_heartbeat(true);
    if (++missed_heartbeats_ >= most_missed_heartbeats && !searching_since_) {
        searching_since_ = Clock::now();
        search();
    }
}

v1::Upstream& ServerConnection::next_message(std::size_t bytes) {
    if (outgoing_.empty() ||
        (bytes > 0 && (outgoing_.back().bytes >= limits::mebibyte ||
                       outgoing_.back().message.requests_size() >= int{limits::requests_per_message}))) {
        outgoing_.emplace_back();
    }
    outgoing_.back().bytes += bytes;
    // Send at the end of this turn of the loop, so that the requests of several ranks share one message.
    if (!flush_timer_.pending()) {
        flush_timer_.start({}, [this] { flush(); });
    }
    return outgoing_.back().message;
}

void ServerConnection::send(const v1::Request& request) {
    if (wire_) {
        *next_message(request.ByteSizeLong()).add_requests() = request;
    }
}

void ServerConnection::settle(std::uint64_t lease, std::uint64_t id) {
    if (wire_) {
        settled_.emplace_back(lease, id);
    }
}

void ServerConnection::flush() {
    while (wire_ && !outgoing_.empty() && wire_->can_send()) {
        send_next();
    }
}

void ServerConnection::send_next() {
    auto& message = outgoing_.front().message;
    // Settlements go only with the last queued message. If one overtook the repeat of its call, the server would forget
    // the reply and carry the call out again.
    if (outgoing_.size() == 1) {
        for (const auto& [lease, id] : std::exchange(settled_, {})) {
            auto& call = *message.add_settled();
            call.set_lease(lease);
            call.set_id(id);
        }
    }
    wire_->send({std::make_shared<const std::string>(message.SerializeAsString())});
    outgoing_.pop_front();
}

} // namespace rdv
