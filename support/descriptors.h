// Makes pipes, socket pairs and duplicates, all close-on-exec. These functions throw std::system_error.
#pragma once

#include <array>

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/system.h"

namespace rdv {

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

[[nodiscard]] inline Descriptor duplicate(int fd) {
    Descriptor copy(::fcntl(fd, F_DUPFD_CLOEXEC, 0));
    if (!copy) {
        throw_errno("cannot duplicate a descriptor");
    }
    return copy;
}

/// Opens /dev/null for any closed standard stream. Call it first thing, or the next file that is opened gets that
/// stream's number.
inline void open_standard_streams() {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
        if (::fcntl(fd, F_GETFD) < 0 && ::open("/dev/null", O_RDWR) < 0) {
            throw_errno("cannot open /dev/null");
        }
    }
}

} // namespace rdv
