#include "server/idle_reaper.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

namespace rdv::server {
namespace {

/// Tells a socket from a later one with the same descriptor. 0 if it is closed.
std::uint64_t cookie_of(int socket) {
    std::uint64_t cookie = 0;
    socklen_t size = sizeof cookie;
    ::getsockopt(socket, SOL_SOCKET, SO_COOKIE, &cookie, &size);
    return cookie;
}

std::chrono::milliseconds silence_of(int socket) {
    tcp_info info{};
    socklen_t size = sizeof info;
    ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
    return std::chrono::milliseconds(info.tcpi_last_data_recv);
}

} // namespace

IdleReaper::IdleReaper(EventLoop& loop, Limit longest_silence)
    : longest_silence_(std::move(longest_silence)), timer_(loop) {
    timer_.start({}, [this] { sweep(); });
}

void IdleReaper::watch(int socket) {
    cookies_[socket] = cookie_of(socket);
}

void IdleReaper::sweep() {
    const auto longest = longest_silence_();
    for (const auto& [socket, cookie] : cookies_) {
        if (silence_of(socket) > longest && cookie != 0 && cookie_of(socket) == cookie) {
            ::shutdown(socket, SHUT_RDWR); // The owner closes it when it reads the end.
        }
    }
    timer_.start(longest / 4, [this] { sweep(); });
}

} // namespace rdv::server
