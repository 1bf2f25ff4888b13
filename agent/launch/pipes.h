// Connected pairs of descriptors, which exec closes. These throw std::system_error.
#pragma once

#include <array>

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/system.h"

namespace rdv::launch {

struct Pipe {
    Descriptor reader;
    Descriptor writer;
};

[[nodiscard]] inline Pipe make_pipe() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
        throw_errno("cannot make a pipe");
    }
    return {Descriptor(ends[0]), Descriptor(ends[1])};
}

[[nodiscard]] inline std::array<Descriptor, 2> make_socket_pair() {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        throw_errno("cannot make a pair of sockets");
    }
    return {Descriptor(ends[0]), Descriptor(ends[1])};
}

} // namespace rdv::launch
