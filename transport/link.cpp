#include "transport/link.h"

#include <fmt/core.h>

#include "proto/error_reply.h"
#include "proto/limits.h"
#include "proto/requests.h"
#include "support/text.h"
#include "transport/server_connection.h"

namespace rdv {
namespace {

using namespace std::chrono_literals;

/// Clients number their calls upwards from 1, so this is never one of theirs.
constexpr std::uint64_t close_call = UINT64_MAX;
/// The server's TIMED_OUT is the better error, since it names who is missing. Wait this much longer for it.
constexpr auto timeout_slack = 2s;
/// Even a call that must not wait needs time to reach a server.
constexpr auto time_to_connect = 1s;
constexpr auto drain_timeout = 5000ms;
constexpr auto time_to_send = 100ms;

/// The server cannot parse a message with a string that is not UTF-8, and would drop the whole stream.
std::optional<std::string> find_bad_text(const google::protobuf::Message& message) {
    using Field = google::protobuf::FieldDescriptor;
    const auto& reflection = *message.GetReflection();
    std::vector<const Field*> fields;
    reflection.ListFields(message, &fields);
    for (const auto* field : fields) {
        if (field->type() == Field::TYPE_STRING && !field->is_repeated()) {
            if (auto text = reflection.GetString(message, field); !is_utf8(text)) {
                return text;
            }
        } else if (field->type() == Field::TYPE_MESSAGE) {
            for (int i = 0; i < (field->is_repeated() ? reflection.FieldSize(message, field) : 1); ++i) {
                if (auto text = find_bad_text(field->is_repeated() ? reflection.GetRepeatedMessage(message, field, i)
                                                                   : reflection.GetMessage(message, field))) {
                    return text;
                }
            }
        }
    }
    return std::nullopt;
}

bool is_query_or_stop(const v1::Request& request) {
    return request.has_get_status() || request.has_stop() || request.has_watch() || request.has_read_output() ||
           request.has_cancel_group() || request.has_release_group() || request.has_update_submission() ||
           request.has_supervise();
}

std::chrono::milliseconds bounded(std::uint64_t ms) {
    constexpr std::uint64_t thirty_years = 1'000'000'000'000;
    return std::chrono::milliseconds(std::min(ms, thirty_years));
}

} // namespace

Link::Link(Transport& transport, std::string uri, std::function<void(const std::string&)> on_notice,
           std::function<bool()> has_lost_client)
    : Link([&](Connection::Handlers handlers) {
          return std::make_unique<ServerConnection>(transport, std::move(uri), std::move(handlers),
                                                    std::move(on_notice), std::move(has_lost_client));
      }) {}

Link::Link(const std::function<std::unique_ptr<Connection>(Connection::Handlers)>& make_connection)
    : connection_(make_connection(
          {.opened = [this] { repeat_everything(); },
           .broke = [this] { forget_closed_leases(); },
           .replied = [this](v1::Reply& reply) { replied(reply); },
           .refused = [this](v1::Error::Code code, const std::string& message) { fail_all(code, message); },
           .needs_server =
               [this] { return any_call([](const v1::Request& request) { return !is_query_or_stop(request); }); },
           .is_running = [this] { return any_call(watches_running_group); }})) {}

Link::Call* Link::find(std::uint64_t lease, std::uint64_t id) {
    const auto found = leases_.find(lease);
    return found != leases_.end() && found->second.calls.contains(id) ? &found->second.calls.at(id) : nullptr;
}

void Link::open_lease(std::uint64_t lease, const v1::Client& client, OnReply on_message,
                      std::set<std::uint64_t> open_calls) {
    send_open(lease, leases_[lease] = {client, {}, std::move(open_calls), std::move(on_message)});
    // Connect without waiting for a call. The server gives the lease of a dead agent only a few seconds to be reopened.
    connection_->connect();
}

void Link::open_child_lease(std::uint64_t lease, std::uint64_t parent) {
    const auto& of_parent = leases_.at(parent);
    send_open(lease, leases_[lease] = {of_parent.client, {}, {}, of_parent.on_message, parent});
}

std::uint64_t Link::root_of(std::uint64_t lease) const {
    const auto found = leases_.find(lease);
    return found == leases_.end() || found->second.parent == 0 ? lease : root_of(found->second.parent);
}

std::vector<std::uint64_t> Link::children_of(std::uint64_t lease) const {
    std::vector<std::uint64_t> children;
    for (const auto& [id, other] : leases_) {
        if (other.parent == lease) {
            children.push_back(id);
        }
    }
    return children;
}

void Link::close_lease(std::uint64_t lease) {
    for (const auto child : children_of(lease)) {
        if (!leases_.at(child).closing) {
            close_lease(child);
        }
    }
    auto& closed = leases_.at(lease);
    closed.closing = true;
    closed.calls_to_repeat.clear();
    closed.on_message = {};
    std::erase_if(closed.calls, [](const auto& entry) {
        return !entry.second.request.has_leave_group() && !entry.second.request.has_report_step();
    });
    for (auto& [id, call] : closed.calls) {
        call.on_reply = [](const v1::Reply&) {};
        call.deadline.reset();
    }
    if (connection_->is_open()) {
        send_close(lease);
        connection_->answer_roll_call();
    } else {
        forget_closed_leases();
    }
}

void Link::forget_closed_leases() {
    // A closed lease can be forgotten, since the server ends a lease that is not reopened. But a child lasts as long as
    // its parent, so keep it until the server has been told if the parent will be reopened.
    std::set<std::uint64_t> returning;
    for (const auto& [id, lease] : leases_) {
        if (!lease.closing || !lease.calls.empty()) {
            returning.insert(root_of(id));
        }
    }
    std::set<std::uint64_t> forgotten;
    for (const auto& [id, lease] : leases_) {
        if (!returning.contains(root_of(id))) {
            forgotten.insert(id);
        }
    }
    std::erase_if(leases_, [&](const auto& entry) { return forgotten.contains(entry.first); });
}

void Link::call(v1::Request request, OnReply on_reply) {
    auto& lease = leases_.at(request.lease());
    const auto id = request.id();
    const auto made = connection_->now() - bounded(request.waited_ms());
    lease.calls_to_repeat.erase(id);
    auto& call = lease.calls[id] = {std::move(request), std::move(on_reply), made, nullptr};
    if (const auto size = call.request.ByteSizeLong(); size > limits::request_bytes) {
        fail_soon(call, v1::Error::LIMIT,
                  fmt::format("the request's size in bytes is {}; the limit is {}", size, limits::request_bytes));
        return;
    }
    if (const auto text = find_bad_text(call.request)) {
        fail_soon(call, v1::Error::INVALID, in_quotes(*text) + " is not UTF-8, as names and messages must be");
        return;
    }
    if (call.request.timeout_ms() != 0) {
        const auto left = bounded(call.request.timeout_ms()) - bounded(call.request.waited_ms());
        watch_deadline(call, std::max<std::chrono::milliseconds>(left, time_to_connect), false);
    }
    connection_->connect();
    send_call(call);
}

void Link::watch_deadline(Call& call, std::chrono::milliseconds delay, bool is_last_chance) {
    call.deadline = connection_->after(delay, [this, &call, is_last_chance] {
        if (!connection_->is_away() && !is_last_chance) {
            watch_deadline(call, timeout_slack, true);
            return;
        }
        server_is_unresponsive_ = true;
        const auto& waiting_for = connection_->waiting_for();
        send_cancel(call.request.lease(), call.request.id());
        finish(
            call.request.lease(), call.request.id(),
            error_reply(v1::Error::TIMED_OUT, fmt::format("timed out after {} waiting for {}",
                                                          format_duration(bounded(call.request.timeout_ms())),
                                                          waiting_for.empty() ? "the server to answer" : waiting_for)));
    });
}

void Link::cancel(std::uint64_t lease, std::uint64_t id) {
    if (auto* call = find(lease, id);
        call != nullptr && call->request.operation_case() != v1::Request::OPERATION_NOT_SET) {
        // If the server is connected, wait briefly for its reply, since the call may have taken effect already.
        send_cancel(lease, id);
        fail_soon(*call, v1::Error::CANCELLED, "the wait was cancelled", connection_->is_open() ? timeout_slack : 0s);
    }
}

void Link::fail_soon(Call& call, v1::Error::Code code, const std::string& message, std::chrono::milliseconds delay) {
    // Clearing the operation keeps the call from being repeated after a reconnect.
    call.request.clear_operation();
    call.deadline = connection_->after(delay, [this, &call, reply = error_reply(code, message)] {
        finish(call.request.lease(), call.request.id(), reply);
    });
}

void Link::fail_all(v1::Error::Code code, const std::string& message) {
    for (auto& [id, lease] : leases_) {
        for (auto& [number, call] : lease.calls) {
            fail_soon(call, code, message);
        }
    }
    std::erase_if(leases_, [](const auto& entry) { return entry.second.closing; });
}

void Link::send_open(std::uint64_t id, Lease& lease) {
    v1::Request request;
    request.set_lease(id);
    auto& open = *request.mutable_open_lease();
    *open.mutable_client() = lease.client;
    open.set_parent(lease.parent);
    open.set_reopens(lease.was_opened);
    lease.was_opened |= connection_->is_open();
    open.mutable_open_calls()->Add(lease.calls_to_repeat.begin(), lease.calls_to_repeat.end());
    for (const auto& [number, call] : lease.calls) {
        if (call.request.operation_case() != v1::Request::OPERATION_NOT_SET) {
            open.add_open_calls(number);
        }
    }
    connection_->send(request);
}

void Link::send_call(Call& call) {
    if (call.request.operation_case() != v1::Request::OPERATION_NOT_SET) {
        call.request.set_waited_ms(static_cast<std::uint64_t>((connection_->now() - call.made).count()));
        connection_->send(call.request);
    }
}

void Link::send_close(std::uint64_t lease) {
    v1::Request request;
    request.set_lease(lease);
    request.set_id(close_call);
    request.mutable_close_lease();
    connection_->send(request);
}

void Link::send_cancel(std::uint64_t lease, std::uint64_t id) {
    v1::Request request;
    request.set_lease(lease);
    request.mutable_cancel()->set_id(id);
    connection_->send(request);
}

void Link::repeat_everything() {
    for (const auto root : children_of(0)) {
        repeat(root);
    }
}

void Link::repeat(std::uint64_t id) {
    auto& lease = leases_.at(id);
    send_open(id, lease);
    for (auto& [number, call] : lease.calls) {
        send_call(call);
    }
    for (const auto child : children_of(id)) {
        repeat(child);
    }
    if (lease.closing) {
        send_close(id);
    }
}

void Link::replied(v1::Reply& reply) {
    server_is_unresponsive_ = false;
    google::protobuf::RepeatedPtrField<v1::CallId> calls;
    calls.Swap(reply.mutable_calls());
    for (const auto& id : calls) {
        const auto lease = leases_.find(id.lease());
        if (lease == leases_.end()) {
            continue;
        }
        const auto* call = find(id.lease(), id.id());
        if (id.id() == close_call) {
            if (lease->second.closing) {
                leases_.erase(lease);
                std::erase_if(leases_, [&](const auto& entry) { return entry.second.parent == id.lease(); });
            }
        } else if (reply.has_progress()) {
            if (const auto tell = call != nullptr ? call->on_reply
                                  : id.id() == 0  ? lease->second.on_message
                                                  : nullptr) {
                tell(reply);
            }
        } else if (call != nullptr) {
            finish(id.lease(), id.id(), reply);
        } else if (!lease->second.calls_to_repeat.contains(id.id())) {
            settle(id.lease(), id.id());
        }
    }
}

void Link::finish(std::uint64_t lease, std::uint64_t id, const v1::Reply& reply) {
    leases_.at(lease).calls.extract(id).mapped().on_reply(reply);
}

bool Link::any_call(bool (*matches)(const v1::Request&)) const {
    return std::ranges::any_of(leases_, [&](const auto& lease) {
        return std::ranges::any_of(lease.second.calls, [&](const auto& call) { return matches(call.second.request); });
    });
}

void Link::drain(EventLoop& loop) {
    // If a call has just timed out on an unresponsive server, do not wait for it again, unless a LeaveGroup or
    // ReportStep is still to be delivered.
    const bool is_futile = server_is_unresponsive_ && !any_call([](const v1::Request&) { return true; });
    Timer deadline(loop);
    deadline.start(is_futile ? time_to_send : drain_timeout, [] {});
    loop.run_until([&] { return leases_.empty() || !deadline.pending(); });
}

} // namespace rdv
