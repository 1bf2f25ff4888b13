#include "server/front/handshake_queue.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include "support/descriptors.h"
#include "support/text.h"

namespace rdv::server {
namespace {

constexpr std::size_t most_handshakes = 128;
constexpr std::chrono::seconds handshake_timeout{1};

/// The port has the same offset in IPv4 and IPv6 addresses, so one struct serves both.
std::int64_t port_of_peer(int socket) {
    sockaddr_in6 address{};
    socklen_t size = sizeof address;
    ::getpeername(socket, static_cast<sockaddr*>(static_cast<void*>(&address)), &size);
    return ntohs(address.sin6_port);
}

} // namespace

HandshakeQueue::HandshakeQueue(EventLoop& loop, Begin begin) : loop_(loop), begin_(std::move(begin)) {}

void HandshakeQueue::add(Descriptor connection) {
    const int fd = connection.get();
    unread_.try_emplace(fd, loop_, std::move(connection)).first->second.when_readable([this, fd] {
        waiting_.push_back(unread_.extract(fd).mapped().release());
        begin_next();
    });
}

void HandshakeQueue::finish(std::string_view peer) {
    in_progress_.erase(parse_integer(peer.substr(peer.rfind(':') + 1)).value_or(0));
    begin_next();
}

void HandshakeQueue::begin_next() {
    while (!waiting_.empty() && in_progress_.size() < most_handshakes) {
        auto connection = std::move(waiting_.back());
        waiting_.pop_back();
        if (char first = 0; !has_hung_up(connection.get()) && ::recv(connection.get(), &first, 1, MSG_PEEK) == 1) {
            const auto port = port_of_peer(connection.get());
            in_progress_.try_emplace(port, loop_).first->second.start(handshake_timeout, [this, port] {
                in_progress_.erase(port);
                begin_next();
            });
            begin_(std::move(connection), first);
        }
    }
}

} // namespace rdv::server
