#include "server/front/peer.h"

#include <google/protobuf/io/coded_stream.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include "proto/requests.h"
#include "proto/version.h"
#include "server/core/context.h"
#include "server/front/same_secret.h"
#include "transport/tls.h"

namespace rdv::server {
namespace {

using namespace std::chrono_literals;

constexpr auto hello_timeout = 20s;
constexpr auto close_timeout = 2s;
constexpr std::size_t bytes_per_message = limits::mebibyte;
/// A peer with this many bytes of unsent replies is not read from, and gets no progress reports.
constexpr std::size_t slow_backlog_bytes = 16 * limits::mebibyte;
constexpr std::size_t most_backlog_bytes = 2 * limits::fence_bytes;
constexpr std::size_t bookkeeping_bytes = 64;

/// The start of one element of Downstream.replies. Its body follows as it is, because protobuf reads
/// two serialized halves of a message as one.
std::string reply_header(const std::vector<core::CallId>& calls, std::size_t body_bytes) {
    v1::Reply reply;
    for (const auto call : calls) {
        auto& id = *reply.add_calls();
        id.set_lease(call.lease);
        id.set_id(call.id);
    }
    constexpr std::uint32_t length_delimited = 2;
    std::array<std::uint8_t, 16> prefix{v1::Downstream::kRepliesFieldNumber << 3U | length_delimited};
    auto* end = google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(reply.ByteSizeLong() + body_bytes,
                                                                              prefix.data() + 1);
    return std::string(prefix.data(), end) + reply.SerializeAsString();
}

Wire::Piece to_piece(std::string bytes) {
    return std::make_shared<const std::string>(std::move(bytes));
}

} // namespace

Credentials credentials_of(const Uri& uri, const core::Settings& settings) {
    Credentials credentials{{}, uri.secret, settings.heartbeat()};
    credentials.greeting.set_server_id(uri.identity);
    credentials.greeting.set_host(host_name());
    credentials.greeting.set_pid(static_cast<std::uint32_t>(::getpid()));
    credentials.greeting.set_protocol(protocol_version);
    credentials.greeting.set_certificate(uri.certificate.empty() ? certificate_from_secret(uri.secret).der : "");
    return credentials;
}

Peer::Peer(EventLoop& loop, std::unique_ptr<Wire> wire, const Credentials& credentials, Handlers handlers)
    : wire_(std::move(wire)), credentials_(credentials), handlers_(std::move(handlers)), flush_timer_(loop),
      deadline_(loop) {
    wire_->set_handlers({.received = [this](const std::string& bytes) { receive(bytes); },
                         .sent = [this] { flush(); },
                         .ended = [ended = handlers_.ended](const Ending&) { ended(); }});
    *control().mutable_greeting() = credentials_.greeting;
    deadline_.start(hello_timeout, [this] { close({Ending::Kind::unavailable, "no Hello came"}); });
}

void Peer::receive(const std::string& bytes) {
    if (ending_) {
        return;
    }
    v1::Upstream message;
    if (!message.ParseFromString(bytes) || message.requests_size() > int{limits::requests_per_message}) {
        close({Ending::Kind::unavailable, "a message is not an rdv.v1.Upstream, or has too many requests"});
        return;
    }
    if (!is_authenticated_) {
        if (!same_secret(message.hello().secret(), credentials_.secret)) {
            spdlog::warn("refused a client that did not have the secret");
            close({Ending::Kind::denied, "wrong secret"});
            return;
        }
        if (message.hello().protocol() != protocol_version) {
            refuse_other_release(message);
            return;
        }
        is_authenticated_ = true;
        deadline_.cancel();
        welcome({});
    }
    if (message.heartbeat()) {
        control();
    }
    handlers_.received(message);
}

/// The reason goes into the error of each call, which a client of any release shows to its user. A client that has no
/// call would show nothing, and nor would one in a running group, which ignores such errors; those two get a notice.
void Peer::refuse_other_release(const v1::Upstream& first) {
    const auto mismatch = release_mismatch("this client", first.hello().protocol(), "its server");
    const auto why =
        fmt::format("{}; use the rdv and librdvclient that came with the server. A gRPC client of your own "
                    "must set Hello.protocol to {}",
                    mismatch, protocol_version);
    spdlog::warn("refused a client of another release: its protocol is {}, not {}", first.hello().protocol(),
                 protocol_version);
    const auto error = core::error_body(v1::Error::UNSUPPORTED, why);
    for (const auto& request : first.requests()) {
        if (request.id() != 0) {
            deliver({.call = {request.lease(), request.id()}, .body = error, .kind = core::Delivery::Kind::immediate});
        }
    }
    if (replies_.empty() || std::ranges::any_of(first.requests(), watches_running_group)) {
        control().set_notice(why);
    }
    close({Ending::Kind::denied, why});
}

v1::Downstream& Peer::control() {
    flush_soon();
    return control_ ? *control_ : control_.emplace();
}

void Peer::deliver(const core::Delivery& delivery) {
    if (ending_ || (delivery.kind == core::Delivery::Kind::progress && backlog_bytes_ > slow_backlog_bytes)) {
        return;
    }
    if (replies_.empty() || replies_.back().body != delivery.body || replies_.back().suffix != delivery.suffix) {
        replies_.push_back({delivery.body, delivery.suffix, {}});
        backlog_bytes_ += delivery.body->size() + delivery.suffix.size();
    }
    replies_.back().calls.push_back(delivery.call);
    backlog_bytes_ += bookkeeping_bytes;
    if (backlog_bytes_ > most_backlog_bytes) {
        spdlog::warn("dropped a client that has {} bytes still to read; the limit is {}", backlog_bytes_,
                     most_backlog_bytes);
        replies_ = {};
        close({Ending::Kind::unavailable, "too many replies are unread"});
    }
    wire_->set_reading(backlog_bytes_ <= slow_backlog_bytes);
    flush_soon();
}

void Peer::welcome(std::chrono::milliseconds extension) {
    auto& welcome = *control().mutable_welcome();
    welcome.set_heartbeat_ms(static_cast<std::uint32_t>((credentials_.heartbeat + extension).count()));
    welcome.set_extension_ms(static_cast<std::uint32_t>(extension.count()));
}

void Peer::call_roll(std::uint64_t number) {
    control().set_roll_call(number);
}

void Peer::notify(const std::string& notice) {
    if (is_authenticated_) {
        control().set_notice(notice);
    }
}

void Peer::close(Ending ending) {
    if (!ending_) {
        ending_ = std::move(ending);
        deadline_.start(close_timeout, handlers_.ended);
        flush_soon();
    }
}

void Peer::reject(const std::string& why) {
    control().set_notice(why);
    close({Ending::Kind::unavailable, why});
}

void Peer::flush_soon() {
    if (!flush_timer_.pending()) {
        flush_timer_.start({}, [this] { flush(); });
    }
}

void Peer::flush() {
    while ((control_ || !replies_.empty() || ending_) && wire_->can_send()) {
        if (control_ || !replies_.empty()) {
            send_next();
        } else if (ending_) {
            wire_->finish(*ending_);
        }
    }
}

void Peer::send_next() {
    std::vector<Wire::Piece> pieces{to_piece(control_ ? control_->SerializeAsString() : "")};
    control_.reset();
    std::size_t bytes = 0;
    auto next = replies_.begin();
    for (; next != replies_.end() && bytes < bytes_per_message; ++next) {
        const auto body_bytes = next->body->size() + next->suffix.size();
        pieces.push_back(to_piece(reply_header(next->calls, body_bytes)));
        pieces.push_back(next->body);
        if (!next->suffix.empty()) {
            pieces.push_back(to_piece(std::move(next->suffix)));
        }
        bytes += body_bytes + next->calls.size() * bookkeeping_bytes;
    }
    replies_.erase(replies_.begin(), next);
    backlog_bytes_ -= bytes;
    wire_->send(pieces);
    wire_->set_reading(backlog_bytes_ <= slow_backlog_bytes);
}

} // namespace rdv::server
