#include "server/front/handshake_queue.h"

#include <sys/socket.h>

#include "support/descriptors.h"

namespace rdv::server {
namespace {

constexpr std::size_t most_handshakes = 128;
constexpr std::chrono::seconds time_for_handshake{1};

} // namespace

HandshakeQueue::HandshakeQueue(EventLoop& loop, Begin begin) : loop_(loop), begin_(std::move(begin)) {}

void HandshakeQueue::add(Descriptor connection) {
    const int fd = connection.get();
    unread_.try_emplace(fd, loop_, std::move(connection)).first->second.when_readable([this, fd] {
        waiting_.push_back(unread_.extract(fd).mapped().release());
        begin_next();
    });
}

void HandshakeQueue::finish_one() {
    if (!under_way_.empty()) {
        under_way_.pop_front();
    }
    begin_next();
}

void HandshakeQueue::begin_next() {
    while (!waiting_.empty() && under_way_.size() < most_handshakes) {
        auto connection = std::move(waiting_.back());
        waiting_.pop_back();
        if (char first = 0; !has_hung_up(connection.get()) && ::recv(connection.get(), &first, 1, MSG_PEEK) == 1) {
            under_way_.emplace_back(loop_).start(time_for_handshake, [this] { finish_one(); });
            begin_(std::move(connection), first);
        }
    }
}

} // namespace rdv::server
