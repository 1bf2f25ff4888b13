#include "host/process_limits.h"

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <new>
#include <thread>

#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include "support/system.h"

namespace rdv {
namespace {

/// glibc's default when the stack size is unlimited. With a limit, glibc would reserve all of it for each thread.
constexpr std::size_t thread_stack_bytes = std::size_t{2} << 20U;

[[noreturn]] void exit_with_message(std::string_view what) {
    // Write the pieces one by one, since there may be no memory to join them.
    for (const std::string_view piece : {std::string_view(program_invocation_short_name), {": "}, what}) {
        write_all(STDERR_FILENO, piece);
    }
    std::_Exit(1);
}

} // namespace

void fit_into_process_limits() {
    pthread_attr_t attributes;
    ::pthread_attr_init(&attributes);
    ::pthread_attr_setstacksize(&attributes, thread_stack_bytes);
    ::pthread_setattr_default_np(&attributes);
    ::pthread_attr_destroy(&attributes);

    // Each further arena of malloc reserves 64 MiB of addresses.
    if (rlimit addresses{}; ::getrlimit(RLIMIT_AS, &addresses) == 0 && addresses.rlim_cur != RLIM_INFINITY) {
        ::mallopt(M_ARENA_MAX, 1);
    }
    std::set_new_handler([] { exit_with_message("out of memory; raise `ulimit -v`, or the job's memory\n"); });
}

} // namespace rdv

/// Replaces the C library's pthread_create in the whole program, because gRPC ignores a failure and then waits for ever
/// for the thread that it never got.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's names are reserved.
extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*),
                              void* argument) noexcept {
    static const auto create = reinterpret_cast<decltype(&::pthread_create)>(::dlsym(RTLD_NEXT, "pthread_create"));
    // Try for a while. The user's other processes count towards the limit, and one of them may exit.
    constexpr int most_tries = 20;
    for (int tries = 0; tries < most_tries; ++tries) {
        if (const int status = create(thread, attributes, body, argument); status != EAGAIN) {
            return status;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
    rdv::exit_with_message("cannot start a thread; raise the limit on processes (`ulimit -u`, or the job's pids.max) "
                           "or on memory (`ulimit -v`)\n");
}
