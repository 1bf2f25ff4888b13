#include "tests/unit/world.h"

#include <google/protobuf/text_format.h>

#include "transport/fence_result.h"

namespace rdv::test {

std::uint64_t Client::call(const std::string& request) {
    v1::Request parsed;
    if (!google::protobuf::TextFormat::ParseFromString(request, &parsed)) {
        throw std::invalid_argument("not a Request: " + request);
    }
    return call(std::move(parsed));
}

std::uint64_t Client::call(v1::Request request) {
    const auto id = ++last_id;
    request.set_lease(lease);
    request.set_id(id);
    open[id] = {request, world->now};
    v1::Upstream message;
    *message.add_requests() = std::move(request);
    send(message);
    return id;
}

void Client::send(const v1::Upstream& message) const {
    if (stream != 0 && !silent && (parent == nullptr || (!parent->silent && parent->stream == stream))) {
        world->core->receive(stream, message);
        world->settle();
    }
}

void Client::exit() {
    v1::Upstream message;
    message.add_requests()->set_lease(lease);
    message.mutable_requests(0)->mutable_close_lease();
    send(message);
    disconnect();
}

void Client::disconnect() {
    inbox.clear();
    roll_call = 0;
    if (const auto broken = std::exchange(stream, 0); broken != 0 && !silent && parent == nullptr) {
        world->core->stream_broke(broken);
        world->settle();
    }
}

void Client::connect() {
    disconnect();
    silent = false;
    stream = parent == nullptr ? ++world->last_stream : parent->stream;
    v1::Upstream message;
    auto& first = *message.add_requests();
    first.set_lease(lease);
    auto& description = *first.mutable_open_lease()->mutable_client();
    first.mutable_open_lease()->set_parent(parent == nullptr ? 0 : parent->lease);
    first.mutable_open_lease()->set_reopens(std::exchange(has_connected, true));
    description.set_host(host);
    description.set_pid(static_cast<std::uint32_t>(lease));
    description.set_program("app");
    for (const auto& [id, call] : open) {
        first.mutable_open_lease()->add_open_calls(id);
        (*message.add_requests() = call.first)
            .set_waited_ms(static_cast<std::uint64_t>((world->now - call.second).count()));
    }
    send(message);
}

void Client::read() {
    if (silent || (inbox.empty() && roll_call == 0)) {
        return;
    }
    v1::Upstream message;
    for (auto& [id, reply] : std::exchange(inbox, {})) {
        if (reply.has_progress()) {
            progress.push_back(reply.progress());
        } else if (open.erase(id) > 0) {
            answers[id] = std::move(reply);
            auto& settled = *message.add_settled();
            settled.set_lease(lease);
            settled.set_id(id);
        }
    }
    message.set_present(std::exchange(roll_call, 0));
    send(message);
}

World::World(const core::Settings& given) : settings(given) {
    crash();
}

Client& World::client(const std::string& host) {
    auto& client = clients.emplace_back();
    client.world = this;
    client.host = host;
    client.lease = clients.size();
    client.connect();
    return client;
}

Client& World::child(Client& parent, core::LeaseId lease) {
    auto& child = clients.emplace_back();
    child.world = this;
    child.host = parent.host;
    child.lease = lease;
    child.parent = &parent;
    child.connect();
    return child;
}

void World::pass(core::Duration duration) {
    for (const auto end = now + duration; now < end;) {
        now = std::min({end, now + settings.heartbeat(), core->next_alarm().value_or(end)});
        core->advance_to(now);
        settle();
        for (const auto& client : clients) {
            client.send({});
        }
    }
}

void World::crash() {
    held_.clear();
    for (auto& client : clients) {
        client.stream = 0;
        client.disconnect();
    }
    core = std::make_unique<core::Core>(settings, now, starts_++ << 32U, disk);
}

void World::crash_and_reconnect() {
    crash();
    for (auto& client : clients) {
        client.connect();
    }
}

void World::commit() {
    for (auto& [key, value] : core->take_changes()) {
        if (value) {
            disk[key] = std::move(*value);
        } else {
            disk.erase(key);
        }
    }
    core->changes_stored();
    for (const auto& delivery : std::exchange(held_, {})) {
        send(delivery);
    }
}

void World::settle() {
    const auto effects = core->take_effects();
    for (const auto& delivery : effects.deliveries) {
        if (delivery.waits_for_store() && core->has_changes()) {
            held_.push_back(delivery);
        } else {
            send(delivery);
        }
    }
    for (const auto& [stream, number] : effects.roll_calls) {
        if (const auto client = std::ranges::find(clients, stream, &Client::stream); client != clients.end()) {
            client->roll_call = number;
        }
    }
    for (const auto stream : effects.silent_streams) {
        for (auto& client : clients) {
            if (client.stream == stream) {
                client.stream = 0;
                client.disconnect();
            }
        }
    }
    if (!by_hand) {
        if (core->has_changes()) {
            commit();
        }
        for (auto& client : clients) {
            client.read();
        }
    }
}

void World::send(const core::Delivery& delivery) {
    v1::Reply reply;
    static_cast<void>(reply.ParseFromString(*delivery.body + delivery.suffix));
    if (on_reply && !reply.has_progress()) {
        on_reply(delivery, reply);
    }
    const auto client = std::ranges::find_if(
        clients, [&](const Client& one) { return one.stream == delivery.stream && one.lease == delivery.call.lease; });
    if (client != clients.end()) {
        client->inbox.emplace_back(delivery.call.id, std::move(reply));
    }
}

std::vector<std::string> entries(const v1::Reply& reply) {
    std::vector<std::string> data;
    with_plain_entries(
        reply, [&](const v1::Reply& plain) { data.assign(plain.fence().data().begin(), plain.fence().data().end()); });
    return data;
}

} // namespace rdv::test
