// Passes a descriptor to another process over a unix socket.
#pragma once

#include <array>
#include <cstring>
#include <vector>

#include <sys/socket.h>

#include "support/system.h"

namespace rdv {

/// A message of `size` bytes at `data`, with room for up to four descriptors that travel with it.
struct DescriptorMessage {
    using Descriptors = std::array<int, 4>;

    DescriptorMessage(void* data, std::size_t size) : piece{data, size} {
        header.msg_iov = &piece;
        header.msg_iovlen = 1;
        header.msg_control = control.data();
        header.msg_controllen = control.size();
    }

    /// Call this before sendmsg.
    void attach(const int* descriptors, std::size_t count) {
        const auto bytes = count * sizeof(int);
        header.msg_controllen = count == 0 ? 0 : CMSG_SPACE(bytes);
        if (auto* rights = CMSG_FIRSTHDR(&header); rights != nullptr) {
            rights->cmsg_level = SOL_SOCKET;
            rights->cmsg_type = SCM_RIGHTS;
            rights->cmsg_len = CMSG_LEN(bytes);
            std::memcpy(CMSG_DATA(rights), descriptors, bytes);
        }
    }

    /// Call this once, after recvmsg.
    [[nodiscard]] std::vector<Descriptor> take_descriptors() {
        const auto* rights = CMSG_FIRSTHDR(&header);
        if (rights == nullptr) {
            return {};
        }
        std::vector<int> raw((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
        std::memcpy(raw.data(), CMSG_DATA(rights), raw.size() * sizeof(int));
        return {raw.begin(), raw.end()};
    }

    iovec piece;
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Descriptors))> control{};
    msghdr header{};
};

/// Throws std::system_error.
inline void send_descriptor(int socket, int descriptor) {
    char byte = 0;
    DescriptorMessage message(&byte, sizeof byte);
    message.attach(&descriptor, 1);
    if (::sendmsg(socket, &message.header, MSG_NOSIGNAL) < 0) {
        throw_errno("cannot pass a descriptor on");
    }
}

/// Does not wait. Returns an empty descriptor if none has been sent.
[[nodiscard]] inline Descriptor receive_descriptor(int socket) {
    char byte = 0;
    DescriptorMessage message(&byte, sizeof byte);
    if (::recvmsg(socket, &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) <= 0) {
        return {};
    }
    auto received = message.take_descriptors();
    return received.empty() ? Descriptor() : std::move(received.front());
}

} // namespace rdv
