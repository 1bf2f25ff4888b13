#include "server/front/request_listener.h"

#include <sys/socket.h>

namespace rdv::server {

RequestListener::RequestListener(EventLoop& loop, Descriptor listener, Limits limits, OnBytes on_bytes)
    : loop_(loop), limits_(limits), on_bytes_(std::move(on_bytes)),
      acceptor_(loop, std::move(listener), [this](Descriptor socket) { accept(std::move(socket)); }) {}

void RequestListener::accept(Descriptor socket) {
    // A real client sends its request at once, so the oldest connection is the likeliest to have stalled.
    if (clients_.size() >= limits_.connections) {
        clients_.erase(clients_.begin());
    }
    const auto id = ++last_id_;
    auto& client = clients_.try_emplace(id, loop_, std::move(socket)).first->second;
    const auto end = [this, id] { drop(id); };
    client.deadline.start(limits_.request_timeout, end);
    client.channel.read([this, id](std::string_view bytes) { receive(id, bytes); }, end);
}

void RequestListener::receive(Id id, std::string_view bytes) {
    auto& client = clients_.at(id);
    if (!client.has_request && on_bytes_(id, client.bytes.append(bytes)) && clients_.contains(id)) {
        client.has_request = true;
        // Stop reading, so that a client that shuts down its sending side is not dropped before it has its answer.
        client.channel.pause_reading();
    }
}

void RequestListener::answer(Id id, std::string bytes) {
    constexpr std::chrono::seconds response_timeout{30};
    const auto found = clients_.find(id);
    if (found == clients_.end()) {
        return;
    }
    auto& client = found->second;
    client.deadline.start(response_timeout, [this, id] { drop(id); });
    client.channel.write(std::move(bytes), [&client] {
        // Closing with input unread would reset the connection, and could take the answer with it.
        ::shutdown(client.channel.fd(), SHUT_WR);
        client.channel.resume_reading();
    });
}

} // namespace rdv::server
