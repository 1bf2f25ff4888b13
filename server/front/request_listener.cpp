#include "server/front/request_listener.h"

#include <sys/socket.h>

namespace rdv::server {

Callers::Callers(EventLoop& loop, Descriptor listener, Limits limits, OnBytes on_bytes)
    : loop_(loop), limits_(limits), on_bytes_(std::move(on_bytes)),
      acceptor_(loop, std::move(listener), [this](Descriptor socket) { accept(std::move(socket)); }) {}

void Callers::accept(Descriptor socket) {
    // A real caller asks at once, so the oldest is the one that has stalled.
    if (callers_.size() >= limits_.callers) {
        callers_.erase(callers_.begin());
    }
    const auto id = ++last_id_;
    auto& caller = callers_.try_emplace(id, loop_, std::move(socket)).first->second;
    const auto end = [this, id] { drop(id); };
    caller.deadline.start(limits_.time_to_ask, end);
    caller.channel.read([this, id](std::string_view bytes) { receive(id, bytes); }, end);
}

void Callers::receive(Id id, std::string_view bytes) {
    auto& caller = callers_.at(id);
    if (!caller.has_asked && on_bytes_(id, caller.bytes.append(bytes)) && callers_.contains(id)) {
        caller.has_asked = true;
        // One that ends its half of the connection is still to get its answer.
        caller.channel.pause_reading();
    }
}

void Callers::answer(Id id, std::string bytes) {
    constexpr std::chrono::seconds time_to_read{30};
    const auto found = callers_.find(id);
    if (found == callers_.end()) {
        return;
    }
    auto& caller = found->second;
    caller.deadline.start(time_to_read, [this, id] { drop(id); });
    caller.channel.write(std::move(bytes), [&caller] {
        // Closing with input unread would reset the connection, and could take the answer with it.
        ::shutdown(caller.channel.fd(), SHUT_WR);
        caller.channel.resume_reading();
    });
}

} // namespace rdv::server
