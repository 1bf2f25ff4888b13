// Under Yama's ptrace_scope=1 a process can be traced by its ancestors, and by the descendants of one process that it
// names. A rank names its keeper, but what a wrapper forks does not inherit that, and gdb is nobody's ancestor. The
// launcher is, so it has such a process make the one system call by which it names the keeper too.
#pragma once

#include <sys/types.h>

#include "support/system.h"

namespace rdv::launch {

/// 0 on a kernel without Yama.
[[nodiscard]] int yama_scope();

/// For the launcher: returns an inspector's end of a socket, whose requests a thread serves until that end is closed.
/// Throws std::system_error.
[[nodiscard]] Descriptor open_yama_socket();

/// For an inspector: has `pid` name this process's parent as its tracer. It may fail, and does on all but x86-64.
/// Safe from any thread.
void have_keeper_named(const Descriptor& line, pid_t pid);

} // namespace rdv::launch
