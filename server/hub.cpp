#include "server/hub.h"

#include <spdlog/spdlog.h>

#include "server/core/context.h"

namespace rdv::server {
namespace {

using namespace std::chrono_literals;
using Kind = core::Delivery::Kind;

constexpr auto slow_commit = 2s;
constexpr auto pause_after_failed_commit = 1s;
constexpr auto last_commit_timeout = 5s;

void log(const core::LogEntry& entry) {
    using Severity = core::LogEntry::Severity;
    const auto level = entry.severity == Severity::detail   ? spdlog::level::debug
                       : entry.severity == Severity::normal ? spdlog::level::info
                                                            : spdlog::level::warn;
    spdlog::log(level, "{}", entry.text);
}

} // namespace

Hub::Hub(EventLoop& loop, const core::Settings& settings, Credentials credentials, store::Store* store,
         const store::Records& records, std::uint64_t revision)
    : loop_(loop), settings_(settings), credentials_(std::move(credentials)), store_(store),
      started_on_wall_clock_(std::chrono::time_point_cast<core::Duration>(std::chrono::system_clock::now())),
      last_advance_(now()), last_busy_(now()), core_(std::make_unique<core::Core>(settings, now(), revision, records)),
      effects_timer_(loop), clock_timer_(loop), slow_commit_timer_(loop), commit_pause_(loop) {
    if (store != nullptr) {
        writer_ = std::make_unique<store::Writer>(
            loop, *store,
            store::Writer::Handlers{
                .stored = [this] { stored(); },
                .failed = [this](const std::string& why, const store::Records& kept) { roll_back(why, kept); },
                .lost =
                    [this](const std::string& why, bool deposed) {
                        stop_reason_ = {deposed ? StopReason::Kind::deposed : StopReason::Kind::store_broken, why};
                        closing_ = true;
                        writer_.reset();
                    }});
    }
    apply_effects_soon();
}

core::Time Hub::now() const {
    // Count from the start with the steady clock, so that setting the host's clock cannot end a lease or a wait.
    return started_on_wall_clock_ +
           std::chrono::duration_cast<core::Duration>(std::chrono::steady_clock::now() - started_);
}

void Hub::advance_clock() {
    const auto time = now();
    // This runs at least once a heartbeat. A longer gap means that the process was suspended, which the core must not
    // count as the clients' silence.
    if (time - std::exchange(last_advance_, time) > 2 * settings_.heartbeat()) {
        core_->wake_at(time);
    } else {
        core_->advance_to(time);
    }
    apply_effects_soon();
}

void Hub::attach(std::unique_ptr<Wire> wire) {
    if (closing_) {
        return;
    }
    const auto stream = ++last_stream_;
    peers_[stream] = std::make_unique<Peer>(
        loop_, std::move(wire), credentials_,
        Peer::Handlers{.received = [this, stream](const v1::Upstream& message) { receive(stream, message); },
                       .ended =
                           [this, stream] {
                               detach(stream);
                               peers_.erase(stream);
                           }});
}

void Hub::receive(core::StreamId stream, const v1::Upstream& message) {
    if (!closing_) {
        advance_clock();
        known_streams_.insert(stream);
        core_->receive(stream, message);
    }
}

void Hub::detach(core::StreamId stream) {
    if (!closing_ && known_streams_.erase(stream) > 0) {
        advance_clock();
        last_busy_ = now();
        core_->stream_broke(stream);
    }
}

core::Duration Hub::idle_time() const {
    return known_streams_.empty() ? now() - last_busy_ : core::Duration{};
}

void Hub::call(const v1::Client& client, v1::Request request, std::function<void(const v1::Reply&)> on_reply) {
    const auto stream = ++last_stream_;
    local_calls_[stream] = std::move(on_reply);
    v1::Upstream message;
    auto& open = *message.add_requests();
    open.set_lease(random_id());
    *open.mutable_open_lease()->mutable_client() = client;
    request.set_lease(open.lease());
    request.set_id(1);
    *message.add_requests() = request;
    request.set_id(0);
    request.mutable_close_lease();
    *message.add_requests() = std::move(request);
    receive(stream, message);
    detach(stream);
}

void Hub::answer_local_call(core::StreamId stream, const core::Body& body) {
    if (const auto call = local_calls_.extract(stream)) {
        v1::Reply reply;
        static_cast<void>(reply.ParseFromString(*body));
        call.mapped()(reply);
    }
}

void Hub::apply_effects_soon() {
    // Wait until the loop has handled all pending messages, so that their changes share one commit.
    if (!effects_timer_.pending()) {
        effects_timer_.start({}, [this] { apply_effects(); });
    }
}

void Hub::apply_effects() {
    if (store_ == nullptr && core_->has_changes()) {
        static_cast<void>(core_->take_changes());
        core_->changes_stored();
    }
    auto effects = core_->take_effects();
    const bool has_changes = core_->has_changes();
    for (auto& delivery : effects.deliveries) {
        route(std::move(delivery), has_changes);
    }
    start_commit();
    std::ranges::for_each(effects.log, log);
    for (const auto& [stream, number] : effects.roll_calls) {
        if (const auto peer = peers_.find(stream); peer != peers_.end()) {
            peer->second->call_roll(number);
        }
    }
    for (const auto& [stream, length] : effects.extensions) {
        if (const auto peer = peers_.find(stream); peer != peers_.end()) {
            peer->second->welcome(length);
        }
    }
    for (const auto stream : effects.silent_streams) {
        if (const auto peer = peers_.find(stream); peer != peers_.end()) {
            peer->second->close({Ending::Kind::unavailable, "this stream was silent for too long"});
        }
    }
    if (effects.stop_requested && !stop_reason_) {
        stop_reason_ = {StopReason::Kind::stop_requested, "the server was stopped with `rdv stop`"};
    }

    const auto due = std::min(core_->next_alarm().value_or(core::Time::max()), last_advance_ + settings_.heartbeat());
    if (!clock_timer_.pending() || due < clock_timer_due_) {
        clock_timer_due_ = due;
        clock_timer_.start(due - now(), [this] {
            if (!closing_) {
                advance_clock();
            }
        });
    }
}

void Hub::route(core::Delivery delivery, bool has_changes) {
    if (delivery.kind == Kind::after_stop) {
        stop_replies_.push_back(std::move(delivery));
    } else if (delivery.waits_for_store() && has_changes) {
        behind_next_commit_.push_back(std::move(delivery));
    } else if (delivery.waits_for_store() && committing_) {
        behind_this_commit_.push_back(std::move(delivery));
    } else {
        send(delivery);
    }
}

void Hub::send(const core::Delivery& delivery) {
    if (const auto peer = peers_.find(delivery.stream); peer != peers_.end()) {
        peer->second->deliver(delivery);
    } else {
        answer_local_call(delivery.stream, delivery.body);
    }
}

void Hub::start_commit() {
    if (!writer_ || committing_ || commit_pause_.pending() || !core_->has_changes()) {
        return;
    }
    committing_ = true;
    behind_this_commit_ = std::exchange(behind_next_commit_, {});
    writer_->commit(core_->take_changes());
    slow_commit_timer_.start(slow_commit, [this] { report_slow_commit(); });
}

void Hub::stored() {
    committing_ = false;
    told_of_delay_.clear();
    core_->changes_stored();
    for (const auto& delivery : std::exchange(behind_this_commit_, {})) {
        send(delivery);
    }
    apply_effects();
}

void Hub::report_slow_commit() {
    if (!committing_) {
        return;
    }
    slow_commit_timer_.start(slow_commit / 4, [this] { report_slow_commit(); });
    const auto notice = "waiting for the server to store its state: " + store_->delay_cause();
    if (told_of_delay_.insert(0).second) {
        spdlog::warn("{}", notice);
    }
    for (const auto* held : {&behind_this_commit_, &behind_next_commit_}) {
        for (const auto& delivery : *held) {
            if (const auto peer = peers_.find(delivery.stream);
                peer != peers_.end() && told_of_delay_.insert(delivery.stream).second) {
                peer->second->notify(notice);
            }
        }
    }
}

void Hub::roll_back(const std::string& why, const store::Records& records) {
    spdlog::error("{}", why);
    // Collect the core's latest replies while `committing_` is still set, so that they are held back with the others.
    apply_effects();
    committing_ = false;
    const auto refusal = core::error_body(v1::Error::STORAGE, "the server " + why + "; nothing was changed");
    for (auto* held : {&behind_this_commit_, &behind_next_commit_}) {
        for (auto& delivery : std::exchange(*held, {})) {
            if (delivery.kind == Kind::acknowledgement || local_calls_.contains(delivery.stream)) {
                delivery.body = refusal;
                send(delivery);
            } else if (const auto peer = peers_.find(delivery.stream); peer != peers_.end()) {
                peer->second->notify("the server " + why + "; waiting until it can");
            }
        }
    }
    // From here on this works like a restart of the server: the agents attach again and repeat their calls.
    settings_.killed_host.clear();
    core_ = std::make_unique<core::Core>(settings_, now(), core_->revision() + 1, records);
    known_streams_.clear();
    last_busy_ = now();
    if (!closing_) {
        close_all({Ending::Kind::unavailable, why});
    }
    commit_pause_.start(pause_after_failed_commit, [this] { apply_effects(); });
}

void Hub::close_all(const Ending& ending) {
    for (const auto& [stream, peer] : peers_) {
        peer->close(ending);
    }
}

void Hub::finish_storing() {
    closing_ = true;
    apply_effects();
    Timer deadline(loop_);
    deadline.start(last_commit_timeout, [] {});
    loop_.run_until([&] { return !writer_ || !deadline.pending() || (!committing_ && !core_->has_changes()); });
    writer_.reset();
}

void Hub::retire_streams(const std::string& why) {
    core_->stop(why);
    apply_effects();
    for (const auto& delivery : stop_replies_) {
        send(delivery);
    }
    close_all({Ending::Kind::retired, why});
    loop_.run_until([this] { return peers_.empty(); });
}

void Hub::suspend_streams(const std::string& notice) {
    for (const auto& [stream, peer] : peers_) {
        peer->notify(notice);
    }
    close_all({Ending::Kind::unavailable, notice});
    loop_.run_until([this] { return peers_.empty(); });
}

} // namespace rdv::server
